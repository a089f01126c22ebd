"""Decides which tensors stay on chip, and gives every tensor its address."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from convloom.compiler.effort import Effort
from convloom.compiler.fuse import Stage, fuse
from convloom.compiler.loop_nests import Network, Tensor
from convloom.compiler.spaces import Place, Space
from convloom.compiler.strips import Strips
from convloom.compiler.tile import Tiler, Tiling
from convloom.contract.hardware import Board
from convloom.contract.isa import TABLES
from convloom.contract.layout import TABLE_BYTES
from convloom.errors import CompileError
from convloom.passes.intervals import Block, pack

_DRAM_ALIGNMENT_BYTES = 256
_MOST_STEPS_A_USE = 32
"""A tensor that waits more stages than this for each use stays in DRAM. Weighing one takes as
long as its life, so this keeps the work in proportion to the layers."""


@dataclass(eq=False)
class _Storage:
    """Memory for a tensor, and for those that overwrite it in place."""

    roots: list[Tensor]
    steps: list[int] = field(default_factory=list)
    space: Space = Space.SCRATCH
    is_weights: bool = False
    """Whether the weight queue reads it, which it can only do in DRAM."""

    @cached_property
    def words(self) -> int:
        """On chip, with its padding."""
        return self.roots[0].chip_words

    @property
    def life(self) -> range:
        return range(self.steps[0], self.steps[-1] + 1)


@dataclass(frozen=True, eq=False)
class StagePlan:
    """How one stage runs."""

    stage: Stage
    cut: Tiling | Strips
    runners_up: tuple[Tiling | Strips, ...]
    room: range
    """The words on chip that its slots or buffers may use."""
    instructions: int
    """About how many its busiest unit runs."""
    packed: bool = False
    """Whether its weights are compressed."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Where tensors lie and how stages are cut."""

    homes: dict[Tensor, Place]
    """By root tensor. Those that live only in strips have none."""
    stages: list[StagePlan]
    space_words: dict[Space, int]
    copies: dict[Tensor, Place] | None = None
    """For a trace: where the host finds those root tensors whose home it cannot read."""

    def traced(self) -> Plan:
        """The same plan, with every result also stored in the output region."""
        copies, sizes = {}, dict(self.space_words)
        layers = (layer for own in self.stages for layer in own.stage.layers)
        for root in dict.fromkeys(layer.result.root for layer in layers):
            if root not in self.homes or self.homes[root].space is not Space.OUTPUT:
                copies[root] = Place(Space.OUTPUT, sizes[Space.OUTPUT])
                sizes[Space.OUTPUT] += root.layout.size_bytes // root.layout.word_bytes
        return replace(self, space_words=sizes, copies=copies)


def _storages(network: Network, stages: Sequence[Stage]) -> dict[Tensor, _Storage]:
    """By root tensor. A result takes over its residual's storage if nothing reads that again."""
    storages: dict[Tensor, _Storage] = {}
    for step, stage in enumerate(stages):
        for tensor in filter(None, stage.tensors):
            storages.setdefault(tensor.root, _Storage([tensor.root])).steps.append(step)
        for weights in filter(None, (layer.weights for layer in stage.layers)):
            storages[weights].steps.append(step)
            storages[weights].is_weights = True
    for space, tensors in ((Space.INPUT, network.inputs), (Space.OUTPUT, network.outputs)):
        for tensor in tensors:
            storages[tensor.root].space = space
    for step, stage in enumerate(stages):
        # A strip reads rows again that the one before it would have overwritten.
        layer, *chained = stage.layers
        residual, result = layer.residual, layer.result
        if chained or not residual or residual.within or result.within:
            continue
        old, new = storages[residual], storages[result]
        dies = old.steps[-1] == step and old is not storages[layer.source.root]
        if dies and result.lies_like(residual) and old.space is new.space is Space.SCRATCH:
            old.roots.append(result)
            old.steps += new.steps
            storages[result] = old
    return storages


def _gaps(taken: Iterable[range], size: int) -> tuple[range, ...]:
    """What the spans leave of `range(size)`."""
    gaps, start = [], 0
    for span in sorted(taken, key=lambda span: span.start):
        gaps.append(range(start, span.start))
        start = max(start, span.stop)
    return tuple(filter(None, [*gaps, range(start, size)]))


def _without(gaps: tuple[range, ...], span: range) -> tuple[range, ...]:
    """The gaps, with a span that lies in one of them taken out."""
    at = next(at for at, gap in enumerate(gaps) if span.start in gap)
    ends = range(gaps[at].start, span.start), range(span.stop, gaps[at].stop)
    return (*gaps[:at], *filter(None, ends), *gaps[at + 1 :])


