"""The one driver, for the instruction simulator, the RTL and boards."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass

import numpy as np

from convloom.contract.hardware import Board
from convloom.contract.isa import INSTRUCTIONS, ISA_VERSION, Region, Unit
from convloom.contract.registers import (
    COUNTERS,
    IDENTITY,
    REGION_ALIGNMENT_BYTES,
    REGISTERS,
    Command,
    Fault,
    Status,
)
from convloom.contract.segment import Segment
from convloom.errors import DeviceError, Error
from convloom.graph.core import Array
from convloom.runtime.device import Buffer, Device
from convloom.runtime.report import Measurement, logged_stages, measurement

WATCHDOG_CYCLES = 1 << 20
TIMEOUT_SECONDS = 30.0
"""How long the driver lets a frame stand still, should the watchdog fail to end it."""

_WORD_MASK = 0xFFFF_FFFF
_SIGNS_OF_LIFE = ("busy", "read_words", "write_words")
_FAULTS = {
    Fault.BUS_ERROR: "the memory answered with a bus error",
    Fault.ILLEGAL_INSTRUCTION: "the accelerator met an illegal instruction",
    Fault.OUT_OF_BOUNDS: "the accelerator refused an access outside the program's buffers",
    Fault.WATCHDOG: "the watchdog ended a frame that made no progress",
    Fault.ABORTED: "the frame was aborted",
}
_FAULTS_OF_A_UNIT = (Fault.BUS_ERROR, Fault.ILLEGAL_INSTRUCTION, Fault.OUT_OF_BOUNDS)


@dataclass(frozen=True, eq=False)
class LoadedSegment:
    """A segment and its four regions in the device's memory."""

    segment: Segment
    buffers: dict[Region, Buffer]

    def pack(self, inputs: Mapping[str, Array]) -> None:
        """Lay the inputs out in their region."""
        for port in self.segment.inputs:
            values = inputs[port.tensor]
            as_it_is = port.layout.pixels and values.dtype == np.uint8
            packed = values.reshape(-1) if as_it_is else port.layout.pack(values)
            self.buffers[Region.INPUT].array[port.offset_bytes :][: packed.size] = packed

    def unpack(self) -> dict[str, Array]:
        """The outputs in their region, as new arrays."""
        region, ports = self.buffers[Region.OUTPUT].array, self.segment.outputs
        return {port.tensor: port.layout.unpack(region[port.offset_bytes :]) for port in ports}

    def free(self) -> None:
        """Give the regions back."""
        while self.buffers:
            self.buffers.popitem()[1].free()


def region_bytes(segment: Segment) -> dict[Region, int]:
    """The memory that a segment needs."""
    return {
        Region.PROGRAM: segment.image.size,
        Region.SCRATCH: segment.scratch_bytes,
        Region.INPUT: segment.input_bytes,
        Region.OUTPUT: segment.output_bytes,
    }


def check_identity(device: Device, board: Board | None = None) -> None:
    """Raise unless the device is an accelerator with this release's instruction set."""
    if (identity := device.read(REGISTERS["identity"].offset_bytes)) != IDENTITY:
        raise DeviceError(
            f"the device is no convloom accelerator: its identity register reads "
            f"{identity:#010x}, not {IDENTITY:#010x}. Load the accelerator's bitstream"
        )
    if (version := device.read(REGISTERS["isa_version"].offset_bytes)) != ISA_VERSION:
        is_soc = board is not None and board.part.family == "ecp5"
        build = " --build" if is_soc else "\n  vivado -mode batch -source DIR/build.tcl"
        raise DeviceError(
            f"the accelerator has version {version} of the instruction set, and this convloom "
            f"has version {ISA_VERSION}. Build the bitstream again and compile each program for "
            f"it, with {board.name if board else 'a built-in board'} or your board file as BOARD:\n"
            f"  convloom hardware --board BOARD -o DIR{build}\n"
            "  convloom compile OLD.loom --board BOARD -o NEW.loom\n"
            f"Then load DIR/convloom.bit{'' if is_soc else ', as by --bitstream'}. The program's "
            "results stay the same"
        )


