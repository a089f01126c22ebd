"""Writes the records of a `.network` file, as runtime/reader.h reads them."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convloom.native.codes import CODES, MAGIC, UnsupportedError
from convloom.native.formulas import Assembled, assemble
from convloom.native.steps import Step
from convloom.native.views import View, best_splits

_ALIGNMENT_BYTES = 64
_LARGEST_BYTES = (1 << 31) - 2


class Writer:
    """Words, and the arrays that they point to. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._pointers: list[int] = []
        self._arrays: dict[bytes, int] = {}
        self._array_bytes = 0

    def words(self, *values: int | str) -> None:
        """Numbers, or the names of codes."""
        self._words += (CODES[each] if isinstance(each, str) else int(each) for each in values)

    def size(self, size_bytes: int) -> None:
        """The size of a space."""
        if size_bytes > _LARGEST_BYTES:
            raise UnsupportedError("a network that takes more than 2 GB")
        self.words(size_bytes)

    def real(self, value: float) -> None:
        """A double."""
        self.words(*struct.unpack("<2I", struct.pack("<d", value)))

    def array(self, values: Any, dtype: DTypeLike) -> None:
        """An array's place and size."""
        content = np.asarray(values, dtype).tobytes()
        self._pointer(content, 0)
        self.words(len(content))

    def text(self, text: str) -> None:
        """UTF-8, with a NUL at its end."""
        if "\0" in text:
            raise UnsupportedError(f"names with a NUL in them, such as {text!r}")
        self.array(np.frombuffer(text.encode(errors="replace") + b"\0", np.uint8), np.uint8)

    def place(self, view: View) -> None:
        """Where a dense tensor starts."""
        self.words(view.buffer.space, view.buffer.offset_bytes + view.start_bytes)

    def view(self, view: View, splits: tuple[int, int]) -> None:
        """A view, with its axes cut in three."""
        self.words(view.buffer.space, view.kind)
        if view.buffer.constant is None:
            self.words(view.buffer.offset_bytes + view.start_bytes)
        else:
            self._pointer(view.buffer.constant.tobytes(), view.start_bytes)
        self.words(view.low_bytes)
        for table in view.tables(*splits):
            self.array(table, np.uint32)

    def formula(self, formula: Assembled, views: Sequence[View], splits: tuple[int, int]) -> None:
        """A formula, with its views as they are to be read."""
        self.words(len(views))
        for view in views:
            self.view(view, splits)
        self.array(formula.constants, np.float64)
        self.array(formula.instructions, np.uint32)
        self.words(formula.registers)

    def step(self, step: Step) -> None:
        """A step, with its views cut as its kernel needs them."""
        self.words(step.kernel, step.entry, step.index)
        if step.kernel == "OUTSIDE":
            return
        (result,) = step.results
        if step.kernel in ("COPY", "MAP"):
            formula = assemble([[step.formula]])
            views = [
                v.broadcast(result.shape).transposed(result.order) for v in (result, *formula.views)
            ]
            splits = best_splits(views)
            self.view(views[0], splits)
            if step.kernel == "MAP":
                self.formula(formula, views[1:], splits)
            else:
                self.view(views[1], splits)
            return
        views, splits = [result, *step.operands], (1, 2)
        if step.kernel not in ("PRODUCT", "SUPPRESS"):
            splits = best_splits(views, columns=len(result.shape) - 1)
        for view in views:
            self.view(view, splits)
        if step.kernel == "SUPPRESS":
            self.array(step.settings, np.float64)

    def finish(self) -> bytes:
        """The whole file."""
        header_bytes = CODES["HEADER_BYTES"]
        records_end = header_bytes + 4 * len(self._words)
        start = records_end + -records_end % _ALIGNMENT_BYTES
        size = start + self._array_bytes + CODES["SPARE_BYTES"]
        if size > _LARGEST_BYTES:
            raise UnsupportedError("a network that takes more than 2 GB")
        words = np.array(self._words, "<u4")
        words[self._pointers] += start
        content = bytearray(size)
        content[header_bytes:records_end] = words.tobytes()
        for array, offset in self._arrays.items():
            content[start + offset : start + offset + len(array)] = array
        struct.pack_into("<2I", content, header_bytes - 8, size, len(words))
        checksum = zlib.crc32(memoryview(content)[header_bytes - 8 :])
        struct.pack_into("<16s2I", content, 0, MAGIC.encode(), CODES["VERSION"], checksum)
        return bytes(content)

    def _pointer(self, content: bytes, offset_bytes: int) -> None:
        if content not in self._arrays:
            self._arrays[content] = self._array_bytes
            self._array_bytes += len(content) + -len(content) % 8
        self._pointers.append(len(self._words))
        self._words.append(self._arrays[content] + offset_bytes)
