"""Runs a program's instructions on the accelerator, or on a simulation of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from convloom.api.frames import Frame
from convloom.api.upgrading import with_current_instructions
from convloom.backends import NUMPY
from convloom.files import PathLike
from convloom.runtime.device import Device
from convloom.runtime.executor import Executor, Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.images import Pixels


class ProgramEngine:
    """A program on a device, which it then owns."""

    def __init__(self, program: Program, device: Device, progress: Progress | None) -> None:
        self._device, self._progress = device, progress
        try:
            self._program = with_current_instructions(program)
            self._plain = self._last = Executor(self._program, device)
        except BaseException:
            device.close()
            raise
        self._tracing: Executor | None = None

    @property
    def placement(self) -> Mapping[str, str]:
        hosted = {node.name for node in self._program.host_nodes}
        names = (node.name for node in self._program.graph.nodes)
        return {name: NUMPY if name in hosted else "accelerator" for name in names}

    @property
    def report(self) -> Report | None:
        return self._last.report

    def run(self, frame: Frame) -> Frame:
        self._last = self._plain
        return self._plain.run(frame, progress=self._progress)

    def run_pixels(self, pixels: Pixels) -> Frame:
        self._last = self._plain
        return self._plain.run_pixels(pixels, self._progress)

    def trace(self, frame: Frame) -> Frame:
        program = self._program
        if self._tracing is None:
            from convloom.compiler import compile_graph

            # The program's own instructions leave most tensors on chip, or overwrite them.
            segments = compile_graph(program.graph, program.board, trace=True)
            self._tracing = Executor(replace(program, segments=segments), self._device)
        self._last = self._tracing
        tensors = self._tracing.run(frame, everything=True, progress=self._progress)
        return {name: tensor for name, tensor in tensors.items() if tensor.dtype.kind == "i"}

    def close(self) -> None:
        try:
            self._plain.close()
            if self._tracing is not None:
                self._tracing.close()
        finally:
            self._device.close()


class BoardEngine(ProgramEngine):
    """A program on the board's one accelerator, where sessions take turns frame by frame."""

    def __init__(
        self, program: Program, bitstream: PathLike | None, progress: Progress | None
    ) -> None:
        from convloom.runtime.board import BoardDevice

        self._lock = BoardDevice.turn
        with self._lock:
            device = BoardDevice(program.board, bitstream)
            clocked = replace(program.board, clock_mhz=device.clock_mhz)
            super().__init__(replace(program, board=clocked), device, progress)

    def run(self, frame: Frame) -> Frame:
        with self._lock:
            return super().run(frame)

    def run_pixels(self, pixels: Pixels) -> Frame:
        with self._lock:
            return super().run_pixels(pixels)

    def trace(self, frame: Frame) -> Frame:
        with self._lock:
            return super().trace(frame)

    def close(self) -> None:
        with self._lock:
            super().close()
