"""A model's files, kept so that a net can be planned again whatever becomes of them."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from convloom.errors import UsageError
from convloom.files import read_bytes, user_path, write_bytes


def is_path(given: Any) -> bool:
    """Whether an argument names a file. Bytes are a file's content."""
    return isinstance(given, str | os.PathLike)


def is_given(given: Any) -> bool:
    """OpenCV leaves an argument out with an empty name or an empty buffer."""
    return given is not None and not (hasattr(given, "__len__") and len(given) == 0)


class HeldFile:
    """The content of a file or of a buffer, which an importer reads by `path`."""

    def __init__(self, given: Any, suffix: str) -> None:
        self._suffix = suffix
        self._path: Path | None = None
        if is_path(given):
            self.name, self.content = os.fspath(given), read_bytes(given)
            self._path = user_path(given).absolute()
        else:
            try:
                self.name, self.content = f"the {suffix} buffer", bytes(memoryview(given))
            except TypeError as error:
                raise UsageError(
                    f"a model's file is a path, bytes or an array of uint8, not {given!r:.60}"
                ) from error
        self._stamp = self._current_stamp()

    def path(self) -> Path:
        """The file itself while it is unchanged, and otherwise a temporary copy."""
        if self._path is None or self._stamp != self._current_stamp():
            folder = tempfile.mkdtemp(prefix="convloom-")
            weakref.finalize(self, _remove, folder, os.getpid())
            self._path = Path(folder, f"buffer{self._suffix}")
            write_bytes(self._path, self.content)
            self._stamp = self._current_stamp()
        return self._path

    def _current_stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return None
        return status and (status.st_size, status.st_mtime_ns)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker leaves its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
