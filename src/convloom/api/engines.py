"""The back ends: what runs one frame of a model or a program."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from convloom.api.frames import Frame
from convloom.api.model import Model
from convloom.backends import FOLDERS, NUMPY, Options, Runner, open_runner
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Array, Graph, Node
from convloom.graph.execute import steps
from convloom.runtime.device import Device
from convloom.runtime.executor import Executor, Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.photos import Pixels

DEFAULT_BACKEND = "cpu"


class Engine(Protocol):
    """A network made ready on one back end."""

    @property
    def report(self) -> Report | None:
        """The last frame's counters, on a back end that has them."""

    @property
    def placement(self) -> Mapping[str, str]:
        """Where each node runs."""

    def run(self, frame: Frame) -> Frame:
        """The outputs, in order."""

    def run_pixels(self, pixels: Pixels) -> Frame:
        """The outputs for a photo that the network's `Preprocess.pixels` has prepared."""

    def trace(self, frame: Frame) -> Frame:
        """Every layer's tensor."""

    def close(self) -> None:
        """Release what the back end holds."""


class _Reference:
    """A `Runner` on the operators' own NumPy kernels."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.placement = dict.fromkeys((node.name for node in graph.nodes), NUMPY)
        self.seconds: dict[str, float] = {}

    def run(self, inputs: Mapping[str, Array]) -> Frame:
        found, start = dict(inputs), time.perf_counter()
        for node, value in steps(self._graph, inputs):
            if node.output in self._graph.outputs:
                found[node.output] = value
            self.seconds[node.name], start = time.perf_counter() - start, time.perf_counter()
        return {name: found[name] for name in self._graph.outputs}

    def close(self) -> None:
        """NumPy holds nothing between frames."""


def _copied(tensors: Frame) -> Frame:
    """A runner's results may lie in memory that its next frame uses."""
    return {name: tensor.copy() for name, tensor in tensors.items()}


class HostEngine:
    """A model's or a program's graph on a back end of the host."""

    report = None

    def __init__(self, network: Model | Program, options: Options) -> None:
        self._network, self._options = network, options
        self.runner = self._open(network.graph)
        self._tracing: Runner | None = None

    def _open(self, graph: Graph) -> Runner:
        if self._options.backend == NUMPY:
            return _Reference(graph)
        return open_runner(graph, self._options)

    @property
    def placement(self) -> Mapping[str, str]:
        return self.runner.placement

    def run(self, frame: Frame) -> Frame:
        return _copied(self.runner.run(frame))

    def run_pixels(self, pixels: Pixels) -> Frame:
        assert self._network.preprocess is not None
        (name,) = self._network.graph.inputs
        return self.run({name: self._network.preprocess.tensor(pixels)})

    def trace(self, frame: Frame) -> Frame:
        if self._tracing is None:
            graph = self._network.graph
            names = tuple(graph.producers)
            if isinstance(self._network, Program):
                names = tuple(n for n, t in graph.types.items() if t.dtype.startswith("int"))
            self._tracing = self._open(replace(graph, outputs=names))
        return _copied(self._tracing.run(frame))

    def close(self) -> None:
        self.runner.close()
        if self._tracing is not None:
            self._tracing.close()


class ProgramEngine:
    """A program on a device, which it then owns."""

    def __init__(self, program: Program, device: Device, progress: Progress | None) -> None:
        self._program, self._device, self._progress = program, device, progress
        try:
            self._plain = self._last = Executor(program, device)
        except BaseException:
            device.close()
            raise
        self._tracing: Executor | None = None

    @property
    def placement(self) -> Mapping[str, str]:
        hosted = {step.name for step in self._program.steps if isinstance(step, Node)}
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


_DEVICES = {"sim": _open_sim, "rtl": _open_rtl}
_FOR_MODELS = (NUMPY, *FOLDERS)
_FOR_PROGRAMS = (NUMPY, "cpu", *_DEVICES, "board")
_WITH_DEVICES = ("opencl", "opencl-fp16", "vulkan", "openvino")
_WITH_TUNER = ("opencl", "opencl-fp16", "vulkan")


def check_backend(backend: str, *, compiled: bool) -> None:
    """Refuses a back end that cannot run a program, or with `compiled` false a model."""
    if backend in (_FOR_PROGRAMS if compiled else _FOR_MODELS):
        return
    if backend in _FOR_PROGRAMS:
        raise UsageError(
            f"the back end {backend} runs a compiled program, and this is a float model. "
            "First run: convloom compile MODEL --board BOARD --calibration DIR -o NET.loom"
        )
    fault = "runs only float models" if backend in _FOR_MODELS else "is not available"
    raise UsageError(
        f"the back end {backend!r} {fault}. A model runs on {', '.join(_FOR_MODELS)}, "
        f"and a compiled program on {', '.join(_FOR_PROGRAMS)}"
    )


def open_engine(
    network: Model | Program,
    options: Options,
    stall_seed: int | None = None,
    bitstream: PathLike | None = None,
) -> Engine:
    """The network on the back end that `options` names, and never on another."""
    backend, progress = options.backend, options.progress
    check_backend(backend, compiled=isinstance(network, Program))
    if stall_seed is not None and backend != "rtl":
        raise UsageError(f"stall_seed stalls the buses of the rtl back end, but this is {backend}")
    for flag, given, users in (
        ("--bitstream", bitstream is not None, ("board",)),
        ("--device", options.device is not None, _WITH_DEVICES),
        ("--tune", options.tune, _WITH_TUNER),
    ):
        if given and backend not in users:
            raise UsageError(
                f"{flag} is for --backend {' or '.join(users)}, but the back end is {backend}"
            )
    if isinstance(network, Model) or backend in _FOR_MODELS:
        return HostEngine(network, options)
    if backend == "board":
        return BoardEngine(network, bitstream, progress)
    return ProgramEngine(network, _DEVICES[backend](network, stall_seed, progress), progress)
