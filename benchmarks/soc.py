"""Holds the memory model against LiteDRAM, and runs whole frames on the simulated SoC."""

from __future__ import annotations

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import networks
import numpy as np

import convloom
from convloom.boards import load_board
from convloom.boards.description import read_board_file
from convloom.contract.isa import Load, Region, Store, Unit
from convloom.runtime.board.checks import bare_segment
from convloom.runtime.driver import Driver
from convloom.simulation.rtl import RtlDevice
from convloom.soc.bitstream import build
from convloom.soc.device import SocDevice
from convloom.soc.simulation.link import SimulatedLink
from convloom.vision.images import read_image

BOARD = "ecpix-5"
WHOLE_FRAMES = ("yolo-fastest-1.1", "mobilenetv2")
NETWORKS = (*WHOLE_FRAMES, "efficientnet-b0", "yolo11n")
ON_ZYNQ = ("resnet50", "mobilenetv2", "yolo11n")
SHARES = 0.75, 0.7, 0.49
"""What `pynq-z2` assumes, and LiteDRAM's with both directions at once, in long runs and at worst"""
_WORDS = 1 << 16
_LONG, _SHORT, _FAR = 4096, 16, 3 * 1024


def bitstream() -> dict[str, Any]:
    """The cells and the clocks of the routed SoC."""
    built = build(*read_board_file(BOARD), print)
    return {"cells": built.cells, "clocks": {k: asdict(each) for k, each in built.clocks.items()}}


def _transfers(run: int, step: int) -> dict[Unit, Load | Store]:
    shape = {"words": run, "runs": _WORDS // run, "dram_step": step}
    return {
        Unit.LOAD: Load(region=Region.INPUT, **shape),
        Unit.STORE: Store(region=Region.OUTPUT, chip=2 * _LONG, **shape),
    }


PATTERNS = {
    "reads": {Unit.LOAD: _transfers(_LONG, _LONG)[Unit.LOAD]},
    "writes": {Unit.STORE: _transfers(_LONG, _LONG)[Unit.STORE]},
    "both at once": _transfers(_LONG, _LONG),
    "reads of 128 bytes, each in another row": {Unit.LOAD: _transfers(_SHORT, _FAR)[Unit.LOAD]},
    "both at once, each in another row": _transfers(_SHORT, _FAR),
}


def _cycles(device: Any, board: Any, instructions: dict[Unit, Any]) -> int:
    reach = max(each.runs * max(each.dram_step, each.words) for each in instructions.values())
    size = reach * board.accelerator.word_bytes
    segment = bare_segment(board.accelerator, instructions)
    driver = Driver(device, board)
    loaded = driver.load(replace(segment, input_bytes=size, output_bytes=size))
    cycles = driver.run_packed(loaded).total.cycles
    loaded.free()
    return cycles


def memory() -> dict[str, Any]:
    """Bytes a cycle for each pattern, and the latency with which the model takes as long."""
    board = load_board(BOARD)
    moved = _WORDS * board.accelerator.word_bytes
    # The instruction's fetch and then its word: two reads, one after the other.
    one_word = {Unit.LOAD: Load(region=Region.INPUT, words=1)}
    figures: dict[str, Any] = {}
    with closing(SimulatedLink(board)) as link, closing(RtlDevice(board)) as model:
        devices = {"soc": SocDevice(link), "model": model}
        for name, pattern in PATTERNS.items():
            rates = {
                k: len(pattern) * moved / _cycles(d, board, pattern) for k, d in devices.items()
            }
            figures[name] = rates
        waits = []
        for pause in np.random.default_rng(0).integers(1, 600, 128).tolist():
            link.soc.run(pause)  # So that as many meet a refresh as would by chance.
            waits.append(_cycles(devices["soc"], board, one_word))
        extra = np.mean(waits) - _cycles(model, board, one_word)
    return figures | {"latency": board.memory.latency_cycles + extra / 2}


def network(data: Path, name: str) -> dict[str, Any]:
    """A frame's cycles on `soc` and on `rtl`. A difference from the reference raises."""
    model, calibration = networks.load(data, name)
    program = convloom.compile(model, BOARD, calibration, precision="int8")
    x = networks.image_input(data, model)
    expected, figures = convloom.Session(program, "reference").run(x), {}
    for backend in ("rtl", "soc"):
        with convloom.Session(program, backend) as session:
            for output, values in session.run(x).items():
                np.testing.assert_array_equal(values, expected[output])
            figures[backend] = session.report.cycles
            figures["milliseconds"] = session.report.milliseconds
            figures["utilisation"] = session.report.utilisation
            figures["dram_bytes"] = session.report.dram_read_bytes + session.report.dram_write_bytes
            if backend == "soc":
                figures["dram"] = session._engine.link.soc.dram_counts._asdict()
    return figures


def whole_frame(data: Path, name: str) -> dict[str, Any]:
    """The firmware's cycles for a frame of 384x288, and for one that the PC has resized."""
    model, calibration = networks.load(data, name)
    program = convloom.compile(model, BOARD, calibration, precision="int8")
    image, figures = read_image(data / "photos/dog.jpg"), {}
    with convloom.Session(program, "soc") as session:
        for kind, pixels in (("resized", image), ("whole", image[::2, ::2])):
            found, expected = session.predict(pixels), convloom.Session(program).predict(pixels)
            pairs = zip(found.labels or found.boxes, expected.labels or expected.boxes, strict=True)
            assert all(a.index == b.index and abs(a.score - b.score) < 1e-9 for a, b in pairs)
            figures[kind] = session._engine.remote.cycles
    return figures | {"accelerator": session.report.cycles}


def on_zynq(data: Path, name: str) -> dict[str, float]:
    """`sim`'s cycles on the PYNQ-Z2, by the share of its DRAM's peak that the model is given."""
    model, calibration = networks.load(data, name)
    program = convloom.compile(model, "pynq-z2", calibration, precision="int8")
    board, figures = program.board, {}
    for share in SHARES:
        memory = replace(board.memory, bytes_per_cycle=board.memory.bytes_per_cycle * share / 0.75)
        with convloom.Session(replace(program, board=replace(board, memory=memory)), "sim") as sim:
            sim.run(networks.image_input(data, model))
            figures[str(share)] = sim.report.cycles
    return figures
