"""Runs a chain of layers in strips of rows, so that the maps between them never leave the chip.

Each strip takes the layers in turn. A map that is not on chip whole has a *buffer* for the rows of
one strip, and the rows that neighbouring strips share are computed or loaded again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convloom.compiler.effort import Effort, Totals
from convloom.compiler.loop_nests import Layer, Tensor, positions
from convloom.compiler.tile import even_sizes, overlapped
from convloom.contract.arithmetic import TABLE_ENTRIES
from convloom.contract.hardware import Board
from convloom.contract.isa import TABLES
from convloom.contract.timing import costs
from convloom.passes.intervals import Block, pack

_HEIGHTS_TRIED = 3
_MOST_STRIPS = 256
_RUNNERS_UP = 2
_CLOSE_CALL = 1.1


class Strip(NamedTuple):
    """The rows that one strip works on."""

    made: list[range]
    """For each layer, those of its result that it computes."""
    new: list[range]
    """Of those, the ones that no strip before has computed."""
    held: dict[Tensor, range]
    """For each root tensor, all that are read or written."""


class Buffer(NamedTuple):
    """Room for some blocks of a root tensor. Strips use its `copies` in turn."""

    offset_words: int
    words: int
    copies: int
    blocks: range


class Strips(NamedTuple):
    """How a chain is cut."""

    rows: int
    """Those of the last layer's result in each strip."""
    strips: list[Strip]
    buffers: dict[Tensor, Buffer]
    words: int
    cycles: float
    shares: list[float]
    """For each layer, its share of the arithmetic."""


def _hull(first: range, second: range) -> range:
    if not (first and second):
        return first or second
    return range(min(first.start, second.start), max(first.stop, second.stop))


def _overlap(first: Tensor, second: Tensor) -> bool:
    ours, theirs = first.root_blocks, second.root_blocks
    return first.root is second.root and ours.start < theirs.stop and theirs.start < ours.stop


