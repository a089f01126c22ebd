"""Builds the cpu back end's kernels. All else is in pyproject.toml."""

import platform
import runpy
from pathlib import Path

from setuptools import Extension, setup

CPU = Path("src/convloom/backends/cpu")
targets = runpy.run_path(str(CPU / "targets.py"))

setup(
    ext_modules=[
        Extension(
            f"convloom.backends.cpu._{target}",
            [str(CPU / "kernels/run.c")],
            depends=[str(path) for path in sorted(CPU.glob("kernels/*.h"))],
            extra_compile_args=targets["flags_of"](target),
            libraries=["m"],
            optional=True,  # A board may have no compiler, and runs programs without these.
        )
        for target in targets["targets_of"](platform.machine())
    ]
)
