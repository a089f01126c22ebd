"""Builds the cpu back end's kernels and the native runtime. All else is in pyproject.toml."""

import platform
import runpy
from pathlib import Path

from setuptools import Extension, setup

CPU = Path("src/convloom/backends/cpu")
targets = runpy.run_path(str(CPU / "targets.py"))
NATIVE = Path("src/convloom/native")
native = runpy.run_path(str(NATIVE / "sources.py"))


def library(name: str, sources: list[Path], headers: Path, flags: list[str]) -> Extension:
    """A library for ctypes. It is optional, since a board may have no compiler."""
    return Extension(
        f"convloom.{name}",
        list(map(str, sources)),
        depends=list(map(str, sorted(headers.glob("*.h")))),
        extra_compile_args=flags,
        libraries=["m"],
        optional=True,
    )


kernels = [CPU / "kernels/run.c", CPU / "kernels/plan.c"]
setup(
    ext_modules=[
        *(
            library(
                f"backends.cpu._{target}", kernels, CPU / "kernels", targets["flags_of"](target)
            )
            for target in targets["targets_of"](platform.machine())
        ),
        library(
            "native._runtime", native["SOURCES"], NATIVE / "project/runtime", native["flags"]()
        ),
    ]
)
