"""Counts the instructions that a Cortex-A9 runs for a frame, from a camera's pixels to boxes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import networks
import numpy as np

import convloom
from convloom.contract.isa import ISA_VERSION
from convloom.contract.registers import IDENTITY, REGISTERS
from convloom.native.images import FORMATS
from convloom.vision.images import read_image

NETWORKS = ("yolo11n", "yolo-fastest-1.1")
FRAMES = {"rgb": (1280, 720), "yuyv": (1280, 720)}
IMAGES = 24
_COMPILER = "arm-linux-gnueabihf-gcc"


def count_instructions(log: Iterable[bytes]) -> list[Counter[str]]:
    """For each stretch between the marks, the instructions by function, from QEMU's log.

    It lists a block's instructions as it translates them, and then names it each time it runs.
    """
    sizes: dict[bytes, int] = {}
    stretches: list[Counter[str]] = []
    runs: Counter[bytes] | None = None
    listed = 0
    for line in log:
        if line[0] != ord("T"):
            listed += line.startswith(b"0x")
            continue
        if listed:
            sizes[line], listed = listed, 0
        if line.endswith(b" mark_start\n"):
            runs = Counter()
        elif runs is not None and line.endswith(b" mark_stop\n"):
            stretches.append(by_function := Counter())
            for block, count in runs.items():
                by_function[block.split()[-1].decode()] += count * sizes[block]
            runs = None
        elif runs is not None:
            runs[line] += 1
    return stretches


def _build(folder: Path) -> Path:
    """The library as CMake builds it for the board, under the program that streams frames."""
    options = (
        f"-DCMAKE_C_COMPILER={_COMPILER}",
        "-DCMAKE_C_FLAGS=-mcpu=cortex-a9",
        "-DCONVLOOM_CPU=OFF",
    )
    for command in (["-S", ".", "-B", "build", *options], ["--build", "build", "-t", "convloom"]):
        subprocess.run(["cmake", *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    source, flags = (
        Path(__file__).with_name("host_frames.c"),
        ("-O3", "-mcpu=cortex-a9", "-mfpu=neon"),
    )
    line = [
        _COMPILER,
        *flags,
        "-static",
        "-I.",
        source,
        "build/libconvloom.a",
        "-lm",
        "-o",
        "frames",
    ]
    subprocess.run(line, cwd=folder, check=True)
    return folder / "frames"


def _as_camera(rgb: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """An image as the camera gives it, and that as RGB."""
    frame = cv2.resize(rgb, FRAMES[kind])
    if kind == "rgb":
        return frame, frame
    yuyv = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_YUYV)
    return yuyv, cv2.cvtColor(yuyv, cv2.COLOR_YUV2RGB_YUYV)


def count(
    program: convloom.Program, images: list[Path], folder: Path
) -> dict[str, list[Counter[str]]]:
    """By format, each frame's counts. The emulated host must find as many boxes as Python does."""
    (segment,), (name,) = program.segments, program.graph.inputs
    program.save(folder / "net.loom")
    export = [sys.executable, "-m", "convloom", "export", "net.loom", "-o", "."]
    subprocess.run(export, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    registers = {"identity": IDENTITY, "isa_version": ISA_VERSION} | asdict(
        program.board.accelerator
    )
    np.uint32([registers.get(each, 0) for each in REGISTERS]).tofile(folder / "registers")
    command, counts = _build(folder), {}
    for kind, size in FRAMES.items():
        expected = []
        with (
            convloom.Session(program, threads=1) as session,
            (folder / "stream").open("wb") as stream,
        ):
            for image in images:
                frame, rgb = _as_camera(read_image(image), kind)
                tensors = session.trace(
                    {name: program.preprocess.tensor(program.preprocess.pixels(rgb)[0])}
                )
                region = np.zeros(segment.output_bytes, np.uint8)
                for port in segment.outputs:
                    region[port.offset_bytes :][: port.layout.size_bytes] = port.layout.pack(
                        tensors[port.tensor]
                    )
                stream.write(frame.tobytes() + region.tobytes())
                expected.append(len(session.predict(rgb).boxes))
        emulator = ["qemu-arm-static", "-cpu", "cortex-a9", "-d", "in_asm,exec,nochain", command]
        words = ["net.network", "registers", "stream", *map(str, (*size, FORMATS.index(kind)))]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*emulator, *words], cwd=folder, **pipes) as run:
            counts[kind] = count_instructions(run.stderr)
            assert list(map(int, run.stdout.read().split())) == expected
    return counts


def measure(data: Path, network: str) -> dict[str, Any]:
    """The median and the worst of the first images of COCO's validation set, by format."""
    model, _ = networks.load(data, network)
    program = convloom.compile(model, "pynq-z2", data / "coco/calibration", precision="int8")
    with tempfile.TemporaryDirectory() as folder:
        counts = count(program, sorted((data / "coco/val").rglob("*.jpg"))[:IMAGES], Path(folder))
    totals = {kind: [frame.total() for frame in frames] for kind, frames in counts.items()}
    return {kind: {"median": median(each), "most": max(each)} for kind, each in totals.items()}
