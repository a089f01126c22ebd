"""What a piece of work costs at some size and at ten times that: CPU time and peak memory."""

from __future__ import annotations

import ctypes
import gc
import json
import pickle
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

FACTOR = 10


class Case(NamedTuple):
    """A row of the scaling table.

    `prepare(size, folder)` makes the inputs, in a temporary folder if they are files, and returns
    the work. Only the work is measured, so `prepare` also imports what the work would.
    """

    title: str
    unit: str
    size: int
    prepare: Callable[[int, Path], Callable[[], object]]
    """An imported module's function, or a `partial` of one: it is sent to another process."""


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _cost(case: Case, size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        work = case.prepare(size, Path(folder))
        # Memory that the preparation freed goes back to the system, or the work would get it free.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        idle_bytes, start = _resident_bytes("VmRSS"), _cpu_seconds()
        work()
        return {"seconds": _cpu_seconds() - start, "bytes": _resident_bytes("VmHWM") - idle_bytes}


def cost(case: Case, size: int) -> dict[str, float]:
    """CPU `seconds`, and peak `bytes` above the prepared process, in a process of its own."""
    done = subprocess.run(
        [sys.executable, __file__],
        input=pickle.dumps((case, size)),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def measure(case: Case) -> dict[str, Any]:
    """The costs at the case's size and at `FACTOR` times that."""
    return {"small": cost(case, case.size), "large": cost(case, FACTOR * case.size)}


if __name__ == "__main__":
    print(f"\n{json.dumps(_cost(*pickle.load(sys.stdin.buffer)))}")
