"""A segment's instructions in program order, with the memory that each touches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from convloom.compiler.spaces import Access, Box, Space, View, copies
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import (
    CHIP_BITS,
    TABLES,
    Fetch,
    Instruction,
    Load,
    Output,
    Region,
    Store,
    Unit,
)
from convloom.contract.packing import BLOCK_WORDS, pack_weights

_LONGEST_FETCH_WORDS = (1 << CHIP_BITS) - 1


class Step(NamedTuple):
    """An instruction that does not yet wait for anything."""

    unit: Unit
    instruction: Instruction
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()


class _Pool:
    """Constants, each stored once, in the order of their first use."""

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes, self.words = word_bytes, 0
        self.offsets: dict[bytes, int] = {}

    @property
    def content(self) -> bytes:
        return b"".join(self.offsets)

    def add(self, content: bytes) -> int:
        if content not in self.offsets:
            self.offsets[content] = self.words
            self.words += len(content) // self.word_bytes
        return self.offsets[content]


class Work:
    """Collects steps and constants. Run one by one in this order, the steps are correct."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.steps: list[Step] = []
        self.stage_ends: list[int] = []
        self.last_used = np.zeros(accelerator.activation_words, np.int32)
        """For each word on chip, how many steps there were once it was last touched."""
        self._word_bytes = accelerator.word_bytes
        self._pool = self._weights = _Pool(accelerator.word_bytes)
        self._open_fetches: dict[Unit, int] = {}
        self._tables: dict[int, int] = {}
        """The place on chip of each table that is there, by its word. The last was used last."""

    @property
    def constants(self) -> bytes:
        """The start of the program region."""
        return self._pool.content

    def weights(self, values: bytes) -> int:
        """The word from which `fetch` gives these weights."""
        return self._weights.add(values)

    def fetch_records(self, records: bytes) -> None:
        """Queue one block's coefficients."""
        self.fetch(Unit.COEFFICIENTS, self._pool.add(records), len(records) // self._word_bytes)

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

    def fetch_map(self, words: Access) -> None:
        """Queue some words of a map in DRAM as weights."""
        self._open_fetches.pop(Unit.WEIGHTS, None)
        fetch = Fetch(region=int(words.space), dram=words.start, words=words.words)
        self.add(Step(Unit.WEIGHTS, fetch, (words,)))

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

    def use_table(self, table: bytes) -> Access:
        """Load an activation table unless it is on chip, over the one that has been idle longer."""
        word, words = self._pool.add(table), len(table) // self._word_bytes
        if word in self._tables:
            place = self._tables.pop(word)
        else:
            place = len(self._tables) * words
            if len(self._tables) == TABLES:
                place = self._tables.pop(next(iter(self._tables)))
            load = Load(region=Region.PROGRAM, dram=word, chip=place, words=words, table=1)
            self.add(Step(Unit.LOAD, load, writes=(Access(Space.TABLE, place, words),)))
        self._tables[word] = place
        return Access(Space.TABLE, place, words)

    @contextmanager
    def stage(self, *, packed: bool) -> Iterator[None]:
        """Brackets a stage's steps. Its last output instruction is made to log the counters."""
        start = len(self.steps)
        # Weights that will be packed reach the program only in that form.
        self._weights = _Pool(self._word_bytes) if packed else self._pool
        self._open_fetches.clear()
        yield
        steps = self.steps[start:]
        at = max(at for at, step in enumerate(steps) if step.unit is Unit.OUTPUT)
        last = steps[at].instruction
        assert isinstance(last, Output)
        steps[at] = steps[at]._replace(instruction=replace(last, mark=1))
        self.steps[start:] = self._packed(steps) if packed else steps
        self.stage_ends.append(len(self.steps))

    def _packed(self, steps: list[Step]) -> Iterator[Step]:
        plain = np.frombuffer(self._weights.content, np.uint8).reshape(-1, self._word_bytes)

        @cache
        def fetches(fetch: Fetch) -> list[Fetch]:
            words, blocks = plain[fetch.dram :][: fetch.words], fetch.words // BLOCK_WORDS
            runs = [(words, 0)]
            if (
                blocks
                and len(packed := pack_weights(words[: blocks * BLOCK_WORDS]))
                < blocks * BLOCK_WORDS
            ):
                runs = [(packed, blocks), (words[blocks * BLOCK_WORDS :], 0)]
            return [
                Fetch(dram=self._pool.add(run.tobytes()), words=len(run), packed_blocks=n)
                for run, n in runs
                if len(run)
            ]

        for step in steps:
            if step.unit is Unit.WEIGHTS and not step.reads:
                yield from (Step(step.unit, fetch) for fetch in fetches(step.instruction))
            else:
                yield step
