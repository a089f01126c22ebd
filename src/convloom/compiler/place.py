"""Decides which tensors stay on chip, and gives every tensor its address."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from convloom.compiler.layers import Network, Tensor
from convloom.compiler.spaces import Place, Space
from convloom.compiler.tile import Streamed, Tiler, Tiling
from convloom.contract.hardware import Board
from convloom.contract.layout import TABLE_BYTES
from convloom.errors import CompileError
from convloom.passes.intervals import Block, pack

_DRAM_ALIGNMENT_BYTES = 256


@dataclass(eq=False)
class _Storage:
    """Memory for a tensor, and for those that overwrite it in place."""

    roots: list[Tensor]
    steps: list[int] = field(default_factory=list)
    space: Space = Space.SCRATCH

    @property
    def words(self) -> int:
        layout = self.roots[0].layout
        return layout.size_bytes // layout.word_bytes

    @property
    def life(self) -> range:
        return range(self.steps[0], self.steps[-1] + 1)


@dataclass(frozen=True)
class LayerPlan:
    """How one layer runs."""

    tiling: Tiling
    runners_up: tuple[Tiling, ...]
    room: range
    """The words on chip that its slots may use."""
    packed: bool = False
    """Whether its weights are compressed."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Where tensors lie and how layers are cut."""

    homes: dict[Tensor, Place]
    """By root tensor."""
    layers: list[LayerPlan]
    space_words: dict[Space, int]
    copies: dict[Tensor, Place] | None = None
    """For a trace: where the host finds those root tensors whose home it cannot read."""

    def traced(self) -> Plan:
        """The same plan, with every result also stored in the output region."""
        copies, sizes = {}, dict(self.space_words)
        for root, home in self.homes.items():
            if home.space in (Space.CHIP, Space.SCRATCH):
                copies[root] = Place(Space.OUTPUT, sizes[Space.OUTPUT])
                sizes[Space.OUTPUT] += root.layout.size_bytes // root.layout.word_bytes
        return replace(self, space_words=sizes, copies=copies)


def _storages(network: Network) -> dict[Tensor, _Storage]:
    """By root tensor. A result takes over its residual's storage if nothing reads that again."""
    storages: dict[Tensor, _Storage] = {}
    for step, layer in enumerate(network.layers):
        for tensor in layer.tensors:
            storages.setdefault(tensor.root, _Storage([tensor.root])).steps.append(step)
    for space, tensors in ((Space.INPUT, network.inputs), (Space.OUTPUT, network.outputs)):
        for tensor in tensors:
            storages[tensor.root].space = space
    for step, layer in enumerate(network.layers):
        residual, result = layer.residual, layer.result
        if not residual or residual.within or result.within or residual.layout != result.layout:
            continue
        old, new = storages[residual], storages[result]
        dies = old.steps[-1] == step and old is not storages[layer.source.root]
        if dies and old.space is new.space is Space.SCRATCH:
            old.roots.append(result)
            old.steps += new.steps
            storages[result] = old
    return storages


def _gaps(taken: Iterable[range], size: int) -> list[range]:
    gaps, start = [], 0
    for span in sorted(taken, key=lambda span: span.start):
        gaps.append(range(start, max(start, span.start)))
        start = max(start, span.stop)
    return [*gaps, range(start, size)]


