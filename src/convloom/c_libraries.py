"""Finds a C library that was built at installation, or else compiles it into the cache."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from convloom.errors import Error, FileError, MissingToolError


@dataclass(frozen=True)
class Build:
    """One build of some sources. setup.py installs it in `folder` as `_NAME`."""

    folder: Path
    name: str
    sources: Sequence[Path]
    flags: Sequence[str]
    digest: int
    """Of the sources. Each build holds it as `convloom_sources_digest`."""

    def compiled(self, compiler: Sequence[str]) -> Path:
        """A shared library in the cache, built by this compiler and its options."""
        from convloom.toolcache import cached, digest, run_tool

        command = [*compiler, *self.flags, "-shared", "-fPIC"]

        def build() -> bytes:
            with tempfile.TemporaryDirectory(prefix="convloom-") as folder:
                path = Path(folder) / "library.so"
                whole: list[str | Path] = [*command, *self.sources, "-o", path, "-lm"]
                run_tool("the C compiler", whole, Path(folder))
                return path.read_bytes()

        return cached(
            self.folder.name, f"{self.name}-{digest(command, platform.machine())}.so", build
        )

    def find(self, title: str) -> Path:
        """The installed library. If that is missing or stale, as in a checkout, it is compiled.

        Raises `MissingToolError` if it cannot be.
        """
        for path in (self.folder / f"_{self.name}{suffix}" for suffix in EXTENSION_SUFFIXES):
            with suppress(OSError):  # It is missing or damaged, or was built for another machine.
                if _digest_of(path) == self.digest:
                    return path
        try:
            path = self.compiled(_compiler())
        except FileError:
            raise
        except Error as error:
            raise MissingToolError(str(error)) from error
        try:
            _digest_of(path)
        except OSError as error:
            raise FileError(
                f"cannot load {title} ({error}). Delete {path}, and see that CC builds for this "
                "machine and that CONVLOOM_CACHE is on a disk that may hold programs"
            ) from error
        return path


def _digest_of(path: Path) -> int:
    return ctypes.c_int64.in_dll(ctypes.CDLL(str(path)), "convloom_sources_digest").value


def _compiler() -> list[str]:
    try:
        words = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
        name, *options = words or ["cc" if os.name == "posix" else "gcc"]
    except ValueError as error:
        raise Error(f"CC is no command line ({error})") from error
    if (found := shutil.which(name)) is None:
        raise Error(f"there is no {name} on PATH")
    return [str(Path(found).absolute()), *options]
