"""What is tried on a board before a program is trusted to it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from time import perf_counter, sleep

import numpy as np

from convloom.contract.hardware import Accelerator, Board
from convloom.contract.isa import (
    STREAM_ALIGNMENT_BYTES,
    Instruction,
    Load,
    Region,
    Store,
    Unit,
    encode,
)
from convloom.contract.layout import MapLayout
from convloom.contract.registers import REGISTERS, Fault
from convloom.contract.segment import LayerSummary, Port, Segment, Stream
from convloom.errors import DeviceError
from convloom.runtime.device import Device
from convloom.runtime.driver import Driver

_MOST_WORDS = 512
_CLOCK_SECONDS = 0.05
_CLOCK_TOLERANCE = 0.01
_WATCHDOG_CYCLES = 1000
_NEVER_READY = {Unit.STORE: Store(region=Region.OUTPUT, after_load=1)}


def check_memory(device: Device, board: Board) -> None:
    """Have the accelerator copy noise, twice, so that a stale cache shows as well."""
    accelerator, driver = board.accelerator, Driver(device, board)
    words = _words(accelerator)
    copy = {
        Unit.LOAD: Load(region=Region.INPUT, words=words),
        Unit.STORE: Store(region=Region.OUTPUT, words=words, after_load=1),
    }
    loaded = driver.load(bare_segment(accelerator, copy))
    try:
        for seed in range(2):
            shape = (1, accelerator.word_bytes, 1, words)
            sent = np.random.default_rng(seed).integers(-128, 128, shape, np.int8)
            if wrong := np.count_nonzero(driver.run(loaded, {"noise": sent})[0]["noise"] != sent):
                raise DeviceError(f"{wrong:,} of {sent.size:,} bytes came back wrong")
    except DeviceError as error:
        raise DeviceError(
            f"the memory self-test failed: {error}. Check that the processor's HP ports are set "
            "to the width that the design gives them, and that its address map covers the DRAM"
        ) from error
    finally:
        loaded.free()


def check_watchdog(device: Device, board: Board) -> None:
    """Start a frame that cannot end, and see that the accelerator ends it."""
    driver = Driver(device, board, watchdog_cycles=_WATCHDOG_CYCLES)
    loaded = driver.load(bare_segment(board.accelerator, _NEVER_READY))
    try:
        with driver.running(loaded):
            sleep(_CLOCK_SECONDS)
            fault = device.read(REGISTERS["fault"].offset_bytes)
    finally:
        loaded.free()
    if fault != Fault.WATCHDOG:
        raise DeviceError(f"the watchdog did not end a frame that hung: its fault is {fault}")


def measure_clock(device: Device, board: Board) -> tuple[float, float]:
    """The least and the most that the accelerator's clock can be, in MHz."""
    driver = Driver(device, board, watchdog_cycles=0)
    loaded = driver.load(bare_segment(board.accelerator, _NEVER_READY))

    def sample() -> tuple[float, int, float]:
        return perf_counter(), device.read(REGISTERS["cycles"].offset_bytes), perf_counter()

    try:
        with driver.running(loaded):
            before_first, first, after_first = sample()
            sleep(_CLOCK_SECONDS)
            before_last, last, after_last = sample()
    finally:
        loaded.free()
    if last <= first:
        raise DeviceError("the accelerator's cycle counter stands still: load its bitstream again")
    # Bounds, since the process may have been paused around either read.
    megacycles = (last - first) / 1e6
    return megacycles / (after_last - before_first), megacycles / (before_last - after_first)


def check_clock(device: Device, board: Board) -> float:
    """The board file's clock in MHz, or a slower one that the accelerator counts."""
    least, most = measure_clock(device, board)
    if least * (1 - _CLOCK_TOLERANCE) <= board.clock_mhz <= most * (1 + _CLOCK_TOLERANCE):
        return board.clock_mhz
    measured = (least + most) / 2
    found = (
        f"the accelerator's clock runs at {measured:.4g} MHz, not at the {board.clock_mhz:g} MHz "
        f"of {board.name}"
    )
    if measured > board.clock_mhz:
        raise DeviceError(
            f"{found}, and a design that runs too fast gives wrong results. Set the FPGA's clock "
            "right or, if the design was built for this one, compile the program for a board file "
            "with that clock_mhz"
        )
    logging.getLogger("convloom").warning("%s, so frames take longer", found)
    return measured


def _words(accelerator: Accelerator) -> int:
    return min(accelerator.activation_words, _MOST_WORDS)


def bare_segment(accelerator: Accelerator, instructions: Mapping[Unit, Instruction]) -> Segment:
    """At most one instruction for each unit, with one row of words in and out."""
    counts = tuple(int(unit in instructions) for unit in Unit)
    image = np.zeros((len(Unit), STREAM_ALIGNMENT_BYTES), np.uint8)
    for unit, instruction in instructions.items():
        image[unit, : instruction.SIZE_BYTES] = np.frombuffer(encode(instruction), np.uint8)
    layout = MapLayout(accelerator.word_bytes, 1, _words(accelerator), 8, accelerator.word_bytes)
    return Segment(
        nodes=(),
        image=image.reshape(-1),
        streams=tuple(Stream(unit * STREAM_ALIGNMENT_BYTES, counts[unit]) for unit in Unit),
        inputs=(Port("noise", 0, layout),),
        outputs=(Port("noise", 0, layout),),
        input_bytes=layout.size_bytes,
        output_bytes=layout.size_bytes,
        scratch_bytes=0,
        layers=(LayerSummary("self-test", "copy", 0, "", counts),),
    )
