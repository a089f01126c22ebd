import os
import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.packages import link_base_packages

import convloom

QEMU, COMPILER = "qemu-arm-static", "arm-linux-gnueabihf-gcc"
PYTHONS = ["armhf", *filter(None, [os.environ.get("CONVLOOM_BOARD_PYTHON")])]


@pytest.fixture(scope="session", params=PYTHONS)
def python(request, tmp_path_factory):
    """The command and the variables that start a Python which has only the base install."""
    paths = [Path(convloom.__file__).parents[1], Path(__file__).parents[1]]
    variables = {name: each for name, each in os.environ.items() if not name.startswith("PYTHON")}
    if request.param != "armhf":
        return request.param, variables | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    if not os.environ.get("CONVLOOM_ARMHF"):
        pytest.skip("CONVLOOM_ARMHF does not name the folder that .ci/armhf-python fills")
    if not (shutil.which(QEMU) and shutil.which(COMPILER)):
        pytest.skip("needs Debian's qemu-user-static and gcc-arm-linux-gnueabihf")
    root = request.config.invocation_params.dir / Path(os.environ["CONVLOOM_ARMHF"]).expanduser()
    pure = tmp_path_factory.mktemp("pure")
    link_base_packages(pure, without=("numpy", "pillow"))
    libraries = (root / "usr/lib/arm-linux-gnueabihf" / name for name in ("blas", "lapack"))
    variables |= {
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": os.pathsep.join(map(str, [*paths, pure])),
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={os.pathsep.join(map(str, libraries))}",
        "CC": COMPILER,
    }
    # The script is Python's `sys.executable` too, so that its worker processes start.
    script = tmp_path_factory.mktemp("bin") / "python"
    emulator = QEMU, "-cpu", "cortex-a9", "-L", root, "-0", script, root / "usr/bin/python3"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, emulator))} "$@"\n')
    script.chmod(0o755)
    return script, variables


@pytest.fixture
def there(python, tmp_path, monkeypatch):
    """Runs a function of `support.armhf_jobs` in that Python, in this test's folder."""
    monkeypatch.chdir(tmp_path)
    command, variables = python

    def run(job, *arguments, descriptors=(), **more):
        exchange = tmp_path / "exchange.pickle"
        exchange.write_bytes(pickle.dumps((job.__name__, arguments)))
        done = subprocess.run(
            [command, "-m", job.__module__, exchange],
            env=variables | more,
            pass_fds=descriptors,
            capture_output=True,
            text=True,
        )
        sys.stderr.write(done.stderr)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads(exchange.read_bytes())

    return run