class _Chip:
    """One choice of the storages that are on chip."""

    def __init__(
        self, network: Network, storages: dict[Tensor, _Storage], tilers: list[Tiler], size: int
    ) -> None:
        self._layers, self._storages, self._tilers, self._size = (
            network.layers,
            storages,
            tilers,
            size,
        )
        self._live: list[list[_Storage]] = [[] for _ in network.layers]
        self.spans: dict[_Storage, range] = {}

    def room(self, step: int) -> range:
        return max(_gaps((self.spans[s] for s in self._live[step]), self._size), key=len)

    def _streamed(self, step: int) -> Streamed:
        layer = self._layers[step]
        tensors = layer.source, layer.residual, layer.result
        return Streamed(*(bool(t and self._storages[t.root] not in self.spans) for t in tensors))

    def tiling(self, step: int) -> Tiling | None:
        return self._tilers[step].best(self._streamed(step), len(self.room(step)))

    def layer_plan(self, step: int) -> LayerPlan:
        tiling, room = self.tiling(step), self.room(step)
        assert tiling is not None
        return LayerPlan(
            tiling, self._tilers[step].runners_up(self._streamed(step), len(room)), room
        )

    def cycles(self, steps: Iterable[int]) -> float:
        tilings = (self.tiling(step) for step in steps)
        return sum(tiling.cycles if tiling else math.inf for tiling in tilings)

    def _add(self, storage: _Storage, start: int) -> None:
        self.spans[storage] = range(start, start + storage.words)
        for step in storage.life:
            self._live[step].append(storage)

    def _remove(self, storage: _Storage) -> None:
        del self.spans[storage]
        for step in storage.life:
            self._live[step].remove(storage)

    def offer(self, storage: _Storage) -> None:
        """Keep the storage on chip, at one end of a gap, if that saves cycles."""
        neighbours = {other for step in storage.life for other in self._live[step]}
        options = []
        for gap in _gaps((self.spans[other] for other in neighbours), self._size):
            for start in (gap.start, gap.stop - storage.words) if len(gap) >= storage.words else ():
                self._add(storage, start)
                room = sum(len(self.room(step)) for step in storage.life)
                options.append((self.cycles(storage.life), -room, start))
                self._remove(storage)
        if options and min(options)[0] < self.cycles(storage.life):
            self._add(storage, min(options)[2])


def _choose(network: Network, storages: dict[Tensor, _Storage], board: Board) -> _Chip:
    """The best of a few greedy orders."""
    tilers = [Tiler(layer, board) for layer in network.layers]
    size, steps = board.accelerator.activation_words, range(len(network.layers))
    empty = _Chip(network, storages, tilers, size)
    for step, layer in enumerate(network.layers):
        if empty.tiling(step) is None:
            raise CompileError(
                f"not one pixel of layer {layer.name!r} fits an activation buffer of "
                f"{board.accelerator.activation_bytes} bytes"
            )
    free = [s for s in dict.fromkeys(storages.values()) if s.space is Space.SCRATCH]
    chips = []
    for order in (
        free,
        sorted(free, key=lambda s: -s.words * len(s.steps)),
        sorted(free, key=lambda s: (-len(s.steps) / len(s.life), -s.words)),
        sorted(free, key=lambda s: s.words),
    ):
        chips.append(_Chip(network, storages, tilers, size))
        for storage in order:
            chips[-1].offer(storage)
    return min(chips, key=lambda chip: chip.cycles(steps))


def place(network: Network, board: Board) -> Plan:
    """Tensors in DRAM share the scratch region as their lives allow."""
    storages, accelerator = _storages(network), board.accelerator
    chip, steps = _choose(network, storages, board), range(len(network.layers))
    places = {storage: Place(Space.CHIP, span.start) for storage, span in chip.spans.items()}
    sizes = {
        Space.CHIP: accelerator.activation_words,
        Space.TABLE: TABLE_BYTES // accelerator.word_bytes,
    }
    alignment = _DRAM_ALIGNMENT_BYTES // accelerator.word_bytes
    for space in (Space.SCRATCH, Space.INPUT, Space.OUTPUT):
        members = [s for s in dict.fromkeys(storages.values()) if s.space is space]
        members = [storage for storage in members if storage not in places]
        # One step longer, so that a layer's first stores need not wait for the last one's loads.
        lives = [(s.life.start, s.life.stop) if space is Space.SCRATCH else (0, 0) for s in members]
        blocks = [Block(s.words, *life) for s, life in zip(members, lives, strict=True)]
        starts, sizes[space] = pack(blocks, alignment)
        places |= {s: Place(space, start) for s, start in zip(members, starts, strict=True)}

    homes = {root: places[storage] for root, storage in storages.items()}
    return Plan(homes, [chip.layer_plan(step) for step in steps], sizes)
