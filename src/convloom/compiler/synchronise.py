"""Gives each instruction the tokens that keep it behind those it conflicts with, and no more."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from convloom.compiler.spaces import Access, Space
from convloom.compiler.work import Step
from convloom.contract.isa import ORDERED_WRITERS, TOKEN_UNITS, Instruction, Unit


class _History:
    """For each word of each memory, the last instruction of each unit that touched it."""

    def __init__(self, space_words: Mapping[Space, int]) -> None:
        self._sizes = space_words
        self._marks: dict[Space, dict[Unit, NDArray[np.int32]]] = {s: {} for s in space_words}

    def latest(self, accesses: Iterable[Access]) -> list[tuple[Unit, int]]:
        return [
            (unit, int(access.of(marks).max()))
            for access in accesses
            for unit, marks in self._marks[access.space].items()
        ]

    def record(self, accesses: Iterable[Access], unit: Unit, count: int) -> None:
        for access in accesses:
            marks = self._marks[access.space]
            if unit not in marks:
                marks[unit] = np.zeros(self._sizes[access.space], np.int32)
            access.of(marks[unit])[...] = count


def synchronise(steps: Iterable[Step], space_words: Mapping[Space, int]) -> list[Instruction]:
    """The steps' instructions with their waits. All waits point back, so none can deadlock."""
    reads, writes = _History(space_words), _History(space_words)
    counts = dict.fromkeys(Unit, 0)
    waited = {unit: dict.fromkeys(TOKEN_UNITS, 0) for unit in Unit}
    instructions = []
    for unit, instruction, read, written in steps:
        overwritten = writes.latest(written) + reads.latest(written)
        if unit in ORDERED_WRITERS:
            overwritten = [conflict for conflict in overwritten if conflict[0] is not unit]
        waits = {}
        for other, count in writes.latest(read) + overwritten:
            if count > waited[unit][other]:
                waits[f"after_{other.name.lower()}"] = waited[unit][other] = count
        instructions.append(
            type(instruction)(**vars(instruction) | waits) if waits else instruction
        )
        counts[unit] += 1
        if unit in TOKEN_UNITS:  # What a queue reads is read again by the step that takes it.
            reads.record(read, unit, counts[unit])
        writes.record(written, unit, counts[unit])
    return instructions
