"""The library's sources. setup.py runs this file, so it imports only the standard library."""

from __future__ import annotations

import hashlib
import platform
from pathlib import Path

PROJECT = Path(__file__).parent / "project"
_RUNTIME = PROJECT / "runtime"
_WITH_DEVICES = ("network.c", "layers.c", "segments.c", "sharing.c", "threads.c")
SOURCES = (
    Path(__file__).with_name("binding.c"),
    *sorted(path for path in _RUNTIME.glob("*.c") if path.name not in _WITH_DEVICES),
)
"""What Python uses. It has devices and a `cpu` back end of its own."""


def sources_digest() -> int:
    """A hash of the sources. The build embeds it, so that a stale one is never loaded."""
    files = *SOURCES, *sorted(_RUNTIME.glob("*.h")), PROJECT / "convloom_network.h"
    content = b"".join(path.read_bytes() for path in files)
    return int.from_bytes(hashlib.sha256(content).digest()[:7], "little")


def flags() -> list[str]:
    """The compiler's flags. Debian's 32-bit ARM leaves NEON out, though every Zynq has it."""
    neon = ["-mfpu=neon"] if platform.machine() == "armv7l" else []
    exact = "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"
    return ["-O3", "-g0", "-std=c99", *exact, *neon, f"-DSOURCES_DIGEST={sources_digest()}"]
