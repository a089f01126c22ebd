"""Lowers the operators of attention. A matrix product takes its weights from a map in DRAM.

Each word of that map is one pixel's channels, which is just what one column of the array takes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convloom.compiler.loop_nests import Group, LoopNest, Term
from convloom.compiler.lower_windows import output_groups
from convloom.contract.arithmetic import UNIT_MULTIPLIER, WEIGHT_LIMIT, OutputStage
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Mode
from convloom.contract.layout import MapLayout, pack_coefficients
from convloom.graph.core import Array
from convloom.graph.ops.integer import IntConv
from convloom.graph.window import Window


def weight_copy(channels: int) -> IntConv:
    """The copy that makes a map fit to be weights: no -128, and zeros beyond its channels."""
    stage = replace(OutputStage.identity(channels), low=np.full(channels, -256 * WEIGHT_LIMIT))
    ones = np.ones((channels, 1, 1, 1), np.int8)
    return IntConv(ones, Window(), channels, np.zeros(channels, np.int8), stage)


def _weight_words(weights: MapLayout, blocks: range, outputs: range) -> Array:
    """Where the weights of some columns lie, as `Term` has them. Spare columns wrap around."""
    pixels, columns = weights.height * weights.width, len(outputs)
    own = (outputs.start + np.arange(columns + -columns % weights.word_bytes)) % pixels
    words: Array = np.array(blocks)[:, None] * pixels + own
    return words.reshape(len(blocks), 1, 1, -1, 1)


def product_groups(
    stage: OutputStage, source: MapLayout, weights: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """Those of `IntMatMul`."""
    records, groups = pack_coefficients(stage, accelerator), []
    for outputs, blocks in output_groups(len(stage.bias), accelerator.outputs, source.word_bytes):
        high = Term(range(source.blocks), _weight_words(weights, range(source.blocks), outputs))
        wide = replace(high, word=1), replace(high, shifts=True)
        terms = wide if source.bits == 16 else (high,)
        pixels = range(source.height), range(source.width)
        nest = LoopNest(*pixels, (1, 1), Mode.DENSE, terms, records[blocks])
        groups.append(Group(range(blocks.start, blocks.stop), (nest,)))
    return tuple(groups)


def identity_groups(accelerator: Accelerator) -> tuple[Group, ...]:
    """Make a row of pixels, one for each channel of a block, that is the identity matrix.

    Each pixel is a pad word, so nothing is read from the source.
    """
    size = accelerator.word_bytes
    ones = np.ones((1, 1, 1, 1, size), np.int8)
    records = pack_coefficients(OutputStage.identity(size), accelerator)
    terms = (Term(range(1), ones, (-1, 0), pad_value=row[None]) for row in np.eye(size, dtype="i1"))
    nests = (
        LoopNest(range(1), range(at, at + 1), (1, 1), Mode.DIAGONAL, (term,), records)
        for at, term in enumerate(terms)
    )
    return (Group(range(1), tuple(nests)),)


def _runs(result: MapLayout) -> Iterator[tuple[int, range, int, int]]:
    """The row and columns of each run of pixels that one block's channels become, with that block
    and the first of those channels in it."""
    for row in range(result.height):
        column = 0
        while column < result.width:
            block, lane = divmod(row * result.width + column, result.word_bytes)
            stop = min(column + result.word_bytes - lane, result.width)
            yield row, range(column, stop), block, lane
            column = stop


def transpose_groups(
    weights: MapLayout, result: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """The product of a map with the identity matrix, a block at a time, is its transpose."""
    records, groups = pack_coefficients(OutputStage.identity(result.channels), accelerator), []
    for outputs, blocks in output_groups(result.channels, accelerator.outputs, result.word_bytes):
        nests = []
        for row, columns, block, lane in _runs(result):
            words = _weight_words(weights, range(block, block + 1), outputs)
            terms = (Term(range(1), words, (0, lane)),)
            rows = range(row, row + 1)
            nests.append(LoopNest(rows, columns, (1, 1), Mode.DENSE, terms, records[blocks]))
        groups.append(Group(range(blocks.start, blocks.stop), tuple(nests)))
    return tuple(groups)


def block_max_groups(source: MapLayout, accelerator: Accelerator) -> tuple[int, tuple[Group, ...]]:
    """The greatest high byte in each lane of the whole blocks, and then the last block if it is
    not whole. Also gives how many channels that makes."""
    size = source.word_bytes
    whole, spare = divmod(source.channels, size)
    records, groups = pack_coefficients(OutputStage.identity(size), accelerator), []
    for at, blocks in enumerate(filter(None, (range(whole), range(whole, source.blocks)))):
        terms = (Term(blocks, np.ones((len(blocks), 1, 1, 1, size), np.int8)),)
        nest = LoopNest(range(source.height), range(source.width), (1, 1), Mode.MAX, terms, records)
        groups.append(Group(range(at, at + 1), (nest,)))
    return size * (whole > 0) + spare, tuple(groups)


def pairwise_max(channels: int) -> IntConv:
    """Halves the channels: max(a, b) = relu(b - a) + a. Its residual is the first half."""
    half = -(-channels // 2)
    weight = np.eye(half, channels, half, np.int8)
    weight -= np.eye(half, channels, dtype=np.int8) * weight.any(axis=1, keepdims=True)
    stage = replace(
        OutputStage.identity(half),
        slope=np.zeros(half, np.int32),
        residual_multiplier=np.full(half, UNIT_MULTIPLIER),
        residual_first=False,
    )
    return IntConv(weight[:, :, None, None], Window(), 1, np.zeros(channels, np.int8), stage)
