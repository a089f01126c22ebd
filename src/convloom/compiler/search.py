"""Resolves close calls by the timing model, which sees what a stage's own estimate cannot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from convloom.compiler.loop_nests import Layer
from convloom.compiler.place import Plan
from convloom.compiler.schedule import schedule
from convloom.compiler.synchronise import synchronise
from convloom.compiler.work import Work
from convloom.contract.capabilities import Capability, capabilities_of
from convloom.contract.hardware import Board
from convloom.contract.isa import Instruction, Unit
from convloom.contract.timing.timeline import Timeline

_WORTH_ANOTHER_TRY = 1.03
"""A stage within this factor of its array's own work is left as it is."""
_WORTH_A_CHANGE = 0.998
_MUCH_READING = 0.4
"""Weights are packed only where reading takes this share of the memory's time."""
_LEAST_ZEROS = 0.25
"""Below this share of zero bytes, masks and filler eat what packing saves."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A plan with its scheduled and synchronised instructions."""

    plan: Plan
    work: Work
    instructions: list[Instruction]


def generate(plan: Plan, board: Board) -> Candidate:
    """The instructions of a plan, with their tokens."""
    work = schedule(plan, board.accelerator)
    return Candidate(plan, work, synchronise(work.steps, plan.space_words))


class _Timed:
    def __init__(self, plan: Plan, board: Board) -> None:
        self.candidate = candidate = generate(plan, board)
        streams: list[list[Instruction]] = [[] for _ in Unit]
        for step, instruction in zip(candidate.work.steps, candidate.instructions, strict=True):
            streams[step.unit].append(instruction)
        timeline = Timeline(streams, board)
        marks = [dict.fromkeys(timeline.counters, 0), *timeline.log[:-1], timeline.counters]
        self.plan, self.total = plan, timeline.counters["cycles"]
        self.cycles, self.busy, self.read_words = (
            [after[name] - before[name] for before, after in pairwise(marks)]
            for name in ("cycles", "busy", "read_words")
        )


def _is_sparse(layers: Sequence[Layer]) -> bool:
    nests = (nest for layer in layers if not layer.weights for nest in layer.nests)
    weights = [term.weights for nest in nests for term in nest.terms]
    present = int(sum(map(np.count_nonzero, weights)))
    return present < (1 - _LEAST_ZEROS) * sum(each.size for each in weights)


def _merge(board: Board, base: _Timed, plans: Sequence[Plan]) -> _Timed:
    """Each stage as in the plan where it ran fastest, unless that makes the whole slower."""
    tried = [_Timed(plan, board) for plan in plans if plan.stages != base.plan.stages]
    stages = list(base.plan.stages)
    for step in range(len(stages)) if tried else ():
        best = min(tried, key=lambda timed: timed.cycles[step])
        if best.cycles[step] < _WORTH_A_CHANGE * base.cycles[step]:
            stages[step] = best.plan.stages[step]
    if stages == base.plan.stages:
        return base
    merged = next((timed for timed in tried if timed.plan.stages == stages), None)
    merged = merged or _Timed(replace(base.plan, stages=stages), board)
    return min(base, merged, key=lambda timed: timed.total)


def search(plan: Plan, board: Board) -> Candidate:
    """The plan with its slow stages' runner-up cuts tried, and then packed weights."""
    best = _Timed(plan, board)

    def slow(step: int) -> bool:
        return best.cycles[step] > _WORTH_ANOTHER_TRY * best.busy[step]

    def reads_much(step: int) -> bool:
        read_bytes = best.read_words[step] * board.accelerator.word_bytes
        return read_bytes > _MUCH_READING * best.cycles[step] * board.memory.bytes_per_cycle

    variants = [
        [
            replace(own, cut=own.runners_up[rank])
            if slow(step) and rank < len(own.runners_up)
            else own
            for step, own in enumerate(plan.stages)
        ]
        for rank in range(max(len(own.runners_up) for own in plan.stages))
    ]
    best = _merge(board, best, [replace(plan, stages=stages) for stages in variants])
    if Capability.PACKED_WEIGHTS in capabilities_of(board.accelerator):
        packed = [
            replace(own, packed=True) if reads_much(step) and _is_sparse(own.stage.layers) else own
            for step, own in enumerate(best.plan.stages)
        ]
        best = _merge(board, best, [replace(plan, stages=packed)])
    return best.candidate
