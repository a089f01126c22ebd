"""Runs a program: its segments on a device, and the other nodes by their reference kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from convloom.contract.isa import Unit
from convloom.contract.segment import Segment
from convloom.errors import UsageError
from convloom.graph.core import Array, Node, TensorType
from convloom.graph.ops.integer import Quantize
from convloom.graph.ops.layout import Transpose
from convloom.runtime.device import Device
from convloom.runtime.driver import Driver, LoadedSegment
from convloom.runtime.program import Program, check_instruction_set
from convloom.runtime.report import Measurement, Report, make_report

Progress = Callable[[str, int, int], None]
"""Told the layer at work, then the compute instructions that are finished, and their total."""
_TO_NCHW = Transpose((0, 3, 1, 2))


def _reads(step: Node | Segment) -> tuple[str, ...]:
    return step.inputs if isinstance(step, Node) else tuple(port.tensor for port in step.inputs)


class Executor:
    """Holds a program in a device's memory, ready for frames. Without a device, all is NumPy."""

    def __init__(self, program: Program, device: Device | None = None) -> None:
        self.report: Report | None = None
        """Of the last frame, if it ran to its end on a device."""
        self._program = program
        self._steps = program.graph.nodes if device is None else program.steps
        self._last_read = {name: step for step in self._steps for name in _reads(step)}
        for name in program.graph.outputs:
            self._last_read.pop(name, None)
        self._loaded: dict[Segment, LoadedSegment] = {}
        self._driver: Driver | None = None
        self._closed = False
        if device is None:
            return
        check_instruction_set(program)
        self._driver = Driver(device, program.board)
        try:
            for segment in program.segments:
                self._loaded[segment] = self._driver.load(segment)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the program's buffers. The device stays open."""
        self._closed = True
        while self._loaded:
            self._loaded.popitem()[1].free()

    def run(
        self,
        inputs: Mapping[str, Array],
        *,
        everything: bool = False,
        progress: Progress | None = None,
    ) -> dict[str, Array]:
        """One frame's outputs or, with `everything`, each tensor that reaches the host."""
        expected = self._program.graph.inputs
        if inputs.keys() != expected.keys():
            raise UsageError(f"the program's inputs are {list(expected)}, not {list(inputs)}")
        for name, values in inputs.items():
            if (given := TensorType(values.shape, values.dtype.name)) != expected[name]:
                raise UsageError(f"the input {name!r} must be {expected[name]}, not {given}")
        return self._run(dict(inputs), everything, progress)

    def run_pixels(self, pixels: Array, progress: Progress | None = None) -> dict[str, Array]:
        """The outputs for what the program's `Preprocess.pixels` gives: uint8, HxWxC."""
        graph, preprocess = self._program.graph, self._program.preprocess
        if preprocess is None or len(graph.inputs) != 1:
            raise UsageError("a photo needs a program with one input and with pre-processing")
        ((name, tensor),) = graph.inputs.items()
        shape = pixels.shape if preprocess.channels_last else np.roll(pixels.shape, 1)
        fits = pixels.dtype == np.uint8 and tensor.shape == (1, *shape)
        if not fits or self._pixel_tensor is None:
            return self.run({name: preprocess.tensor(pixels)}, progress=progress)
        return self._run({self._pixel_tensor: pixels}, False, progress)

    @cached_property
    def _pixel_tensor(self) -> str | None:
        """The quantized input, if it is exactly pixel - 128 and goes to `pixels` ports alone."""
        graph, preprocess = self._program.graph, self._program.preprocess
        (name,) = graph.inputs
        if preprocess is None or len(graph.consumers[name]) != 1:
            return None
        (node,) = graph.consumers[name]
        if preprocess.channels_last:
            if (
                node.op != _TO_NCHW
                or name in graph.outputs
                or len(graph.consumers[node.output]) != 1
            ):
                return None
            name, (node,) = node.output, graph.consumers[node.output]
            preprocess = replace(preprocess, channels_last=False)
        if not isinstance(node.op, Quantize) or {name, node.output} & set(graph.outputs):
            return None
        for step in self._steps:
            if node.output in _reads(step) and (
                isinstance(step, Node)
                or not all(port.layout.pixels for port in step.inputs if port.tensor == node.output)
            ):
                return None
        levels = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
        quantized = node.op.run(preprocess.tensor(levels.repeat(len(node.op.scale), axis=2)))
        return node.output if (quantized == np.arange(-128, 128)).all() else None

    def _run(
        self, tensors: dict[str, Array], everything: bool, progress: Progress | None
    ) -> dict[str, Array]:
        """Given pixels in the input's place, it leaves out the nodes that would make them."""
        if self._closed:
            raise UsageError("the session is closed")
        graph = self._program.graph
        pixels = tensors.keys() != graph.inputs.keys()
        self.report = None
        runs: list[tuple[Segment, Measurement]] = []
        host_nodes = []
        for step in self._steps:
            if isinstance(step, Segment):
                assert self._driver is not None
                listener = progress and self._listener(step, progress)
                outputs, measured = self._driver.run(self._loaded[step], tensors, listener)
                tensors |= outputs
                runs.append((step, measured))
            elif step.output not in tensors and not (pixels and step.inputs == tuple(graph.inputs)):
                tensors[step.output] = step.op.run(*(tensors[name] for name in step.inputs))
                host_nodes.append(step)
            for name in () if everything else _reads(step):
                if self._last_read.get(name) is step:
                    tensors.pop(name, None)
        if self._driver is not None:
            self.report = make_report(self._program.board, runs, host_nodes)
        names = [name for name in graph.types if name in tensors] if everything else graph.outputs
        # Copies, since a kernel may return a view of an input or of one of the program's constants.
        return {name: np.array(tensors[name], order="C") for name in names}

    @cached_property
    def _computes_before(self) -> dict[Segment | None, int]:
        """The compute instructions ahead of each segment. Under `None`, all of them."""
        segments = self._program.segments
        counts = (each.streams[Unit.COMPUTE].count for each in segments)
        return dict(zip((*segments, None), accumulate(counts, initial=0), strict=True))

    def _listener(self, segment: Segment, progress: Progress) -> Callable[[int], None]:
        before, total = self._computes_before[segment], self._computes_before[None]
        return lambda done: progress(
            segment.layer_of(Unit.COMPUTE, done).name, before + done, total
        )
