"""The builds of the kernels. setup.py runs this file, so it imports only the standard library."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

SOURCES = Path(__file__).parent / "kernels"
FLAGS = ("-O2", "-g0", "-std=gnu11", "-fwrapv", "-ffp-contract=fast", "-fno-math-errno")
_AVX512 = ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma")
TARGETS = {
    "avx512vnni": (*_AVX512, "-mavx512vnni"),
    "avx512": _AVX512,
    "avxvnni": ("-mavx2", "-mfma", "-DCONVLOOM_AVX_VNNI"),
    "avx2": ("-mavx2", "-mfma"),
    "dotprod": ("-DCONVLOOM_NEON", "-DCONVLOOM_DOTPROD"),
    "neon": ("-DCONVLOOM_NEON",),
    "neon32": ("-DCONVLOOM_NEON", "-mfpu=neon"),
    "portable": (),
}
"""Each instruction set's flags, the fastest first."""


def targets_of(machine: str) -> tuple[str, ...]:
    """The builds for a kind of processor, as `platform.machine` names it."""
    if machine.lower() in ("x86_64", "amd64"):
        return "avx512vnni", "avx512", "avxvnni", "avx2", "portable"
    if machine.lower() in ("aarch64", "arm64"):
        return "dotprod", "neon", "portable"
    return ("neon32", "portable") if machine in ("armv7l", "armv8l") else ("portable",)


def sources_digest() -> int:
    """A hash of the C sources. Each build embeds it, so that a stale build is never loaded."""
    content = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    return int.from_bytes(hashlib.sha256(content).digest()[:7], "little")


def flags_of(target: str) -> list[str]:
    """The compiler flags for an instruction set."""
    # On Windows, GCC spills AVX registers to a stack that it has not aligned.
    unaligned = ["-Wa,-muse-unaligned-vector-move"] * (os.name == "nt" and "avx" in target)
    return [*FLAGS, *TARGETS[target], *unaligned, f"-DSOURCES_DIGEST={sources_digest()}"]