class Rows:
    """How one layer's rows depend on its source's, and what they cost."""

    def __init__(self, layer: Layer, effort: Effort) -> None:
        self.layer, self._effort = layer, effort
        self._windows = {
            (n.rows, n.stride[0], t.origin[0], t.extent[0] - (n.stack - 1) * n.stride[0])
            for n in layer.nests
            for t in n.terms
        }
        self._read: dict[range, range] = {}
        self._tiles: dict[int, tuple[int, int, int]] = {}
        self.least_cycles = max(self.totals(layer.result.layout.height)[:2])

    def read(self, rows: range) -> range:
        """The source rows under some rows of the result."""
        if rows not in self._read:
            found, height = range(0), self.layer.source.layout.height
            for lattice, stride, origin, extent in self._windows:
                if own := positions(lattice, rows):
                    start, stop = origin + own[0] * stride, origin + own[-1] * stride + extent
                    found = _hull(found, range(max(start, 0), min(stop, height)))
            self._read[rows] = found
        return self._read[rows]

    def tiles(self, height: int) -> tuple[int, int, int]:
        """The fewest tiles that cover so many rows: their number, rows and columns."""
        if height not in self._tiles:
            (down, across), most = self._effort.unit, self._effort.most_units
            rows, width = (
                math.ceil(height / down),
                math.ceil(self.layer.result.layout.width / across),
            )
            options = []
            for columns in even_sizes(width, most)[:2]:
                parts = math.ceil(rows / (most // columns))
                count = parts * math.ceil(width / columns)
                options.append((count, math.ceil(rows / parts) * down, columns * across))
            self._tiles[height] = min(options, key=lambda option: option[0])
        return self._tiles[height]

    def totals(self, height: int) -> Totals:
        """The work on so many rows."""
        return self._effort.totals(height, *self.tiles(height)[1:])


class Chain:
    """The ways to cut some adjacent layers. `inner` are the root tensors that only they use."""

    def __init__(self, links: Sequence[Rows], inner: set[Tensor], board: Board) -> None:
        self.links, self.inner, self._board = links, inner, board
        self.layers = layers = [link.layer for link in links]
        self._blocks: dict[Tensor, range] = {}
        self._uses: dict[Tensor, list[int]] = {}
        for at, layer in enumerate(layers):
            for tensor in layer.tensors:
                root = tensor.root
                self._blocks[root] = _hull(self._blocks.get(root, range(0)), tensor.root_blocks)
                self._uses.setdefault(root, []).append(at)
        self.tensors = [root for root in self._blocks if root not in inner]
        self.given = {root: set[int]() for root in self._blocks}
        """For each root tensor, the blocks that the chain reads and does not make."""
        self._makers: list[list[tuple[int, bool]]] = []
        for at, layer in enumerate(layers):
            self._makers.append([])
            for read, is_source in ((layer.source, True), (layer.residual, False)):
                if read:
                    self.given[read.root].update(read.root_blocks)
                    made = (k for k in range(at) if _overlap(layers[k].result, read))
                    self._makers[at] += [(maker, is_source) for maker in made]
        for layer in layers:
            self.given[layer.result.root].difference_update(layer.result.root_blocks)
        self._cuts: dict[tuple[tuple[bool, ...], int], list[Strips]] = {}

    def best(self, streamed: Sequence[bool], room_words: int) -> Strips | None:
        """The cheapest cut whose buffers fit the room, with these of `tensors` in DRAM."""
        return min(self._fitting(streamed, room_words), key=lambda cut: cut.cycles, default=None)

    def fits(self, room_words: int) -> bool:
        """Whether any cut fits the room with all of `tensors` in DRAM."""
        return any(self._fitting([True] * len(self.tensors), room_words))

    def runners_up(self, streamed: Sequence[bool], room_words: int) -> tuple[Strips, ...]:
        """The next cheapest, if they come close."""
        ranked = sorted(self._fitting(streamed, room_words), key=lambda cut: cut.cycles)
        close = [cut for cut in ranked[1:] if cut.cycles < _CLOSE_CALL * ranked[0].cycles]
        return tuple(close[:_RUNNERS_UP])

    def instructions(self, cut: Strips) -> int:
        """About how many instructions the busiest unit runs."""
        return sum(
            max(link.totals(len(rows))[-2:])
            for strip in cut.strips
            for link, rows in zip(self.links, strip.made, strict=True)
            if rows
        )

    def _fitting(self, streamed: Sequence[bool], room_words: int) -> Iterator[Strips]:
        whole = {root for root, away in zip(self.tensors, streamed, strict=True) if not away}
        height, tried = self.layers[-1].result.layout.height, 0
        all_words = self._pack(self._words(dict.fromkeys(self._blocks.keys() - whole)), 1)[1]
        for rows in even_sizes(height, height):
            if height > rows * _MOST_STRIPS or tried == _HEIGHTS_TRIED:
                return
            if all_words * rows > room_words * height:  # Too large even without any halo.
                continue
            key = tuple(streamed), rows
            if key not in self._cuts:
                self._cuts[key] = list(self._cut(rows, whole))
            fitting = [cut for cut in self._cuts[key] if cut.words <= room_words]
            tried += bool(fitting)
            yield from fitting

    def _strips(self, rows: int, whole: set[Tensor]) -> Iterator[Strip]:
        height, done = self.layers[-1].result.layout.height, [0] * len(self.layers)
        for stop in range(rows, height + rows, rows):
            wanted: list[range | None] = [None] * len(self.layers)
            strip = Strip([range(0)] * len(done), [range(0)] * len(done), {})
            for at in reversed(range(len(done))):
                layer, need = self.layers[at], wanted[at]
                share = math.ceil(layer.result.layout.height * min(stop, height) / height)
                end = share if need is None or stop >= height else max(need.stop, done[at])
                made = strip.new[at] = range(done[at], end)
                if need and layer.result.root not in whole:
                    made = _hull(made, need)
                strip.made[at], done[at] = made, end
                read = self.links[at].read(made)
                added = layer.residual_spans(made, made, made)[1] if layer.residual else made
                for maker, is_source in self._makers[at]:
                    wanted[maker] = _hull(wanted[maker] or range(0), read if is_source else added)
                for tensor, own in zip(layer.tensors, (read, made, added), strict=False):
                    strip.held[tensor.root] = _hull(strip.held.get(tensor.root, range(0)), own)
            yield strip

    def _words(self, rows: dict[Tensor, int | None]) -> dict[Tensor, int]:
        """The size of each buffer, for so many rows or for all."""
        return {
            root: len(blocks)
            * root.window_words(rows[root] or root.layout.height, root.layout.width)
            for root, blocks in self._blocks.items()
            if root in rows
        }

    def _pack(self, words: dict[Tensor, int], copies: int) -> tuple[dict[Tensor, Buffer], int]:
        """Inner maps share room as their lives allow. The others move while any layer runs."""
        counts = [copies if self.given[root] else 1 for root in words]
        lives = [
            self._uses[root] if root in self.inner else (0, len(self.layers)) for root in words
        ]
        blocks = [
            Block(size * count, life[0], life[-1])
            for size, count, life in zip(words.values(), counts, lives, strict=True)
        ]
        starts, total = pack(blocks, 1)
        each = zip(words.items(), starts, counts, strict=True)
        return {
            root: Buffer(at, size, n, self._blocks[root]) for (root, size), at, n in each
        }, total

    def _cut(self, rows: int, whole: set[Tensor]) -> Iterator[Strips]:
        strips = list(self._strips(rows, whole))
        buffered = [root for root in self._blocks if root not in whole]
        words = self._words(
            {root: max(1, *(len(s.held[root]) for s in strips)) for root in buffered}
        )
        packed = [self._pack(words, 1)]
        if packed[0][1] > self._board.accelerator.activation_words:
            return
        speed = costs.read_bytes_per_cycle(self._board)
        round_trip = 2 * costs.transfer_latency_cycles(self._board)
        times, constant_bytes, waits, first_tiles = self._arithmetic(strips)
        loads = {
            root: sum(len(strip.held[root]) for strip in strips)
            * len(self.given[root])
            * root.layout.row_bytes
            / speed
            for root in buffered
            if self.given[root]
        }
        stores = sum(
            layer.result.layout.size_bytes / speed
            for layer in self.layers
            if layer.result.root not in whole and layer.result.root not in self.inner
        )
        array, dram = sum(times) + waits, sum(loads.values()) + stores + constant_bytes / speed
        ends = (sum(loads.values()) + stores) / len(strips) / first_tiles + round_trip * bool(loads)
        # A single buffer is loaded between one strip's last use of it and the next strip's first.
        stall = 0.0
        for root, cycles in loads.items():
            in_use = sum(times[self._uses[root][0] : self._uses[root][-1] + 1])
            free = array - in_use * (1 + 1 / first_tiles) / 2
            stall += max(0, cycles + len(strips) * round_trip - free) + 0.02 * cycles
        shares = [time / sum(times) for time in times]
        packed += [self._pack(words, 2)] if loads and len(strips) > 1 else []
        for buffers, waiting in zip(packed, (stall, 0), strict=False):
            yield Strips(rows, strips, *buffers, overlapped(array + waiting, dram) + ends, shares)

    def _arithmetic(self, strips: list[Strip]) -> tuple[list[float], float, float, int]:
        """Each layer's cycles, all constants' bytes, the waits between layers, and the tiles of the
        first layer in a strip."""
        times, constant_bytes, waits = [0.0] * len(self.links), 0.0, 0.0
        latency = costs.sum_latency_cycles(self._board) + costs.OUTPUT_LATENCY_CYCLES
        for at, link in enumerate(self.links):
            for height in filter(None, (len(strip.made[at]) for strip in strips)):
                work, tiles = link.totals(height), link.tiles(height)[0]
                times[at] += max(work.compute, work.drain)
                constant_bytes += work.constant_bytes
                # The next layer starts on the first tile while this one's last is still on its way.
                if tiles < 3 and at < len(self.links) - 1:
                    waits += (latency + work.drain / tiles / len(link.layer.groups) / 2) / tiles
        tables = {
            layer.stage.table.tobytes()
            for layer in self.layers
            if layer.stage and layer.stage.table is not None
        }
        if len(tables) > TABLES:  # Each takes a cycle an entry to load, in which nothing else is.
            speed = costs.read_bytes_per_cycle(self._board)
            constant_bytes += len(strips) * len(tables) * TABLE_ENTRIES * speed
        first_tiles = self.links[0].tiles(max(1, len(strips[0].made[0])))[0]
        return times, constant_bytes, waits, first_tiles
