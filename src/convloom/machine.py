"""How many cores and how much memory this process may use."""

from __future__ import annotations

import math
import re
import sys
from contextlib import suppress
from pathlib import Path

import loky

from convloom.errors import Error

_CGROUP = Path("/sys/fs/cgroup")
_ALWAYS_FREE_BYTES = 64 << 20
"""A smaller need is not worth a look at the system."""
_ADDRESSABLE_BYTES = 3 << 30 if sys.maxsize < 1 << 32 else math.inf
"""Linux keeps a quarter of a 32-bit process's addresses for itself."""


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a quota."""
    return int(loky.cpu_count())


def _sizes_bytes(path: str) -> dict[str, int]:
    rows = re.findall(r"^(\w+):\s*(\d+) kB", Path(path).read_text(errors="replace"), re.MULTILINE)
    return {name: 1024 * int(size) for name, size in rows}


def free_bytes() -> float:
    """The memory that the machine, the container and `ulimit -v` leave to this process.

    psutil knows nothing of containers, and is compiled, so the base install cannot have it.
    """
    try:
        system, own = _sizes_bytes("/proc/meminfo"), _sizes_bytes("/proc/self/status")
        left: list[float] = [system["MemAvailable"] + system["SwapFree"]]
        held, mapped = own["VmRSS"], own["VmSize"]
    except (OSError, KeyError):
        return _ADDRESSABLE_BYTES
    import resource  # Only now is this known to be Linux.

    left.append(_ADDRESSABLE_BYTES - held)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            left.append(int((_CGROUP / name).read_text()) - held)
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        left.append(cap - mapped)
    return max(min(left), 0)


def fits_in_memory(size_bytes: float) -> bool:
    """Whether this process can allocate that much more."""
    return size_bytes <= _ALWAYS_FREE_BYTES or size_bytes <= free_bytes()


def require_memory(size_bytes: float, work: str) -> None:
    """Refuse work that would be killed for want of memory, before it starts.

    `work` is the subject of the message, such as "quantizing the network".
    """
    if not fits_in_memory(size_bytes):
        raise Error(
            f"{work} needs about {size_bytes / 1e9:,.2f} GB of memory, and "
            f"{free_bytes() / 1e9:,.2f} GB is free. Give the model a smaller input (--size), or "
            "use a machine with more memory"
        )
