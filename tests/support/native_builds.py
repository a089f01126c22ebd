"""The exported CMake project, built once a run for each platform."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from convloom.export.project import project_files

FOLDER = "it's a 猫 [export]"
STRICT = "-Wall -Wextra -Wno-unused-parameter -Werror"
SANITIZE = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g1"
# The compiler, its flags, CMake's options, and what runs a program.
PLATFORMS = {
    "sanitized": (
        "gcc",
        f"-O1 {SANITIZE}",
        ["CMAKE_BUILD_TYPE=None", "CONVLOOM_TARGETS=portable"],
        [],
    ),
    "armhf": (
        "arm-linux-gnueabihf-gcc",
        "-static",
        ["CMAKE_SYSTEM_NAME=Linux"],
        ["qemu-arm-static", "-cpu", "cortex-a9"],
    ),
    "aarch64": (
        "aarch64-linux-gnu-gcc",
        "-static",
        ["CMAKE_SYSTEM_NAME=Linux"],
        ["qemu-aarch64-static"],
    ),
    "windows": (
        "x86_64-w64-mingw32-gcc",
        "",
        ["CMAKE_SYSTEM_NAME=Windows", "CONVLOOM_TARGETS=avx2"],
        ["wine"],
    ),
}


def need(*programs):
    for name in programs:
        if not shutil.which(name):
            pytest.skip(f"needs {name}: .ci/run names its Debian package")


def opencv_headers():
    if not (folder := Path("/usr/include/opencv4")).is_dir():
        pytest.skip("needs Debian's libopencv-core-dev")
    return folder


def call(*words, cwd=None, fails=False, **variables):
    """A program's standard output, or its message if it must fail."""
    # Wine's server lingers, and would keep a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        line, environment = list(map(str, words)), os.environ | variables
        status = subprocess.call(line, cwd=cwd, env=environment, stdout=out, stderr=err)
        out.seek(0), err.seek(0)
        printed, said = (file.read().decode(errors="replace") for file in (out, err))
    assert status == 2 * fails, printed[-300:] + said[-4000:]
    return said if fails else printed


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        made = content() if callable(content) else content
        (folder / name).write_bytes(made.encode() if isinstance(made, str) else made)


def once(factory, name, make):
    """A folder that one of pytest's workers fills, and all share."""
    base = factory.getbasetemp()
    folder = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            folder.mkdir(exist_ok=True)
            make(folder)
            (folder / "done").touch()
    return folder


@dataclass
class Build:
    platform: str
    folder: Path

    @classmethod
    def of(cls, factory, platform):
        compiler, flags, options, runner = PLATFORMS[platform]
        need("cmake", compiler, *runner[:1])

        def make(folder):
            write_files(folder, project_files("net", "0"))
            settings = [f"CMAKE_C_COMPILER={compiler}", f"CMAKE_C_FLAGS={flags} {STRICT}", *options]
            call("cmake", "-S", ".", "-B", "build", *(f"-D{each}" for each in settings), cwd=folder)
            call("cmake", "--build", "build", cwd=folder)

        return cls(platform, once(factory, f"native-{platform}", make))

    def link(self, source, *more):
        """A test's own C program, against the library."""
        compiler, flags, *_ = PLATFORMS[self.platform]
        program = self.folder / f"{source.stem}-{os.getpid()}"
        line = [*flags.split(), *STRICT.split(), "-O1", f"-I{self.folder}", source, *more]
        call(compiler, *line, self.folder / "build/libconvloom.a", "-lm", "-o", program)
        return program

    def run(self, program, *words, **options):
        runner = PLATFORMS[self.platform][3]
        if self.platform == "windows":
            program = f"{program}.exe"
            options |= {"WINEPREFIX": str(self.folder / "wine"), "WINEDEBUG": "-all"}
        return call(*runner, program, *words, **options)

    def results(self, *words, **options):
        """What convloom-run prints."""
        return json.loads(self.run(self.folder / "build/convloom-run", *words, **options))
