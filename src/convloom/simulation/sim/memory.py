"""Memories that record each word's last accesses, and so detect a missing token."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convloom.contract.isa import ORDERED_WRITERS, Unit
from convloom.contract.layout import Bytes
from convloom.errors import DeviceError

Words = NDArray[np.int64]


class Accessor(NamedTuple):
    """The instruction that makes an access: the `ordinal`-th of its unit.

    `known` is its vector clock: how many instructions of each unit are sure to have finished.
    """

    unit: Unit
    ordinal: int
    known: tuple[int, ...]


class CheckedMemory:
    """A memory in which two accesses of a word must be ordered by tokens, unless both read.

    That is checked against what the tokens guarantee, so the order in which the simulator happens
    to run the units cannot hide a hazard.
    """

    def __init__(self, name: str, content: Bytes, word_bytes: int, *, writable: bool) -> None:
        self.name = name
        self.words = content[: content.size - content.size % word_bytes].reshape(-1, word_bytes)
        self.writable = writable
        self._reads: dict[Unit, NDArray[np.int32]] = {}
        self._writes: dict[Unit, NDArray[np.int32]] = {}
        self._defined = np.zeros(len(self.words) if writable else 0, bool)

    def check_read(self, accessor: Accessor, words: Words) -> tuple[int, ...]:
        """Check a read. The result changes whenever any of these words is written."""
        if not words.size:
            return ()
        self._check_bounds(words)
        if not self.writable:
            return ()
        version = self._check_order(accessor, words, self._writes, "reads", "writes")
        if not (defined := self._defined[words]).all():
            raise DeviceError(f"it reads word {words[~defined][0]} of {self.name}, never written")
        return version

    def note_read(self, accessor: Accessor, words: Words) -> tuple[int, ...]:
        """As `check_read`, and record the read."""
        if version := self.check_read(accessor, words):
            self._mark(self._reads, accessor, words)
        return version

    def read(self, accessor: Accessor, words: Words) -> Bytes:
        """The words' bytes, with one more axis than `words`."""
        self.note_read(accessor, words)
        content: Bytes = self.words.take(words.astype(np.intp, copy=False), axis=0)
        return content

    def write(self, accessor: Accessor, words: Words, content: Bytes) -> None:
        """Check, record and carry out a write."""
        self._check_bounds(words)
        for marks, verb in ((self._writes, "writes"), (self._reads, "reads")):
            if accessor.unit in ORDERED_WRITERS:
                marks = {
                    unit: counts for unit, counts in marks.items() if unit is not accessor.unit
                }
            self._check_order(accessor, words, marks, "writes", verb)
        self.words[words] = content
        self._defined[words] = True
        self._mark(self._writes, accessor, words)

    def _check_bounds(self, words: Words) -> None:
        if words.min() < 0 or words.max() >= len(self.words):
            raise DeviceError(f"it reaches past the {len(self.words)} words of {self.name}")

    def _mark(self, marks: dict[Unit, NDArray[np.int32]], accessor: Accessor, words: Words) -> None:
        if accessor.unit not in marks:
            marks[accessor.unit] = np.zeros(len(self.words), np.int32)
        marks[accessor.unit][words] = accessor.ordinal

    def _check_order(
        self,
        accessor: Accessor,
        words: Words,
        marks: dict[Unit, NDArray[np.int32]],
        does: str,
        did: str,
    ) -> tuple[int, ...]:
        latest = []
        for unit, counts in marks.items():
            touched = counts[words]
            latest.append(int(touched.max()))
            if latest[-1] > accessor.known[unit]:
                raise DeviceError(
                    f"hazard: it {does} word {words.flat[touched.argmax()]} of {self.name}, which "
                    f"{unit.name.lower()} instruction {latest[-1] - 1} {did}, with no token between"
                )
        return tuple(latest)
