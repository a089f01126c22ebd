"""`load`, `compile` and `cpu` make no call that only Linux has."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.native_builds import call, need
from support.predictions import assert_same_json
from support.toys import colour_classifier, save_image

import convloom
from convloom.backends.cpu import targets
from convloom.native import sources

COMMANDS = (
    "run net.onnx images/red.png --std 255 --json",
    "compile net.onnx --std 255 --board pynq-z2 --calibration images -o net.loom --json",
    "compile net.onnx --std 255 --board pynq-z2 --calibration images -o net.loom --json",
    "export net.loom --backend cpu -o c --json",
    "run net.loom images/red.png --backend sim --json",
    "run net.loom images/red.png --json",
)
# The standard library is imported first, since it knows which system this really is.
WITHOUT_POSIX = """
import os, signal, sys, asyncio, multiprocessing.connection, concurrent.futures.process
import filelock, loky, numpy, threadpoolctl
sys.modules.update(dict.fromkeys(("resource", "fcntl", "pwd", "grp", "termios")))
sys.modules["tempfile"]._O_TMPFILE_WORKS = False
for name in ("fchmod", "fchown", "fork", "sysconf", "O_TMPFILE", "O_PATH"):
    delattr(os, name)
for name in ("SIGHUP", "SIGPIPE", "SIGKILL", "pthread_sigmask"):
    delattr(signal, name)
import convloom.machine
convloom.machine._sizes_bytes = lambda path: open("no /proc")
from convloom.cli.main import main
main(sys.argv[1:])
"""


def check(command, *python, **variables):
    colour_classifier("net.onnx")
    for colour in ("red", "green", "blue"):
        save_image(Path(f"images/{colour}.png"), colour)
    for line in COMMANDS:
        pipes = {"input": b"", "capture_output": True}  # Wine gives Python no other streams.
        done = subprocess.run([*python, *line.split()], env=os.environ | variables, **pipes)
        assert done.returncode == 0 and b"runs in NumPy" not in done.stderr, done.stderr[
            -1500:
        ].decode()
        if line.startswith("run"):
            assert_same_json(json.loads(done.stdout), json.loads(command(*line.split())), 1e-5)


def test_with_the_calls_taken_away(command):
    check(command, sys.executable, "-c", WITHOUT_POSIX)


@pytest.mark.slow
def test_on_windows_python_under_wine(command, tmp_path):
    if not os.environ.get("CONVLOOM_WINDOWS"):
        pytest.skip("CONVLOOM_WINDOWS does not name the folder that .ci/windows-python fills")
    need("wine", compiler := "x86_64-w64-mingw32-gcc")
    package = shutil.copytree(Path(convloom.__file__).parent, tmp_path / "site/convloom")
    kernels = targets.SOURCES / "run.c", targets.SOURCES / "plan.c"
    builds = {f"backends/cpu/_{t}": (*kernels, *targets.flags_of(t)) for t in ("avx2", "portable")}
    for name, words in (builds | {"native/_runtime": (*sources.SOURCES, *sources.flags())}).items():
        call(
            compiler,
            *words,
            "-Wa,-muse-unaligned-vector-move",
            "-shared",
            "-o",
            package / f"{name}.pyd",
        )
    wine = {"WINEPREFIX": str(tmp_path / "wine"), "WINEDEBUG": "-all", "CONVLOOM_CPU": "avx2"}
    call("wine", "winecfg", "-v", "win10", **wine)
    python = Path(os.environ["CONVLOOM_WINDOWS"], "python/python.exe")
    check(command, "wine", python, "-m", "convloom", PYTHONPATH=f"Z:{package.parent}", **wine)
