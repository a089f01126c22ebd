"""Searches for each layer's tiles: the cheapest, in estimated cycles, that fit the free room."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from convloom.compiler.effort import Effort, Totals
from convloom.compiler.loop_nests import Layer
from convloom.contract.hardware import Board
from convloom.contract.isa import COUNT_BITS
from convloom.contract.timing import costs

LONGEST_LOOP = (1 << COUNT_BITS) - 2
"""The greatest even count."""
HELD_PIECES = 8
"""A held window is loaded in this many pieces, so that work can start on the first."""

_MOST_SOURCE_SLOTS = 4
_MOST_RESULT_SLOTS = 8
_RUNNERS_UP = 2
_CLOSE_CALL = 1.2
_CONTENTION = 0.06
"""The share of its DRAM time that a layer loses although its array is the slower of the two."""


class Streamed(NamedTuple):
    """Which of a layer's tensors are in DRAM, and so pass through slots on chip."""

    source: bool
    residual: bool
    result: bool


class Tiling(NamedTuple):
    """How a layer is cut. A tile is `rows` x `columns` output pixels, a group at a time."""

    rows: int
    columns: int
    held: bool
    """Whether a tile's whole source window is loaded once for all groups, or piece by piece."""
    blocks: int
    """The most source blocks in a piece."""
    kernel: tuple[int, int]
    """The most kernel rows and columns in a piece."""
    source_slots: int
    source_slot_words: int
    result_slots: int
    result_slot_words: int
    residual_offset_words: int
    """Where a streamed residual lies in a result slot. At 0, the result overwrites it."""
    cycles: float


def even_sizes(length: int, most: int) -> list[int]:
    """Tile sizes that cut `length` into nearly equal parts, largest first, about 15% apart."""
    sizes: list[int] = []
    parts = math.ceil(length / most)
    while not sizes or sizes[-1] > 1:
        sizes.append(math.ceil(length / parts))
        parts = max(math.ceil(length / max(sizes[-1] - 1, 1)), int(parts * 1.15))
    return sizes


def overlapped(array_cycles: float, dram_cycles: float) -> float:
    """How long the array and the memory take together."""
    shorter, longer = sorted((array_cycles, dram_cycles))
    return longer + _CONTENTION * shorter * dram_cycles / longer


