"""Runs a program's plan: segments on a device, and host steps by their reference kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate

import numpy as np

from convloom.contract.isa import ISA_VERSION, Region, Unit
from convloom.contract.layout import Bytes
from convloom.contract.segment import Segment
from convloom.errors import UsageError
from convloom.graph.core import Array, Node, TensorType
from convloom.runtime.device import Device
from convloom.runtime.driver import Driver, LoadedSegment
from convloom.runtime.plan import make_plan, tensors_of, work_of
from convloom.runtime.program import Program
from convloom.runtime.report import Measurement, Report, make_report

Progress = Callable[[str, int, int], None]
"""Told the layer at work, then the compute instructions that are finished, and their total."""


class Executor:
    """Holds a program in a device's memory, ready for frames. Without a device, all is NumPy."""

    def __init__(self, program: Program, device: Device | None = None) -> None:
        self.report: Report | None = None
        """Of the last frame, if it ran to its end on a device."""
        self.replays = False
        """Whether segments are skipped and keep their last results, so as to time the host."""
        self._runs: list[tuple[Segment, Measurement]] = []
        self._progress: Progress | None = None
        self._program = program
        self._plan = make_plan(program.graph) if device is None else program.plan
        self._work = [work_of(step, program.graph, program.segments) for step in self._plan.steps]
        self._loaded: dict[Segment, LoadedSegment] = {}
        self._driver: Driver | None = None
        self._closed = False
        if device is None:
            return
        assert program.isa_version == ISA_VERSION, "the program must first be compiled again"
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
        return self._run([inputs[name] for name in expected], False, everything, progress)

    def run_pixels(self, pixels: Array, progress: Progress | None = None) -> dict[str, Array]:
        """The outputs for what the program's `Preprocess.pixels` gives: uint8, HxWxC."""
        graph, preprocess = self._program.graph, self._program.preprocess
        if preprocess is None or len(graph.inputs) != 1:
            raise UsageError("an image needs a program with one input and with pre-processing")
        ((name, tensor),) = graph.inputs.items()
        shape = pixels.shape if preprocess.channels_last else np.roll(pixels.shape, 1)
        fits = pixels.dtype == np.uint8 and tensor.shape == (1, *shape)
        if not fits or not self._takes_pixels:
            return self.run({name: preprocess.tensor(pixels)}, progress=progress)
        return self._run([pixels], True, False, progress)

    def regions(self, segment: Segment) -> tuple[Bytes, Bytes]:
        """The host's view of a segment's input and output regions."""
        buffers = self._loaded[segment].buffers
        return buffers[Region.INPUT].array, buffers[Region.OUTPUT].array

    @contextmanager
    def frame(self, progress: Progress | None, *, from_pixels: bool) -> Iterator[None]:
        """A block that runs the host's steps and calls `run_segment`. It ends with a `report`."""
        if self._closed:
            raise UsageError("the session is closed")
        if self.replays:
            yield
            return
        self.report, self._runs, self._progress = None, [], progress
        yield
        skipped = self._plan.pixel_steps if from_pixels and self._takes_pixels else ()
        nodes = [n for at, n in enumerate(self._work) if isinstance(n, Node) and at not in skipped]
        if self._driver is not None:
            self.report = make_report(self._program.board, self._runs, nodes)

    def run_segment(self, segment: Segment) -> None:
        """Run a segment on what its input region holds."""
        assert self._driver is not None
        if not self.replays:
            listener = self._progress and self._listener(segment, self._progress)
            self._runs.append((segment, self._driver.run_packed(self._loaded[segment], listener)))

    @cached_property
    def _takes_pixels(self) -> bool:
        """Whether pre-processing and the plan's pixel steps together give each pixel less 128."""
        preprocess = self._program.preprocess
        nodes = [work for at in self._plan.pixel_steps if isinstance(work := self._work[at], Node)]
        if preprocess is None or len(nodes) != 1 + preprocess.channels_last:
            return False
        channels = self._program.graph.types[nodes[-1].output].shape[1]
        ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1)
        levels = preprocess.tensor(ramp.repeat(channels, axis=2))
        for node in nodes:
            levels = node.op.run(levels)
        return bool((levels == np.arange(-128, 128)).all())

    def _run(
        self, inputs: list[Array], as_pixels: bool, everything: bool, progress: Progress | None
    ) -> dict[str, Array]:
        """With `as_pixels` the one input is an image, which the pixel steps hand on as it is."""
        graph, plan = self._program.graph, self._plan
        buffers = dict(zip(plan.inputs, inputs, strict=True))
        seen = dict(zip(graph.inputs, inputs, strict=True))
        with self.frame(progress, from_pixels=as_pixels):
            for at, (step, work) in enumerate(zip(plan.steps, self._work, strict=True)):
                given, (read, made) = [buffers[each] for each in step.reads], tensors_of(work)
                if isinstance(work, Segment):
                    self._loaded[work].pack(dict(zip(read, given, strict=True)))
                    self.run_segment(work)
                    results = list(self._loaded[work].unpack().values())
                elif as_pixels and at in plan.pixel_steps:
                    results = given
                else:
                    results = [graph.run(work, *given)]
                buffers.update(zip(step.writes, results, strict=True))
                if everything:
                    seen.update(zip(made, results, strict=True))
        seen.update(zip(graph.outputs, (buffers[each] for each in plan.outputs), strict=True))
        names = [name for name in graph.types if name in seen] if everything else graph.outputs
        # Copies, since a kernel may return a view of an input or of one of the program's constants.
        return {name: np.array(seen[name], order="C") for name in names}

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
