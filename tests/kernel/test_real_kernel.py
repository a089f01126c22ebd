"""The exported device tree, both drivers and the RTL, under a real Linux on an emulated Zynq."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support import zynq as machine
from support.integer_networks import TINY
from support.packages import link_base_packages
from support.toys import save_onnx

import convloom
from convloom.boards.description import read_board_file
from convloom.boards.writing import save_board
from convloom.boards.zynq import RESERVED_ADDRESSES
from convloom.export.hardware import hardware_files
from convloom.export.program import program_files
from convloom.native import library

pytestmark = pytest.mark.slow

FRAMES = 100
_, ZYNQ = read_board_file("pynq-z2")
# At a slow clock, measuring it takes few cycles.
BOARD = replace(TINY, clock_mhz=10)
COMPILER = "arm-linux-gnueabihf-gcc"
FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", "-O2"]


def installed(variable, script):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name the folder that {script} fills")
    return Path(os.environ[variable]).expanduser().resolve()


@pytest.fixture(scope="module")
def tools():
    if not (shutil.which(COMPILER) and shutil.which("dtc")):
        pytest.skip("needs Debian's gcc-arm-linux-gnueabihf and device-tree-compiler")
    return installed("CONVLOOM_ZYNQ", ".ci/zynq-linux")


@pytest.fixture(scope="module")
def guest(tools, tmp_path_factory):
    """The guest's files, and the digest of each frame that the reference computes here."""
    python, folder = (
        installed("CONVLOOM_ARMHF", ".ci/armhf-python"),
        tmp_path_factory.mktemp("guest"),
    )
    work, sources, pure = (tmp_path_factory.mktemp(name) for name in ("work", "c", "pure"))
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["p"], pads=[1] * 4),
        helper.make_node("Relu", ["p"], ["q"]),
        helper.make_node("Conv", ["q", "b"], ["y"], pads=[1] * 4, strides=[2, 2]),
    ]
    weights = {"a": random.normal(size=(12, 3, 3, 3)), "b": random.normal(size=(20, 12, 3, 3))}
    shapes = {"x": [1, 3, 12, 12]}, {"y": [1, 20, 6, 6]}
    model = convloom.load(save_onnx(folder / "net.onnx", nodes, *shapes, weights))
    inputs = random.normal(size=(FRAMES, *shapes[0]["x"])).astype(np.float32)
    program = convloom.compile(model, BOARD, list(inputs[:10]), precision="int8")
    program.save(work / "net.loom")
    inputs.tofile(work / "inputs.bin")
    save_board(BOARD, work / "board.toml", "")

    for name, content in program_files(program, "net").items():
        if name.endswith((".c", ".h")):
            (sources / name).write_text(content)
    line = [COMPILER, *FLAGS, f"-I{sources}", *sources.glob("*.c"), machine.SOURCES / "frames.c"]
    subprocess.run([*line, "-o", work / "frames"], check=True)

    link_base_packages(pure, without=("numpy", "pillow"))
    packages = [Path(convloom.__file__).parent, *(each.resolve() for each in pure.iterdir())]
    trees = [(python, "."), (work, "work"), *((each, f"work/{each.name}") for each in packages)]
    files = [file for tree in trees for file in machine.files_under(*tree)]
    runtime = library.build().compiled([COMPILER, "-mfpu=neon"])  # As pip builds it on a board.
    files.append(("work/convloom/native/_runtime.so", runtime))
    machine.write_initrd(folder / "initrd", [*files, ("init", machine.SOURCES / "guest.py")])

    with convloom.Session(program, "reference") as reference:
        outputs = [reference.run(x)["y"] for x in inputs]
    return folder / "initrd", [hashlib.sha256(y.tobytes()).hexdigest()[:16] for y in outputs]


def boot(folder, tools, initrd, edit=str):
    overlays = {n: t for n, t in hardware_files(BOARD, ZYNQ).items() if n.endswith(".dtso")}
    for name, text in overlays.items():
        (folder / Path(name).name).write_text(edit(text))
    machine.write_tree(folder / "board.dtb", tools, sorted(folder.glob("*.dtso")), initrd)
    zynq = replace(ZYNQ, dma_buffer_address=RESERVED_ADDRESSES["xc7"])
    return machine.boot(folder, tools, BOARD, zynq, folder / "board.dtb", initrd)


def test_a_hundred_frames_are_exact_and_end_by_interrupts(tmp_path, tools, guest):
    initrd, expected = guest
    found = boot(tmp_path, tools, initrd)
    assert found["machine"] == ["armv7l", 32] and len(set(expected)) == FRAMES
    assert found["python"] == found["c"] == {"frames": expected, "interrupts": FRAMES}
    assert found["loads"] == ["convloom.bit.bin"]
    assert found["notes"] == ""  # Of polling, of a slow clock, or of NumPy on the host.
    assert "another process" in found["second process"]
    steps = found["self-test"]["steps"]
    assert {step["outcome"] for step in steps} == {"pass"}, steps
    assert "a reserved region of 100,663,296 bytes at 0x10000000" in steps[0]["detail"]


def test_memory_that_the_kernel_uses_is_refused(tmp_path, tools, guest):
    def unreserved(text):
        return text.replace("reserved-memory {", "ignored {")

    python, c = boot(tmp_path, tools, guest[0], unreserved)["refusals"]
    assert "the kernel is using the accelerator's memory" in python
    assert "no memory is reserved" in c
