"""Lowers a frame to the native runtime's steps: the image, the host's nodes and the head."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from convloom.contract.segment import Segment
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.graph.ops.layout import Transpose
from convloom.heads.base import Head
from convloom.native import heads, operators
from convloom.native.codes import CODES, UnsupportedError
from convloom.native.file import Writer
from convloom.native.recorder import Recorder
from convloom.native.steps import Step
from convloom.native.values import Value
from convloom.native.views import Buffer, View, kind_of
from convloom.passes.intervals import Block, pack
from convloom.vision.preprocess import Preprocess

CHANNELS_LAST = 0, 2, 3, 1
_TO_NCHW = Transpose((0, 3, 1, 2))
_ALIGNMENT_BYTES = 64


def preprocess_words(steps: Preprocess) -> list[int]:
    """`loom_preprocess` of runtime/resize.h."""
    colours = "GREY" if len(steps.mean) == 1 else "BGR" if steps.bgr else "RGB"
    codes = (CODES[name.upper()] for name in (steps.resize, steps.interpolation, colours))
    return [*steps.size, *steps.frame, *codes, steps.fill, steps.round_sides, steps.centred]


def takes_images(graph: Graph, steps: Preprocess | None) -> bool:
    """Whether the graph's one input is what this pre-processing gives."""
    if steps is None or len(graph.inputs) != 1:
        return False
    shape = (
        (*steps.size, len(steps.mean)) if steps.channels_last else (len(steps.mean), *steps.size)
    )
    return [tensor.shape for tensor in graph.inputs.values()] == [(1, *shape)]