class Tiler:
    """The tilings of one layer."""

    def __init__(self, layer: Layer, effort: Effort, board: Board) -> None:
        self._layer, self.effort, self._board = layer, effort, board
        self.layers = [layer]
        self.tensors = layer.source, layer.residual, layer.result
        terms = [term for nest in layer.nests for term in nest.terms]
        self._term = max(terms, key=lambda term: term.extent)
        self._term_blocks = max(len(term.blocks) for term in terms)
        self._extent = [max(term.extent[axis] for term in terms) for axis in (0, 1)]
        self._steps = {(n.stride, n.rows.step, n.columns.step, n.stack) for n in layer.nests}
        self._group_blocks = max(len(group.blocks) for group in layer.groups)
        self._speed = costs.read_bytes_per_cycle(board)
        self._windows: dict[tuple[int, int, tuple[int, int]], int] = {}
        self._plenty_words = self._most_words()
        self._costs: dict[tuple[tuple[Any, ...], Streamed], Tiling] = {}
        self._found: dict[tuple[Streamed, int], Tiling | None] = {}

    def best(self, streamed: Sequence[bool], room_words: int) -> Tiling | None:
        """The cheapest tiling whose slots fit the room, with these of `tensors` in DRAM."""
        key = Streamed(*streamed), min(room_words, self._plenty_words) if any(streamed) else 0
        if key not in self._found:
            self._found[key] = min(self.tilings(*key), key=lambda t: t.cycles, default=None)
        return self._found[key]

    def runners_up(self, streamed: Sequence[bool], room_words: int) -> tuple[Tiling, ...]:
        """The next cheapest, each of another shape, if they come close."""
        ranked = sorted(self.tilings(Streamed(*streamed), room_words), key=lambda t: t.cycles)
        shapes: dict[tuple[int, bool, bool, bool], Tiling] = {}
        for t in ranked:
            shapes.setdefault(
                (t.rows * t.columns, t.held, t.source_slots > 1, t.result_slots > 2), t
            )
        close = [t for t in shapes.values() if t.cycles < _CLOSE_CALL * ranked[0].cycles]
        return tuple(close[1 : 1 + _RUNNERS_UP])

    def tilings(self, streamed: Streamed, room_words: int) -> Iterator[Tiling]:
        """The tilings worth a look. Narrow tiles and cut kernels are a last resort."""
        result, kernel = self._layer.result.layout, self._term.kernel
        (down, across), units = self.effort.unit, self.effort.most_units
        kernels = [
            (rows, min(kernel[1], LONGEST_LOOP)) for rows in even_sizes(kernel[0], LONGEST_LOOP)
        ]
        kernels += [(1, columns) for columns in even_sizes(kernel[1], LONGEST_LOOP)[1:]]
        for piece in kernels:
            widths_that_fit = 0
            for columns in even_sizes(math.ceil(result.width / across), units):
                found = [
                    tiling
                    for rows in even_sizes(math.ceil(result.height / down), units // columns)
                    for tiling in self._fit(
                        rows * down, columns * across, piece, streamed, room_words
                    )
                ]
                yield from found
                widths_that_fit += bool(found)
                if widths_that_fit == 4:
                    break
            if widths_that_fit:
                return

    def instructions(self, tiling: Tiling) -> int:
        """About how many instructions the busiest unit runs."""
        source, result = self._layer.source.layout, self._layer.result.layout
        work = self._totals(tiling)
        computes, loads = float(work.computes * self._cuts(tiling)), 0.0
        if tiling.source_slots:
            loads = self._tiles(tiling)
            if not tiling.held:
                loads = computes = max(
                    computes, work.block_windows * self._cuts(tiling) / tiling.blocks
                )
            if tiling.columns < result.width:  # Each row or each block is a load of its own.
                ragged = source.row_bytes % source.word_bytes
                loads *= tiling.rows if ragged else min(tiling.rows, tiling.blocks)
        return int(max(computes, loads, work.outputs))

    def _tiles(self, tiling: Tiling) -> int:
        result = self._layer.result.layout
        return math.ceil(result.height / tiling.rows) * math.ceil(result.width / tiling.columns)

    def _cuts(self, tiling: Tiling) -> int:
        return math.prod(math.ceil(self._term.kernel[at] / tiling.kernel[at]) for at in (0, 1))

    def _totals(self, tiling: Tiling) -> Totals:
        height, by_blocks = self._layer.result.layout.height, tiling.blocks > 1
        return self.effort.totals(height, tiling.rows, tiling.columns, by_blocks=by_blocks)

    def _most_words(self) -> int:
        """A room beyond which no tiling changes: every slot is there, and holds a whole map."""
        layer = self._layer
        whole = [t.window_words(t.layout.height, t.layout.width) for t in layer.tensors]
        source_slot = whole[0] * max(layer.source.layout.blocks, self._term_blocks)
        result_slot = sum(whole[1:]) * self._group_blocks
        return _MOST_SOURCE_SLOTS * source_slot + _MOST_RESULT_SLOTS * result_slot

    def _window_words(self, rows: int, columns: int, kernel: tuple[int, int]) -> int:
        """Room for one block of the source under a tile."""
        if (rows, columns, kernel) not in self._windows:
            term = self._term
            down, across = (
                self._extent[axis] - (term.kernel[axis] - kernel[axis]) * term.dilation[axis]
                for axis in (0, 1)
            )
            self._windows[rows, columns, kernel] = max(
                self._layer.source.window_words(
                    (math.ceil(rows / (row_step * stack)) - 1) * stack * stride[0] + down,
                    (math.ceil(columns / column_step) - 1) * stride[1] + across,
                )
                for stride, row_step, column_step, stack in self._steps
            )
        return self._windows[rows, columns, kernel]

    def _result_slot(self, rows: int, columns: int, streamed: Streamed) -> tuple[int, int]:
        """The words of a result slot, and where a streamed residual lies in it."""
        result, residual = self._layer.result, self._layer.residual
        words = result.window_words(rows, columns) * self._group_blocks if streamed.result else 0
        if not (residual and streamed.residual):
            return words, 0
        offset = 0 if result.lies_like(residual) else words
        return offset + residual.window_words(rows, columns) * self._group_blocks, offset

    def _fit(
        self, rows: int, columns: int, kernel: tuple[int, int], streamed: Streamed, room: int
    ) -> Iterator[Tiling]:
        layer = self._layer
        result_words, offset = self._result_slot(rows, columns, streamed)
        window = self._window_words(rows, columns, kernel) if streamed.source else 0
        all_blocks, most_blocks = layer.source.layout.blocks, min(self._term_blocks, LONGEST_LOOP)

        choices = set()
        for result_slots in (1, 2, 3, 4) if result_words else (0,):
            spare = room - result_slots * result_words
            if not window:
                choices.add((False, most_blocks, 0, spare >= 0))
                continue
            if layer.shares_source and kernel == self._term.kernel:
                slots = min(spare // (window * all_blocks), _MOST_SOURCE_SLOTS)
                choices.add((True, all_blocks, slots, slots > 0))
            # Blocks come in pairs where there is room, so that they can be twins.
            blocks = min(most_blocks, max(1 + (spare >= 4 * window), spare // (8 * window) * 2))
            slots = min(spare // (window * blocks), _MOST_SOURCE_SLOTS)
            choices.add((False, blocks, slots, slots > 0))
        for held, blocks, slots, fits in sorted(choices):
            if fits:
                spare = room - slots * window * blocks
                result_slots = min(spare // result_words, _MOST_RESULT_SLOTS) if result_words else 0
                shape = rows, columns, held, blocks, kernel, slots, window * blocks
                key = (*shape, result_slots, result_words, offset), streamed
                if key not in self._costs:
                    self._costs[key] = Tiling(*key[0], self._cycles(Tiling(*key[0], 0), streamed))
                yield self._costs[key]

    def _cycles(self, tiling: Tiling, streamed: Streamed) -> float:
        layer, memory = self._layer, self._board.memory
        source, result = layer.source.layout, layer.result.layout
        work = self._totals(tiling)
        tiles, narrow = self._tiles(tiling), tiling.columns < result.width
        speed = self._speed
        round_trip = 2 * costs.transfer_latency_cycles(self._board)
        group_count = tiles * len(layer.groups)

        def waste(runs: float) -> float:
            return runs * (1.5 if narrow else 0.5) * memory.block_bytes

        loads = stores = stall = 0.0
        if streamed.source:
            window_bytes = tiling.source_slot_words // tiling.blocks * source.word_bytes
            cuts = self._cuts(tiling)
            windows = tiles * source.blocks if tiling.held else work.block_windows * cuts
            runs = windows * (tiling.rows * source.height / result.height if narrow else 1)
            loads = (windows * window_bytes + waste(runs)) / speed
            pieces = windows / tiling.blocks
            first = loads / pieces
            if tiling.held:
                # The first group runs as its blocks arrive, and the last one frees them as it goes.
                shares = min(HELD_PIECES, source.blocks)
                covered = work.compute / group_count * (1 - 1 / shares)
                late = max(first / shares, first - covered)
                again = max(first / shares - covered, first - 2 * covered, 0) + round_trip
                stall = late + round_trip + (again * (tiles - 1) if tiling.source_slots == 1 else 0)
            elif tiling.source_slots == 1:
                stall = loads + pieces * round_trip
            else:
                cover = (tiling.source_slots - 1) * max(work.compute, loads) / pieces
                stall = first + round_trip + pieces * max(0, round_trip + first - cover) / 2
        for tensor, in_dram in (
            (layer.residual, streamed.residual),
            (layer.result, streamed.result),
        ):
            if tensor and in_dram:
                runs = tiles * result.blocks * (tiling.rows if narrow else 1)
                stores += (tensor.layout.size_bytes + waste(runs)) / speed

        dram = loads + stores + work.constant_bytes / speed
        array = max(work.compute, work.drain)
        steady = overlapped(array, dram)
        # A result slot is loaded, written and stored before it is free again.
        occupied = (2 * stores + work.drain) + group_count * round_trip
        if tiling.result_slots:
            steady = (
                max(steady, occupied / tiling.result_slots) + steady * 0.002 / tiling.result_slots
            )
        return steady + stall + (work.drain + stores) / group_count / tiles
