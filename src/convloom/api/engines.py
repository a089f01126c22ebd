"""The back ends: what runs one frame of a model or a program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from convloom.api.frames import Frame
from convloom.api.model import Model
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.execute import execute
from convloom.runtime.device import Device
from convloom.runtime.executor import Executor, Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.photos import Pixels

DEFAULT_BACKEND = "reference"


class Engine(Protocol):
    """A network made ready on one back end."""

    @property
    def report(self) -> Report | None:
        """The last frame's counters, on a back end that has them."""

    def run(self, frame: Frame) -> Frame:
        """The outputs, in order."""

    def run_pixels(self, pixels: Pixels) -> Frame:
        """The outputs for a photo that the network's `Preprocess.pixels` has prepared."""

    def trace(self, frame: Frame) -> Frame:
        """Every layer's tensor."""

    def close(self) -> None:
        """Release what the back end holds."""


class FloatReference:
    """A model on the operators' own NumPy kernels."""

    report = None

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, frame: Frame) -> Frame:
        return execute(self._model.graph, frame)

    def run_pixels(self, pixels: Pixels) -> Frame:
        assert self._model.preprocess is not None
        (name,) = self._model.graph.inputs
        return self.run({name: self._model.preprocess.tensor(pixels)})

    def trace(self, frame: Frame) -> Frame:
        graph = self._model.graph
        tensors = execute(graph, frame, keep=graph.producers)
        return {name: tensors[name] for name in graph.producers}

    def close(self) -> None:
        """NumPy holds nothing between frames."""


class ProgramEngine:
    """A program on a device, which it then owns, or without one on the NumPy kernels."""

    def __init__(self, program: Program, device: Device | None, progress: Progress | None) -> None:
        self._program, self._device, self._progress = program, device, progress
        try:
            self._plain = self._last = Executor(program, device)
        except BaseException:
            if device is not None:
                device.close()
            raise
        self._tracing = self._plain if device is None else None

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
            if self._device is not None:
                self._device.close()


class BoardEngine(ProgramEngine):
    """A program on the board's one accelerator, where sessions take turns frame by frame."""

    def __init__(
        self, program: Program, bitstream: PathLike | None, progress: Progress | None
    ) -> None:
        from convloom.runtime.board import BoardDevice

        self._turn = BoardDevice.turn
        with self._turn:
            device = BoardDevice(program.board, bitstream)
            clocked = replace(program.board, clock_mhz=device.clock_mhz)
            super().__init__(replace(program, board=clocked), device, progress)

    def run(self, frame: Frame) -> Frame:
        with self._turn:
            return super().run(frame)

    def run_pixels(self, pixels: Pixels) -> Frame:
        with self._turn:
            return super().run_pixels(pixels)

    def trace(self, frame: Frame) -> Frame:
        with self._turn:
            return super().trace(frame)

    def close(self) -> None:
        with self._turn:
            super().close()


def _open_sim(program: Program, stall_seed: int | None, progress: Progress | None) -> Device:
    from convloom.simulation.sim import SimDevice

    return SimDevice(program.board)


def _open_rtl(program: Program, stall_seed: int | None, progress: Progress | None) -> Device:
    from convloom.simulation.rtl import RtlDevice

    def on_build() -> None:
        if progress:
            progress(f"building the RTL of {program.board.name}, once", 0, 0)

    return RtlDevice(program.board, stall_seed=stall_seed, on_build=on_build)


_HOSTS: dict[str, Callable[[Model], Engine]] = {"reference": FloatReference}
_DEVICES = {"sim": _open_sim, "rtl": _open_rtl}


def check_backend(backend: str, *, compiled: bool) -> None:
    """Refuses a back end that cannot run a program, or with `compiled` false a model."""
    for_programs = ["reference", *_DEVICES, "board"]
    if backend not in (*_HOSTS, *for_programs):
        raise UsageError(
            f"the back end {backend!r} is not available. A model runs on {', '.join(_HOSTS)}, "
            f"and a compiled program on {', '.join(for_programs)}"
        )
    if backend not in (for_programs if compiled else _HOSTS):
        raise UsageError(
            f"the back end {backend} runs a compiled program, and this is a float model. "
            "First run: convloom compile MODEL --board BOARD --calibration DIR -o NET.loom"
        )


def open_engine(
    network: Model | Program,
    backend: str,
    stall_seed: int | None,
    progress: Progress | None,
    bitstream: PathLike | None = None,
) -> Engine:
    """The network on the back end of that name, and never on another."""
    check_backend(backend, compiled=isinstance(network, Program))
    if stall_seed is not None and backend != "rtl":
        raise UsageError(f"stall_seed stalls the buses of the rtl back end, but this is {backend}")
    if bitstream is not None and backend != "board":
        raise UsageError(f"--bitstream is for --backend board, but the back end is {backend}")
    if isinstance(network, Model):
        return _HOSTS[backend](network)
    if backend == "board":
        return BoardEngine(network, bitstream, progress)
    device = _DEVICES[backend](network, stall_seed, progress) if backend in _DEVICES else None
    return ProgramEngine(network, device, progress)