class Lowering:
    """Is given a graph's nodes and segments in order, and then writes their records."""

    def __init__(self, graph: Graph) -> None:
        for name in (*graph.inputs, *graph.outputs):
            if graph.types[name].dtype != "float32":
                raise UnsupportedError(f"an input or output such as {name!r}, {graph.types[name]}")
        self.graph, self.recorder = graph, Recorder()
        self.spaces: list[Buffer] = []
        """Those after the arena."""
        self.inputs = {name: View.dense(t.shape, "FLOAT32") for name, t in graph.inputs.items()}
        self.outputs: dict[str, View] = {}
        self.pixels: View | None = None
        self.steps: list[Step] = []
        """Those that are written, in their order."""
        self.head_steps = 0
        self.values: dict[str, Value] = {}
        self._lowered: set[Node] = set()
        self._outside = 0
        for name, view in self.inputs.items():
            self.define(name, view)

    def define(self, name: str, view: View) -> None:
        """Say where a tensor lies."""
        self.values[name] = Value(self.recorder, view, view.shape, self.graph.types[name].dtype)

    def node(self, node: Node) -> None:
        """Lower one node, or raise `UnsupportedError` and add no step."""
        steps, inputs = self.recorder.steps, [self.values[name] for name in node.inputs]
        first = len(steps)
        try:
            self.values[node.output] = operators.lower(self.graph, node, self.recorder, inputs)
        except UnsupportedError:
            del steps[first:]
            raise
        self._lowered.add(node)
        for step in steps[first:]:
            step.node = node.name

    def outside(self, results: Sequence[View], operands: Sequence[View]) -> None:
        """Add a step that whoever runs the frame must run. They are numbered in order."""
        self.recorder.add(Step("OUTSIDE", results, operands, index=self._outside))
        self._outside += 1

    def space(self, buffer: Buffer) -> Buffer:
        """Take a buffer out of the arena."""
        buffer.space = CODES["REGIONS"] + len(self.spaces)
        self.spaces.append(buffer)
        return buffer

    def segment(self, segment: Segment) -> None:
        """Add a segment, whose regions are the next two spaces."""
        source, sink = (
            self.space(Buffer(size)) for size in (segment.input_bytes, segment.output_bytes)
        )
        inputs = [View.of_port(source, port.offset_bytes, port.layout) for port in segment.inputs]
        outputs = [View.of_port(sink, port.offset_bytes, port.layout) for port in segment.outputs]
        for port, view in zip(segment.inputs, inputs, strict=True):
            self.recorder.write(view, self.values[port.tensor].term)
        self.outside(outputs, inputs)
        for port, view in zip(segment.outputs, outputs, strict=True):
            self.define(port.tensor, view)

    def finish(self, preprocess: Preprocess | None, head: Head | None) -> Writer:
        """The host's records. Without pre-processing there is no image, and so no head."""
        graph, lowered = self.graph, heads.LoweredHead()
        self.outputs = {name: self.values[name].dense() for name in graph.outputs}
        if preprocess and takes_images(graph, preprocess):
            self.pixels = self._take_image(preprocess)
            lowered = self._head(head, preprocess) if head else lowered
        outputs = {view.buffer for view in self.outputs.values()}
        first = self._needed(lowered.reads)
        self.steps, self.head_steps = list(first | self._needed(outputs)), len(first)

        file = Writer()
        file.words(CODES["REGIONS"] + len(self.spaces), 0)
        for size in (
            self._place_buffers(outputs | lowered.reads),
            *(b.size_bytes for b in self.spaces),
        ):
            file.size(size)
        for tensors in (self.inputs, self.outputs):
            file.words(len(tensors))
            for name, view in tensors.items():
                file.text(name)
                file.array(view.shape, np.uint32)
                file.place(view)
        file.words(self.pixels is not None)
        if preprocess and self.pixels:
            file.array(preprocess_words(preprocess), np.uint32)
            file.place(self.pixels)
        file.words(len(self.steps))
        for step in self.steps:
            file.step(step)
        file.words(self.head_steps)
        lowered.write(file)
        return file

    def _head(self, head: Head, preprocess: Preprocess) -> heads.LoweredHead:
        if type(head) not in heads.LOWERINGS:
            raise UnsupportedError(f"the head {head.name!r}")
        values, producers = self.values, map(self.graph.producers.get, self.graph.outputs)
        integers = {
            node.output: (values[node.inputs[0]], node.op.scale, node.op.zero_point)
            for node in producers
            if node in self._lowered and isinstance(node.op, Dequantize)
        }
        outputs = {name: values[name] for name in self.graph.outputs}
        return heads.LOWERINGS[type(head)](
            head, heads.Outputs(self.recorder, outputs, integers, preprocess.size)
        )

    def _quantizing(self, preprocess: Preprocess) -> list[Node]:
        """The nodes that do nothing but quantize the input, if they are all that reads it."""
        graph, chain, (name,) = self.graph, [], self.graph.inputs
        for _ in range(1 + preprocess.channels_last):
            readers = graph.consumers[name]
            if len(readers) != 1 or readers[0] not in self._lowered or name in graph.outputs:
                return []
            chain.append(readers[0])
            name = readers[0].output
        *moves, last = (node.op for node in chain)
        return chain if isinstance(last, Quantize) and moves in ([], [_TO_NCHW]) else []

    def _take_image(self, preprocess: Preprocess) -> View:
        """Where the resized image goes. One table takes its pixels on, unless a port takes them."""
        channels, chain, steps = (
            len(preprocess.mean),
            self._quantizing(preprocess),
            self.recorder.steps,
        )
        ramp = np.arange(256, dtype=np.uint8).reshape(1, 256, 1).repeat(channels, axis=2)
        levels: Array = preprocess.tensor(ramp)
        for node in chain:
            levels = node.op.run(levels)
        target = self.values[chain[-1].output if chain else next(iter(self.inputs))].view()
        for step in target.buffer.writers:
            step.entry = "FROM_TENSORS"
        readers = [step for step in steps if target.buffer in step.reads]
        if chain and len(readers) == 1 and (levels == np.arange(-128, 128)).all():
            port = readers[0].results[0]
            if port.kind == "PIXEL" and readers[0].formula is target:
                readers[0].entry = "FROM_TENSORS"
                return replace(port, kind="UINT8").transposed(CHANNELS_LAST)
        pixels = View.dense((1, *preprocess.size, channels), "UINT8")
        index = Value(self.recorder, pixels, pixels.shape) + 256 * np.arange(channels)
        if chain or not preprocess.channels_last:
            target, levels = target.transposed(CHANNELS_LAST), levels.transpose(CHANNELS_LAST)
        self.recorder.write(target, index.apply("ENTRY", index, table=levels[0, 0].T.ravel()).term)
        steps[-1].entry = "FROM_IMAGE"
        steps.insert(0, steps.pop())
        return pixels

    def _needed(self, buffers: Collection[Buffer]) -> dict[Step, None]:
        """The steps that make these buffers, and all that are outside, in order."""
        wanted, steps = set(buffers), []
        for step in reversed(self.recorder.steps):
            if step.kernel == "OUTSIDE" or wanted & step.writes:
                wanted |= step.reads
                steps.append(step)
        return dict.fromkeys(reversed(steps))

    def _place_buffers(self, kept: Collection[Buffer]) -> int:
        """Gives each of the arena's buffers a place for its lifetime. Returns the arena's size."""
        given = (*self.inputs.values(), *filter(None, [self.pixels]))
        lives = {view.buffer: [0, 0] for view in given}
        for at, step in enumerate(self.steps, start=1):
            for view in (*step.results, *step.operands):
                lives.setdefault(view.buffer, [at, at])[1] = at
        for buffer in lives.keys() & kept:
            lives[buffer][1] = len(self.steps) + 1
        own = [buffer for buffer in lives if buffer.space == CODES["ARENA"]]
        offsets, size = pack([Block(b.size_bytes, *lives[b]) for b in own], _ALIGNMENT_BYTES)
        for buffer, offset in zip(own, offsets, strict=True):
            buffer.offset_bytes = offset
        return size

    def dense(self, name: str, order: Sequence[int] | None = None) -> View:
        """A new buffer for a tensor that a step outside makes."""
        tensor = self.graph.types[name]
        self.define(name, view := View.dense(tensor.shape, kind_of(tensor.dtype), order))
        return view
