"""Finds the build of the kernels that suits this processor."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from convloom.backends.cpu.abi import Traits
from convloom.backends.cpu.targets import SOURCES, flags_of, sources_digest, targets_of
from convloom.c_libraries import Build
from convloom.errors import MissingToolError, UsageError

_VARIABLE = "CONVLOOM_CPU"


class Library:
    """The kernels as built for one instruction set. Calls into them release the GIL."""

    def __init__(self, target: str, path: Path) -> None:
        self.target = target
        self._code = ctypes.CDLL(str(path))
        self.traits: Any = Traits.in_dll(self._code, "convloom_traits")
        pointer = ctypes.c_void_p
        self._code.convloom_lead.argtypes = pointer, pointer, pointer
        self._code.convloom_follow.argtypes = pointer, pointer, ctypes.c_int, pointer
        self._code.convloom_lead.restype = self._code.convloom_follow.restype = None

    def plan(self, planner: Any, step: Any) -> bool:
        """`convloom_plan` of step.h."""
        return bool(self._code.convloom_plan(ctypes.byref(planner), ctypes.byref(step)))

    def supports(self, target: str) -> bool:
        """Whether this processor can run another build."""
        return bool(self._code.convloom_supports(target.encode()))

    def lead(self, team: Any, job: Any, scratch_address: int) -> None:
        """Run a job, with whichever threads follow the team."""
        self._code.convloom_lead(ctypes.addressof(team), ctypes.addressof(job), scratch_address)

    def follow(self, team: Any, flags: Any, thread: int, scratch_address: int) -> None:
        """Help with the team's jobs, until there has been none for a moment, and clear a flag."""
        self._code.convloom_follow(ctypes.addressof(team), flags, thread, scratch_address)


def _build(target: str) -> Build:
    sources = SOURCES / "run.c", SOURCES / "plan.c"
    return Build(SOURCES.parent, target, sources, flags_of(target), sources_digest())


def compiled(target: str, compiler: Sequence[str]) -> Path:
    """The kernels as a shared library in the cache, built by this compiler and its options."""
    return _build(target).compiled(compiler)


@cache
def _load(target: str) -> Library:
    try:
        return Library(target, _build(target).find("the cpu back end's kernels"))
    except MissingToolError as error:
        raise MissingToolError(
            "the cpu back end's kernels are missing, since convloom was installed without a C "
            "compiler. Install gcc (sudo apt install gcc), or give --backend reference. "
            f"They cannot be built now: {error}"
        ) from error


def available_targets() -> list[str]:
    """The builds that this processor can run, the fastest first."""
    return [each for each in targets_of(platform.machine()) if _load("portable").supports(each)]


def find_library() -> Library:
    """The fastest build, or the one that CONVLOOM_CPU names."""
    targets = available_targets()
    target = os.environ.get(_VARIABLE) or targets[0]
    if target not in targets:
        raise UsageError(f"{_VARIABLE} is {target!r}, but this processor runs {', '.join(targets)}")
    return _load(target)
