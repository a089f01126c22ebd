"""A segment's instructions in program order, with the memory that each touches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convloom.compiler.spaces import Access, Box, Space, View, copies
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import CHIP_BITS, Fetch, Instruction, Load, Region, Store, Unit
from convloom.contract.layout import Bytes

_LONGEST_FETCH_WORDS = (1 << CHIP_BITS) - 1


class Step(NamedTuple):
    """An instruction that does not yet wait for anything."""

    unit: Unit
    instruction: Instruction
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()


@dataclass(eq=False)
class _Pool:
    """Constants, each stored once, in the order of their first use."""

    word_bytes: int
    words: int = 0

    def __post_init__(self) -> None:
        self.offsets: dict[bytes, int] = {}

    def add(self, values: Bytes) -> int:
        content = values.tobytes()
        if content not in self.offsets:
            self.offsets[content] = self.words
            self.words += len(content) // self.word_bytes
        return self.offsets[content]


class Work:
    """Collects steps and constants. Run one by one in this order, the steps are correct."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.steps: list[Step] = []
        self.layer_ends: list[int] = []
        self.last_used = np.zeros(accelerator.activation_words, np.int32)
        """For each word on chip, how many steps there were once it was last touched."""
        self._word_bytes = accelerator.word_bytes
        self._pool = _Pool(accelerator.word_bytes)
        self._open_fetches: dict[Unit, int] = {}
        self._table: int | None = None

    @property
    def constants(self) -> bytes:
        """The start of the program region."""
        return b"".join(self._pool.offsets)

    def constant(self, values: Bytes) -> int:
        """The word of the program region at which these bytes lie."""
        return self._pool.add(values)

    def add(self, step: Step) -> None:
        """Append a step."""
        self.steps.append(step)
        for access in (*step.reads, *step.writes):
            if access.space is Space.CHIP:
                access.of(self.last_used)[...] = len(self.steps)

    def fetch(self, unit: Unit, word: int, words: int) -> None:
        """Queue constants, by lengthening the unit's last fetch if they follow on from it."""
        if unit in self._open_fetches:
            at = self._open_fetches[unit]
            last = self.steps[at].instruction
            assert isinstance(last, Fetch)
            if last.dram + last.words == word and last.words + words <= _LONGEST_FETCH_WORDS:
                self.steps[at] = Step(unit, replace(last, words=last.words + words))
                return
        for start in range(0, words, _LONGEST_FETCH_WORDS):
            self._open_fetches[unit] = len(self.steps)
            length = min(words - start, _LONGEST_FETCH_WORDS)
            self.add(Step(unit, Fetch(dram=word + start, words=length)))

    def transfer(self, unit: Unit, dram: View, chip: View, box: Box) -> None:
        """Load or store a box."""
        kind = Load if unit is Unit.LOAD else Store
        for there, here in copies(dram, chip, box):
            words, runs = there.words, there.runs
            if there.step == here.step == words:
                words, runs = words * runs, 1
            instruction = kind(
                region=int(dram.space),
                dram=there.start,
                dram_step=there.step if runs > 1 else 0,
                chip=here.start,
                chip_step=here.step if runs > 1 else 0,
                words=words,
                runs=runs,
            )
            source, target = (there, here) if unit is Unit.LOAD else (here, there)
            self.add(Step(unit, instruction, (source,), (target,)))

    def use_table(self, table: Bytes) -> Access:
        """Load the activation table unless it is the one in place."""
        word, access = self.constant(table), Access(Space.TABLE, 0, table.size // self._word_bytes)
        if word != self._table:
            self._table = word
            load = Load(region=Region.PROGRAM, dram=word, words=access.words, table=1)
            self.add(Step(Unit.LOAD, load, writes=(access,)))
        return access

    def end_layer(self) -> None:
        """Have the layer's last output instruction log the counters."""
        at = next(
            at for at in reversed(range(len(self.steps))) if self.steps[at].unit is Unit.OUTPUT
        )
        marked = replace(self.steps[at].instruction, **{"mark": 1})
        self.steps[at] = self.steps[at]._replace(instruction=marked)
        self.layer_ends.append(len(self.steps))
        self._open_fetches.clear()
