"""Keeps a file from holding the weights twice: in the graph, and in the segments' images.

The graph's copy is the one that stays, since a later instruction set is compiled from it. An image
is stored as an index into a table of words: those of the graph's weights, then the image's other
words. Words are matched by their content, so the compiler may lay weights out in any order.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np

from convloom.contract.arithmetic import Integers, weight_bytes
from convloom.contract.isa import MOST_HISTORY, Fetch, Unit
from convloom.contract.layout import Bytes
from convloom.contract.packing import BLOCK_WORDS, pack_weights, unpack_weights
from convloom.contract.segment import Segment
from convloom.graph.core import Graph
from convloom.graph.ops.integer import IntConv

_DELTA = np.dtype("<i4")


@dataclass(frozen=True, eq=False)
class WeightIndex:
    """The row of the table for each word of an image, whose packed weights count as unpacked."""

    words: int
    deltas: Bytes
    """Each row's number less the one before, as 32-bit integers, compressed by zlib."""
    packed_runs: tuple[tuple[int, int], ...]
    """The first word and the end of each run that the image holds packed."""


def strip_weights(segment: Segment, graph: Graph, word_bytes: int) -> tuple[Segment, WeightIndex]:
    """The segment with only those words in its image that the graph lacks, and the index."""
    words, runs = _unpacked(segment, word_bytes)
    table = _table(segment, graph, word_bytes)
    keys, first = np.unique(_hashes(table), return_index=True)
    rows = first[np.searchsorted(keys, _hashes(words)) % len(keys)]
    others = (table[rows] != words).any(axis=1)
    rows[others] = len(table) + np.arange(others.sum())
    deltas = zlib.compress(np.diff(rows, prepend=0).astype(_DELTA).tobytes())
    index = WeightIndex(len(words), np.frombuffer(deltas, np.uint8), runs)
    return replace(segment, image=words[others].reshape(-1)), index


def restore_weights(segment: Segment, index: WeightIndex, graph: Graph, word_bytes: int) -> Segment:
    """The inverse of `strip_weights`."""
    size_bytes = index.words * _DELTA.itemsize
    deltas = zlib.decompressobj().decompress(index.deltas.tobytes(), max(size_bytes, 0) + 1)
    edges = [0, *(edge for run in index.packed_runs for edge in run), index.words]
    if len(deltas) != size_bytes or edges != sorted(edges):
        raise ValueError("the index of a segment's weights does not cover its image")
    table = _table(segment, graph, word_bytes, segment.image.reshape(-1, word_bytes))
    words = table.take(np.frombuffer(deltas, _DELTA).cumsum(dtype=np.int32), axis=0)
    del table  # It is as large as the image, and a board has little memory.
    pieces = np.split(words, edges[1:-1])
    pieces[1::2] = map(pack_weights, pieces[1::2])
    return replace(segment, image=np.concatenate(pieces).reshape(-1))


def _unpacked(segment: Segment, word_bytes: int) -> tuple[Bytes, tuple[tuple[int, int], ...]]:
    words = segment.image.reshape(-1, word_bytes)
    fetches = {
        (each.dram, each.words, each.packed_blocks)
        for each in segment.instructions(Unit.WEIGHTS)
        if isinstance(each, Fetch) and each.packed_blocks
    }
    pieces, runs, done, growth = [], [], 0, 0
    for start, length, blocks in sorted(fetches):
        pieces += [words[done:start], unpack_weights(words[start : start + length], blocks)]
        runs.append((start + growth, start + growth + blocks * BLOCK_WORDS))
        done, growth = start + length, growth + blocks * BLOCK_WORDS - length
    return np.concatenate([*pieces, words[done:]]), tuple(runs)


def _table(segment: Segment, graph: Graph, word_bytes: int, *others: Bytes) -> Bytes:
    """A word of zeros, the words of each of the segment's convolutions, then any others."""
    parts = [np.zeros((1, word_bytes), np.uint8)]
    for name in segment.nodes:
        if isinstance(conv := graph.producers[name].op, IntConv):
            words = [_words(part, conv.groups, word_bytes) for part in weight_bytes(conv.weight)]
            # A depthwise tap that takes its pixel from the delay line has its bytes rotated.
            ages = range(1 + MOST_HISTORY * (conv.weight.shape[1] == 1))
            parts += [
                np.roll(w, age * word_bytes // 4, 1) if age else w for age in ages for w in words
            ]
    return np.concatenate([*parts, *others])


def _words(weight: Integers, groups: int, word_bytes: int) -> Bytes:
    """For each output and tap, its weights, each in the byte that its input channel has."""
    if len(weight) == groups and weight.shape[1] == 1:  # Depthwise: a word spans the outputs.
        weight, groups = weight.swapaxes(0, 1), 1
    outputs, inputs = weight.shape[:2]
    taps = weight.reshape(outputs, inputs, -1).swapaxes(1, 2)
    starts = np.arange(outputs) // (outputs // groups) * inputs % word_bytes
    width = -(-(inputs + starts.max()) // word_bytes) * word_bytes
    words = np.zeros((*taps.shape[:2], width), np.int8)
    for start in np.unique(starts):
        words[starts == start, :, start : start + inputs] = taps[starts == start]
    return words.reshape(-1, word_bytes).view(np.uint8)


def _hashes(words: Bytes) -> Integers:
    """A number for each word. A collision only costs the space of that word."""
    hashes = np.zeros(len(words), np.int64)
    for part in words.view("<i4").T:
        hashes = (hashes + part) * 0x2545F4914F6CDD1D
    return hashes
