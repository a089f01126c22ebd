"""Runs each page's examples in order, on small generated files with the names that they use."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from support import manual
from support.manual import EXAMPLE_PAGES, PAGES, ROOT
from support.native_builds import STRICT, call, need, opencv_headers
from typer.main import get_command

from convloom.cli.main import app, main

LANGUAGES = {"sh", "python", "c", "cpp", "text"}
"""The first two are run, and the next two compiled. `text` is output, a synopsis or a diagram."""

NOT_RUN = {
    r"convloom demo": "is ResNet-50 on the RTL: `make check-install` runs it",
    r"convloom install-nextpnr": "needs the network: .ci/run runs it",
    r"convloom synth": "takes minutes: tests/boards maps and routes a small design",
    r"convloom .* --(backend board|self-test)": "needs a board: tests/board runs it on a mock",
    r"convloom hardware .* --build": "takes an hour: `make verify` runs it",
    r"convloom simulate": "serves until Ctrl-C: tests/soc starts it",
    r"openFPGALoader ": "needs an ECPIX-5",
    r"convloom .* --scheduler": "needs a cluster: tests/cli starts one",
    r"make ": "would set up .venv, and run this suite again",
    r"\. \S+/bin/activate": "chooses an environment, and the tests are in one",
    r"python3 -m venv|pip install": "needs the network: `make check-install` runs each way",
    r"sudo (apt install|-i)": "changes the machine",
    r"\.ci/armhf-python ": "needs the network: `.ci/run` runs it",
    r"CONVLOOM_ARMHF=": "would run a part of this suite again",
    r"dask ": "starts a server on another machine",
    r"vivado |bootgen ": "is AMD's tool",
    r"fdtoverlay ": "needs the board's own device tree: tests/board gives it a small one",
    r"app/camera ": "needs a camera: tests/native runs it on a mock",
    r"sh linux/load\.sh": "needs a board",
    r"python examples/\w+/run\.py": "trains for minutes: tests/training runs it on a small model",
    r"PYTHONPATH=tests python -m fuzz": "searches for ten minutes",
}
"""Commands that cannot run here, and why. What can be checked of their words still is."""


def reason_not_to_run(words):
    return next((why for start, why in NOT_RUN.items() if re.match(start, " ".join(words))), None)


def check_words(words):
    """The command line's parser, make and the package's metadata judge what is theirs."""
    if words[0] == "convloom":
        get_command(app).commands[words[1]].make_context(words[1], words[2:])
    elif words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[:2] == ["pip", "install"]:
        extras = metadata.metadata("convloom").get_all("Provides-Extra")
        assert set(",".join(re.findall(r"\[(.*)\]", words[-1])).split(",")) <= {"", *extras}
    elif words[0] == "python":
        assert (ROOT / words[1]).is_file()


def run_command(words, capsys):
    if words[0] == "cd":
        os.chdir(words[1])
    elif words[0] == "convloom":
        with pytest.raises(SystemExit) as stopped:
            main(words[1:])
        out, err = capsys.readouterr()
        assert not stopped.value.code and out, f"{shlex.join(words)}\n{err}"
    elif words[0] == "dtc":
        if not shutil.which("dtc"):
            pytest.skip("needs Debian's device-tree-compiler")
        subprocess.run(words, check=True)
    elif words[0] == "cmake" or words[0].endswith("/convloom-run"):
        need("cmake")
        # Unoptimised, and with one instruction set, it builds in seconds.
        quick = ["-DCMAKE_BUILD_TYPE=None", "-DCONVLOOM_TARGETS=portable"] * ("-S" in words)
        assert call(*(word.replace("$PWD", str(Path.cwd())) for word in words), *quick)
    else:
        pytest.fail(f"{shlex.join(words)} is neither run nor listed in NOT_RUN")


@pytest.mark.parametrize("page", PAGES + EXAMPLE_PAGES)
def test_no_example_escapes_by_its_language(page):
    assert [block for block in manual.blocks(page) if block.language not in LANGUAGES] == []
    lines = [line for block in manual.blocks(page, "text") for line in block.text.splitlines()]
    if page != "docs/commands.md":  # Its synopses are held against the commands themselves.
        assert [line for line in lines if re.match(r"(\$ )?convloom [a-z]+ ", line)] == []


def test_each_reason_not_to_run_is_still_needed():
    blocks = [block for page in PAGES + EXAMPLE_PAGES for block in manual.blocks(page, "sh")]
    given = {reason_not_to_run(words) for block in blocks for words in block.commands()}
    assert given - {None} == set(NOT_RUN.values())


def has_examples(page):
    return any(block.language != "text" for block in manual.blocks(page))


@pytest.mark.parametrize("page", [page for page in PAGES + EXAMPLE_PAGES if has_examples(page)])
def test_the_examples_run(page, readers_folder, capsys):
    for block in manual.blocks(page, "sh"):
        for words in block.commands():
            check_words(words) if reason_not_to_run(words) else run_command(words, capsys)
        os.chdir(readers_folder)
    if scripts := manual.blocks(page, "python"):
        run_python(scripts)
    for block in manual.blocks(page, "c"):
        compile_c(block, capsys)
    for block in manual.blocks(page, "cpp"):
        Path("example.cpp").write_text(block.text)
        headers = "-Iinstalled/include", "-isystem", opencv_headers()
        call("g++", *STRICT.split(), "-fsyntax-only", *headers, "example.cpp")


def run_python(blocks):
    """In a process of their own, since some register a layer or replace a part of OpenCV."""
    start = "import convloom.zoo, support.manual_files as m; convloom.zoo.load = m.small_zoo_load\n"
    Path("example.py").write_text(start + "".join(block.text for block in blocks), "utf-8")
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT / 'tests'}"}
    done = subprocess.run(
        [sys.executable, "example.py"], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


def compile_c(block, capsys):
    """As the body of a function that is given what the text says the reader supplies."""
    run_command(["convloom", "export", "net.loom", "-o", "exported"], capsys)
    include, _, body = block.text.partition("\n")
    given = "convloom_device device, void *memory, size_t bytes, float *input, float *output"
    given += ", const void *pixels"
    start = '#include <stdio.h>\n#include "convloom.h"'
    text = f"{start}\n{include}\nint example({given}) {{{body}return 0; }}\n"
    Path("exported/example.c").write_text(text)
    flags = ["-std=c99", "-Wall", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *flags, "exported/example.c"], check=True)