class _Chip:
    """One choice of the storages that are on chip."""

    def __init__(
        self, stages: Sequence[Stage], storages: dict[Tensor, _Storage], size: int
    ) -> None:
        self.stages, self.storages, self._size = stages, storages, size
        self._used = [[t and storages[t.root] for t in stage.tensors] for stage in stages]
        self._free: list[tuple[range, ...]] = [(range(size),)] * len(stages)
        self.spans: dict[_Storage, range] = {}

    def room(self, step: int) -> range:
        return max(self._free[step], key=len, default=range(0))

    def _streamed(self, step: int) -> list[bool]:
        return [each is not None and each not in self.spans for each in self._used[step]]

    def cut(self, step: int) -> Tiling | Strips | None:
        return self.stages[step].best(self._streamed(step), len(self.room(step)))

    def stage_plan(self, step: int) -> StagePlan:
        stage: Any = self.stages[step]
        cut, room = self.cut(step), self.room(step)
        assert cut is not None
        runners_up = stage.runners_up(self._streamed(step), len(room))
        return StagePlan(stage, cut, runners_up, room, stage.instructions(cut))

    def cycles(self, steps: Iterable[int] | None = None) -> float:
        cuts = map(self.cut, range(len(self.stages)) if steps is None else steps)
        return sum(cut.cycles if cut else math.inf for cut in cuts)

    def offer(self, storage: _Storage) -> None:
        """Keep the storage on chip, at one end of a gap, if that saves cycles."""
        life = slice(storage.life.start, storage.life.stop)
        before, streaming = self._free[life], self.cycles(storage.life)
        distinct = set(before)

        def put(start: int) -> None:
            span = self.spans[storage] = range(start, start + storage.words)
            after = {gaps: _without(gaps, span) for gaps in distinct}
            self._free[life] = [after[gaps] for gaps in before]

        options = []
        taken = (span for gaps in distinct for span in _gaps(gaps, self._size))
        for gap in _gaps(taken, self._size):
            for start in (gap.start, gap.stop - storage.words) if len(gap) >= storage.words else ():
                put(start)
                room = sum(len(self.room(step)) for step in storage.life)
                options.append((self.cycles(storage.life), -room, start))
        if options and min(options)[0] < streaming:
            put(min(options)[2])
        else:
            self.spans.pop(storage, None)
            self._free[life] = before


def _choose(network: Network, stages: Sequence[Stage], size: int) -> _Chip:
    """The best of a few greedy orders."""
    storages = _storages(network, stages)
    free = [
        s
        for s in dict.fromkeys(storages.values())
        if s.space is Space.SCRATCH
        and not s.is_weights
        and len(s.life) <= _MOST_STEPS_A_USE * len(s.steps)
    ]
    chips = []
    for order in (
        free,
        sorted(free, key=lambda s: -s.words * len(s.steps)),
        sorted(free, key=lambda s: (-len(s.steps) / len(s.life), -s.words)),
        sorted(free, key=lambda s: s.words),
    ):
        chips.append(_Chip(stages, storages, size))
        for storage in order:
            chips[-1].offer(storage)
    return min(chips, key=_Chip.cycles)


def _arrange(network: Network, board: Board) -> _Chip:
    """Places the tensors for single layers, and then again for the chains that this suggests."""
    size = board.accelerator.activation_words
    tilers = [Tiler(layer, Effort(layer, board.accelerator), board) for layer in network.layers]
    for tiler in tilers:
        if tiler.best([tensor is not None for tensor in tiler.tensors], size) is None:
            raise CompileError(
                f"not one pixel of layer {tiler.layers[0].name!r} fits an activation buffer of "
                f"{board.accelerator.activation_bytes} bytes"
            )
    single = _choose(network, tilers, size)
    on_chip = {root for storage in single.spans for root in storage.roots}
    cycles = [single.cycles([step]) for step in range(len(tilers))]
    stages = fuse(network, tilers, cycles, on_chip, board)
    if len(stages) == len(tilers):
        return single
    return min(single, _choose(network, stages, size), key=_Chip.cycles)


def place(network: Network, board: Board) -> Plan:
    """Tensors in DRAM share the scratch region as their lives allow."""
    chip, accelerator = _arrange(network, board), board.accelerator
    places = {storage: Place(Space.CHIP, span.start) for storage, span in chip.spans.items()}
    sizes = {
        Space.CHIP: accelerator.activation_words,
        Space.TABLE: TABLES * TABLE_BYTES // accelerator.word_bytes,
    }
    alignment = _DRAM_ALIGNMENT_BYTES // accelerator.word_bytes
    for space in (Space.SCRATCH, Space.INPUT, Space.OUTPUT):
        members = [s for s in dict.fromkeys(chip.storages.values()) if s.space is space]
        members = [storage for storage in members if storage not in places]
        # One step longer, so that a stage's first stores need not wait for the last one's loads.
        lives = [(s.life.start, s.life.stop) if space is Space.SCRATCH else (0, 0) for s in members]
        blocks = [
            Block(s.roots[0].layout.size_bytes // accelerator.word_bytes, *life)
            for s, life in zip(members, lives, strict=True)
        ]
        starts, sizes[space] = pack(blocks, alignment)
        places |= {s: Place(space, start) for s, start in zip(members, starts, strict=True)}

    homes = {root: places[storage] for root, storage in chip.storages.items()}
    return Plan(homes, [chip.stage_plan(step) for step in range(len(chip.stages))], sizes)
