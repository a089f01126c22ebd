"""Lowers convolutions and pools to groups of loop nests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from convloom.compiler.loop_nests import Group, LoopNest, Term
from convloom.compiler.twins import count_passes, expected_axes
from convloom.contract.arithmetic import Integers, OutputStage, activation_bytes, weight_bytes
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import MOST_HISTORY, Mode
from convloom.contract.layout import Bytes, MapLayout, pack_coefficients
from convloom.contract.timing.costs import pass_cycles
from convloom.graph.ops.integer import IntAveragePool, IntConv
from convloom.graph.window import Window


class Filter(NamedTuple):
    """A convolution's sums for some of its output pixels. Pairs are (rows, columns)."""

    weight: Integers
    groups: int
    pad_value: Integers
    rows: range
    columns: range
    stride: tuple[int, int]
    dilation: tuple[int, int]
    origin: tuple[int, int]
    """The source pixel under the first tap of the first of those pixels."""
    padded: bool
    """Whether any tap can fall outside the map."""

    @classmethod
    def of(cls, conv: IntConv, rows: range, columns: range) -> Filter:
        """For a rectangle of a convolution's output."""
        window = conv.window
        (down, across), (top, left) = window.stride, window.pads[:2]
        origin = rows[0] * down - top, columns[0] * across - left
        # A single column may take any stride, and this one suits the delay line.
        stride = down, across if len(columns) > 1 else window.dilation[1]
        geometry = rows, columns, stride, window.dilation, origin, any(window.pads)
        return cls(conv.weight, conv.groups, conv.pad_value, *geometry)

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel comes from the input channel of the same number."""
        return self.groups == len(self.weight) == len(self.pad_value) > 1


def _whole_blocks(values: Integers, word_bytes: int) -> Integers:
    """The first axis padded with zeros, and split into (channel blocks, channels of a block)."""
    whole = np.zeros((-(-len(values) // word_bytes) * word_bytes, *values.shape[1:]), values.dtype)
    whole[: len(values)] = values
    return whole.reshape(-1, word_bytes, *values.shape[1:])


def _dense_tiles(
    weights: Integers, groups: int, outputs: range, word_bytes: int
) -> tuple[range, Integers]:
    """The source blocks that some output channels read, and their weights as `Term` has them."""
    per_group, inputs = len(weights) // groups, weights.shape[1]
    first, last = outputs[0] // per_group, outputs[-1] // per_group
    blocks = range(first * inputs // word_bytes, -(-(last + 1) * inputs // word_bytes))
    columns = -(-len(outputs) // word_bytes) * word_bytes
    matrix = np.zeros((columns, len(blocks) * word_bytes, *weights.shape[2:]), np.int8)
    for group in range(first, last + 1):
        low, high = (
            max(outputs.start, group * per_group),
            min(outputs.stop, (group + 1) * per_group),
        )
        at = group * inputs - blocks.start * word_bytes
        matrix[low - outputs.start : high - outputs.start, at : at + inputs] = weights[low:high]
    tiles = matrix.reshape(columns, len(blocks), word_bytes, *weights.shape[2:])
    return blocks, tiles.transpose(1, 3, 4, 0, 2)


def _fold_columns(tiles: Integers, channels: int, reach: int) -> Integers:
    """Lay the weights of `reach` neighbouring taps side by side, as an image's pixels lie."""
    _, rows, columns, words, word_bytes = tiles.shape
    folded = np.zeros((1, rows, -(-columns // reach), words, word_bytes), np.int8)
    for column in range(columns):
        at = column % reach * channels
        folded[:, :, column // reach, :, at : at + channels] = tiles[:, :, column, :, :channels]
    return folded


def _with_pad_value(term: Term) -> Term:
    """For a term whose taps of zero weight may lie outside the map."""
    if term.pad_value is not None:
        return term
    return replace(term, pad_value=np.zeros((len(term.blocks), term.weights.shape[4]), np.int8))


def _stacked(term: Term, stack: int, stride: int) -> Term:
    """A taller kernel, whose further sets of columns give the output rows below."""
    if stack == 1:
        return term
    shift, (blocks, rows, columns, words, word_bytes) = (
        stride // term.dilation[0],
        term.weights.shape,
    )
    weights = np.zeros(
        (blocks, rows + (stack - 1) * shift, columns, stack, words, word_bytes), np.int8
    )
    for below in range(stack):
        weights[:, below * shift :][:, :rows, :, below] = term.weights
    return replace(
        _with_pad_value(term), weights=weights.reshape(*weights.shape[:3], -1, word_bytes)
    )


def _histories(term: Term, stride: int) -> range:
    """The lengths of history that a diagonal can use.

    Words stream by at the stride, so a pass covers taps that are that far apart. Where other taps
    lie between those, each phase of the kernel must be a single pass.
    """
    phases, spare = divmod(stride, term.dilation[1])
    if spare or term.kernel[1] <= phases:
        return range(0)
    needed = -(-term.kernel[1] // phases) - 1
    return range(needed if phases > 1 else 1, min(needed, MOST_HISTORY) + 1)


def _delayed(term: Term, history: int, stride: int, accelerator: Accelerator) -> Term:
    """A diagonal whose passes each apply several taps of a kernel row, through the delay line."""
    if not history:
        return term
    blocks, rows, taps, words, word_bytes = term.weights.shape
    phases = stride // term.dilation[1]
    columns = phases if phases > 1 else -(-taps // (history + 1))
    weights = np.zeros((blocks, rows, columns, history + 1, words, word_bytes), np.int8)
    for tap in range(taps):
        column, later = divmod(tap, phases)[::-1] if phases > 1 else divmod(tap, history + 1)
        own_rows = [accelerator.history_row(at, history - later) for at in range(word_bytes)]
        weights[:, :, column, history - later][..., own_rows] = term.weights[:, :, tap]
    return replace(
        _with_pad_value(term),
        weights=weights.reshape(blocks, rows, columns, -1, word_bytes),
        dilation=(term.dilation[0], term.dilation[1] * (1 if phases > 1 else history + 1)),
        reach=1 + history * stride,
        history=history,
    )


class _Nests:
    """Makes the loop nests of one filter, a group of output channels at a time."""

    def __init__(self, own: Filter, source: MapLayout, accelerator: Accelerator) -> None:
        self.filter, self.source, self.accelerator = own, source, accelerator
        self.weights = weight_bytes(own.weight)
        self.mode = Mode.DIAGONAL if own.is_depthwise else Mode.DENSE
        pad_value = own.pad_value.astype(f"int{source.bits}")
        self.reach = 1
        if source.pixels and own.dilation[1] == 1:
            self.reach = min(source.word_bytes // source.channels, own.weight.shape[3])
            pad_value = np.tile(pad_value, self.reach)
        self.pad_values = [
            _whole_blocks(part, source.word_bytes) for part in activation_bytes(pad_value)
        ]
        self.chosen: tuple[int, int] | None = None

    def _tiles(self, weights: Integers, outputs: range) -> tuple[range, Integers]:
        word_bytes = self.source.word_bytes
        if self.mode is Mode.DIAGONAL:
            block = outputs.start // word_bytes
            taps = _whole_blocks(weights[outputs.start : outputs.stop, 0], word_bytes)
            return range(block, block + 1), taps.transpose(0, 2, 3, 1)[:, :, :, None]
        blocks, tiles = _dense_tiles(weights, self.filter.groups, outputs, word_bytes)
        if self.reach > 1:
            tiles = _fold_columns(tiles, self.source.channels, self.reach)
        return blocks, tiles

    def _terms(self, outputs: range) -> list[Term]:
        """Least significant first."""
        own, tiled = self.filter, [self._tiles(weights, outputs) for weights in self.weights]
        pairs = [(w, x) for w in range(len(tiled)) for x in range(len(self.pad_values))]
        terms, significance = [], 0
        for weight_byte, input_byte in sorted(pairs, key=sum):
            blocks, tiles = tiled[weight_byte]
            pad_value = self.pad_values[input_byte][blocks.start : blocks.stop]
            terms.append(
                Term(
                    blocks,
                    tiles,
                    own.origin,
                    (own.dilation[0], own.dilation[1] * self.reach),
                    pad_value if own.padded or self.source.pixels else None,
                    word=len(self.pad_values) - 1 - input_byte,
                    shifts=weight_byte + input_byte > significance,
                    reach=self.reach,
                )
            )
            significance = weight_byte + input_byte
        return terms

    def _shaped(self, term: Term, stack: int, history: int) -> Term:
        down, across = self.filter.stride
        return _delayed(_stacked(term, stack, down), history, across, self.accelerator)

    def _choose(self, term: Term, most_stack: int) -> tuple[int, int]:
        """The stack and the history that take the fewest cycles."""
        own, accelerator = self.filter, self.accelerator
        stacks = range(1, 2 if own.stride[0] % own.dilation[0] else max(most_stack, 1) + 1)
        histories = [0, *(_histories(term, own.stride[1]) if self.mode is Mode.DIAGONAL else ())]
        rows = self.source.row_bytes % self.source.word_bytes == 0
        axes = expected_axes(self.mode, self.source.pixels, accelerator, rows=rows)

        def cycles(choice: tuple[int, int]) -> float:
            shaped = self._shaped(term, *choice)
            twins, lone, _ = count_passes(shaped, axes)
            reads = -(-len(own.rows) // choice[0]) * (len(own.columns) + choice[1])
            words = shaped.weights.shape[3]
            return twins * pass_cycles(reads, 2 * words) + lone * pass_cycles(reads, words)

        choices = list(product(stacks, histories))
        return min(choices, key=cycles) if len(choices) > 1 else choices[0]

    def nest(self, outputs: range, records: Bytes, most_stack: int = 1) -> LoopNest:
        """For some output channels, whose coefficients these are."""
        own, terms = self.filter, self._terms(outputs)
        stack, history = self.chosen = self.chosen or self._choose(terms[0], most_stack)
        shaped = tuple(self._shaped(term, stack, history) for term in terms)
        return LoopNest(own.rows, own.columns, own.stride, self.mode, shaped, records, stack=stack)


def output_groups(channels: int, step: int, word_bytes: int) -> list[tuple[range, slice]]:
    """The channels and the blocks of each group."""
    spans = [range(start, min(start + step, channels)) for start in range(0, channels, step)]
    return [(s, slice(s.start // word_bytes, -(-s.stop // word_bytes))) for s in spans]


def conv_groups(
    filters: Sequence[Filter], stage: OutputStage, source: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """A depthwise layer uses the array's diagonal; a grouped one is dense, with zeros between."""
    records = pack_coefficients(stage, accelerator)
    builders = [_Nests(each, source, accelerator) for each in filters]
    diagonal = builders[0].mode is Mode.DIAGONAL
    most_stack = accelerator.outputs // accelerator.inputs // (1 if diagonal else len(records))
    step = accelerator.inputs if diagonal else accelerator.outputs
    return tuple(
        Group(
            range(blocks.start, blocks.stop),
            tuple(builder.nest(outputs, records[blocks], most_stack) for builder in builders),
        )
        for outputs, blocks in output_groups(len(stage.bias), step, accelerator.word_bytes)
    )


def average_groups(
    pool: IntAveragePool, source: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """A depthwise loop nest for each region of one divisor."""
    builders = []
    for region in pool.regions:
        conv = pool.as_conv(region)
        conv.check_no_overflow(source.bits)
        own = Filter.of(conv, range(*region.rows), range(*region.columns))
        builders.append(
            (_Nests(own, source, accelerator), pack_coefficients(conv.stage, accelerator))
        )
    return tuple(
        Group(
            range(blocks.start, blocks.stop),
            tuple(builder.nest(outputs, records[blocks]) for builder, records in builders),
        )
        for outputs, blocks in output_groups(source.channels, *[accelerator.word_bytes] * 2)
    )


def max_groups(window: Window, result: MapLayout, accelerator: Accelerator) -> tuple[Group, ...]:
    """Ones on the diagonal, accumulators that compare, and the least value as padding."""
    word_bytes = accelerator.word_bytes
    ones = np.ones((1, *window.kernel, 1, word_bytes), np.int8)
    pad_value = np.full((1, word_bytes), -128, np.int8) if any(window.pads) else None
    records = pack_coefficients(OutputStage.identity(word_bytes), accelerator)
    mode = Mode.MAX if result.bits == 8 else Mode.WIDE_MAX
    origin, pixels = (-window.pads[0], -window.pads[1]), (range(result.height), range(result.width))
    groups = []
    for block in range(result.blocks):
        term = Term(range(block, block + 1), ones, origin, window.dilation, pad_value)
        groups.append(
            Group(term.blocks, (LoopNest(*pixels, window.stride, mode, (term,), records),))
        )
    return tuple(groups)
