"""Runs a program's instructions on the accelerator, or on a simulation of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from convloom.api.frames import Frame, copied
from convloom.api.native_host import Decode, NativeHost, in_numpy, library_for
from convloom.api.upgrading import with_current_instructions
from convloom.backends import NUMPY
from convloom.contract.segment import Segment
from convloom.files import PathLike
from convloom.heads.base import Limits
from convloom.native.frames import Accelerated
from convloom.runtime.device import Device
from convloom.runtime.executor import Executor, Progress
from convloom.runtime.plan import work_of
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
            self._native = self._open_native()
        except BaseException:
            device.close()
            raise
        self._tracing: Executor | None = None

    def _open_native(self) -> NativeHost | None:
        program, executor = self._program, self._plain
        if not program.graph.is_quantized or (library := library_for(program.graph)) is None:
            return None
        work = [
            Accelerated(each, executor.regions(each), partial(executor.run_segment, each))
            if isinstance(each := work_of(step, program.graph, program.segments), Segment)
            else each
            for step in program.plan.steps
        ]
        return NativeHost(library, program, work)

    @property
    def placement(self) -> Mapping[str, str]:
        hosted = dict.fromkeys((node.name for node in self._program.host_nodes), NUMPY)
        hosted |= self._native.placement if self._native else {}
        return {n.name: hosted.get(n.name, "accelerator") for n in self._program.graph.nodes}

    @property
    def report(self) -> Report | None:
        return self._last.report

    def run(self, frame: Frame) -> Frame:
        self._last = self._plain
        if self._native is None:
            return self._plain.run(frame, progress=self._progress)
        with self._plain.frame(self._progress, from_pixels=False):
            return copied(self._native.frames.run(frame))

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        self._last = self._plain
        if not (self._native and self._native.takes_images):
            return in_numpy(self._program, self._plain.run_pixels(pixels, self._progress), limits)
        with self._plain.frame(self._progress, from_pixels=True):
            return self._native.start(pixels, limits)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """A block in which the accelerator is skipped, and seems to give its last results again."""
        self._plain.replays = True
        try:
            yield
        finally:
            self._plain.replays = False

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
        self._native = None  # It holds views of the device's memory.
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

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        with self._lock:
            return super().start(pixels, limits)

    def trace(self, frame: Frame) -> Frame:
        with self._lock:
            return super().trace(frame)

    def close(self) -> None:
        with self._lock:
            super().close()