class Driver:
    """Runs segments that were compiled for `board`, once it has checked that `device` is one."""

    def __init__(
        self,
        device: Device,
        board: Board,
        *,
        watchdog_cycles: int = WATCHDOG_CYCLES,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        self._device = device
        self._board = board
        self._watchdog_cycles = watchdog_cycles
        self._timeout_seconds = timeout_seconds
        self._check_hardware()
        # An earlier process may have died in mid-frame.
        if self._read("status") & Status.BUSY:
            self._abort("the accelerator is still at an earlier frame")

    def load(self, segment: Segment) -> LoadedSegment:
        """Allocate the segment's regions, and copy its instructions and constants there."""
        loaded, sizes = LoadedSegment(segment, {}), region_bytes(segment)
        limit = 1 << self._board.accelerator.address_bits
        try:
            for region, size in sizes.items():
                buffer = loaded.buffers[region] = self._device.allocate(max(size, 1))
                if buffer.address % REGION_ALIGNMENT_BYTES or buffer.address + size > limit:
                    raise DeviceError(
                        f"the device gave a buffer at {buffer.address:#x}, but the accelerator "
                        f"needs a multiple of {REGION_ALIGNMENT_BYTES} that ends below {limit:#x}"
                    )
        except Error as error:
            loaded.free()
            needed = sum(sizes.values())
            raise DeviceError(f"cannot load a segment of {needed:,} bytes: {error}") from error
        loaded.buffers[Region.PROGRAM].array[: segment.image.size] = segment.image
        loaded.buffers[Region.INPUT].array[:] = 0  # No one writes the channels that pad a block.
        # All four: a dirty cache line, evicted later, would overwrite the accelerator's results.
        for buffer in loaded.buffers.values():
            buffer.flush()
        return loaded

    def run(
        self,
        loaded: LoadedSegment,
        inputs: Mapping[str, Array],
        progress: Callable[[int], None] | None = None,
    ) -> tuple[dict[str, Array], Measurement]:
        """One frame: the segment's outputs by name, and its counters.

        Inputs are integer NCHW maps; a `pixels` port also takes uint8 HxWxC as it is. `progress`
        is told how many compute instructions have finished.
        """
        loaded.pack(inputs)
        measured = self.run_packed(loaded, progress)
        return loaded.unpack(), measured

    def run_packed(
        self, loaded: LoadedSegment, progress: Callable[[int], None] | None = None
    ) -> Measurement:
        """One frame, from the bytes in the input region to those in the output region."""
        segment = loaded.segment
        loaded.buffers[Region.INPUT].flush()
        self._configure(loaded)
        try:
            self._write("command", Command.START)
            self._await_done(segment, progress)
        except BaseException as error:
            # Ctrl-C too: the accelerator must not go on writing to buffers that are freed next.
            self._abort(str(error) or "the frame was interrupted")
            raise
        self._write("command", Command.ACKNOWLEDGE)
        loaded.buffers[Region.OUTPUT].invalidate()
        return self._measure(segment)

    @contextmanager
    def running(self, loaded: LoadedSegment) -> Iterator[None]:
        """Start a frame whose results are not wanted, and abort it when the block ends."""
        self._configure(loaded)
        try:
            self._write("command", Command.START)
            yield
        finally:
            self._abort("a test frame was stopped")

    def _read(self, name: str) -> int:
        return self._device.read(REGISTERS[name].offset_bytes)

    def _write(self, name: str, value: int) -> None:
        self._device.write(REGISTERS[name].offset_bytes, int(value))

    def _check_hardware(self) -> None:
        check_identity(self._device, self._board)
        differences = [
            f"{name} is {found}, not {needed}"
            for name, needed in asdict(self._board.accelerator).items()
            if (found := self._read(name)) != needed
        ]
        if differences:
            raise DeviceError(
                f"the program was compiled for {self._board.name}, but this accelerator differs: "
                f"{'; '.join(differences)}. Compile for the board file that it was generated from: "
                "convloom compile NET.loom --board BOARD -o NEW.loom"
            )

    def _configure(self, loaded: LoadedSegment) -> None:
        self._write("command", Command.ACKNOWLEDGE)
        self._write("watchdog", self._watchdog_cycles)
        for region, size in region_bytes(loaded.segment).items():
            name, address = region.name.lower(), loaded.buffers[region].address
            self._write(f"{name}_address_low", address & _WORD_MASK)
            self._write(f"{name}_address_high", address >> 32)
            self._write(f"{name}_bytes", size)
        for unit, stream in zip(Unit, loaded.segment.streams, strict=True):
            self._write(f"{unit.name.lower()}_offset", stream.offset_bytes)
            self._write(f"{unit.name.lower()}_count", stream.count)

    def _await_done(self, segment: Segment, progress: Callable[[int], None] | None) -> None:
        signs, since = None, time.monotonic()
        while True:
            try:
                self._device.wait()
                done = self._read("status") & Status.DONE
                finished = self._read("compute_finished")
                latest = [self._read(name) for name in _SIGNS_OF_LIFE]
            except DeviceError as error:
                raise DeviceError(f"{error}, {self._place(segment)}") from error
            if done and (fault := self._read("fault")):
                raise DeviceError(self._explain(segment, fault))
            if progress is not None:
                progress(finished)
            if done:
                return
            if signs != latest:
                signs, since = latest, time.monotonic()
            elif time.monotonic() - since > self._timeout_seconds:
                raise DeviceError(
                    f"the accelerator stood still for {self._timeout_seconds:g} s, "
                    f"{self._place(segment)}"
                )

    def _explain(self, segment: Segment, fault: int) -> str:
        cause = next((text for code, text in _FAULTS.items() if code == fault), f"fault {fault}")
        blamed = self._read("fault_unit") if fault in _FAULTS_OF_A_UNIT else None
        return f"{cause}, {self._place(segment, blamed)}"

    def _place(self, segment: Segment, blamed: int | None = None) -> str:
        """Where the blamed unit stands, or else the units that are in the earliest layer."""
        finished = {unit: self._read(f"{unit.name.lower()}_finished") for unit in Unit}
        units = [unit for unit in Unit if unit == blamed] or [
            unit for unit in Unit if finished[unit] < segment.streams[unit].count
        ]
        if not units or not segment.layers:
            return "after the last instruction"
        layers = {unit: segment.layer_of(unit, finished[unit]) for unit in units}
        earliest = min(layers.values(), key=segment.layers.index)
        places = []
        for unit in units:
            if layers[unit] is earliest:
                index, size = finished[unit], INSTRUCTIONS[unit].SIZE_BYTES
                address = segment.streams[unit].offset_bytes + index * size
                places.append(f"{unit.name.lower()} instruction {index} (address {address:#010x})")
        return f"in layer {earliest.name!r} at {', '.join(places)}"

    def _abort(self, cause: str) -> None:
        self._write("command", Command.ABORT)
        deadline = time.monotonic() + self._timeout_seconds
        while self._read("status") & Status.BUSY:
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"{cause}. It does not stop, since its bursts get no answer: "
                    "load its bitstream again"
                )
            # The fault that led here is the one to report.
            with suppress(DeviceError):
                self._device.wait()
        self._write("command", Command.ACKNOWLEDGE)

    def _measure(self, segment: Segment) -> Measurement:
        rows = [[self._read(name) for name in COUNTERS]]
        for index in range(logged_stages(segment)):
            self._write("log_index", index)
            rows.append([self._read(f"log_{name}") for name in COUNTERS])
        return measurement(segment, rows)
