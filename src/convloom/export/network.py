"""A network as the data that the native runtime opens: a `.network` file."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import astuple
from typing import Any

import numpy as np

from convloom.backends.cpu import lowering as kernels
from convloom.backends.cpu.operators import MAP_LOWERINGS, has_kernel
from convloom.backends.cpu.steps import StepBuilder, address
from convloom.contract.segment import Segment
from convloom.errors import UsageError
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.heads.base import Head
from convloom.native.codes import LAYER_FIELDS, UnsupportedError
from convloom.native.file import Writer
from convloom.native.lowering import CHANNELS_LAST, Lowering
from convloom.native.rows import LONGEST_PRODUCT
from convloom.runtime.plan import work_of
from convloom.runtime.program import Program
from convloom.vision.preprocess import Placement, Preprocess


def board_network(program: Program) -> bytes:
    """A program's whole plan, for its accelerator."""
    work = [work_of(step, program.graph, program.segments) for step in program.plan.steps]
    segments = [each for each in work if isinstance(each, Segment)]

    def add(lowering: Lowering, each: Node | Segment) -> None:
        return lowering.segment(each) if isinstance(each, Segment) else lowering.node(each)

    file = _host_records(program.graph, work, add, program.preprocess, program.postprocess)
    file.words(len(segments))
    file.text(program.board.name)
    file.words(program.isa_version, *astuple(program.board.accelerator))
    for segment in segments:
        file.array(segment.image, np.uint8)
        file.size(segment.scratch_bytes)
        file.words(*(stream.offset_bytes for stream in segment.streams))
        file.words(*(stream.count for stream in segment.streams), len(segment.layers))
        for layer in segment.layers:
            file.text(layer.name)
            file.words(*layer.ends)
    file.words(0)
    return file.finish()


def cpu_network(graph: Graph, preprocess: Preprocess | None, head: Head | None) -> bytes:
    """A model's or a program's graph, with its convolutions and pools for the cpu kernels."""
    layers: list[_Layer] = []

    def add(lowering: Lowering, node: Node) -> None:
        if _is_layer(graph, node):
            layers.append(_Layer(lowering, node))
        else:
            lowering.node(node)

    file = _host_records(graph, graph.nodes, add, preprocess, head)
    file.words(0, len(layers))
    for layer in layers:
        layer.write(file)
    return file.finish()


def _host_records(
    graph: Graph,
    work: Iterable[Any],
    add: Callable[[Lowering, Any], None],
    preprocess: Preprocess | None,
    head: Head | None,
) -> Writer:
    if head and preprocess:
        size = preprocess.size
        head.check_placement(Placement(size, size, size, (0, 0)))
    where = ""
    try:
        lowering = Lowering(graph)
        for each in work:
            where = f", in node {each.name!r}" if isinstance(each, Node) else ""
            add(lowering, each)
        where = ""
        return lowering.finish(preprocess, head)
    except UnsupportedError as error:
        raise UsageError(
            f"cannot export the network, since the C runtime lacks {error}{where}. Cut the model "
            "before that with --outputs, or run it from Python"
        ) from error


def _is_layer(graph: Graph, node: Node) -> bool:
    """Whether a kernel runs it. A DFL's short sum is left to the head, which needs few of them."""
    op, shape = node.op, graph.types[node.output].shape
    if isinstance(op, Quantize | Dequantize) or not has_kernel(graph, node):
        return False
    if isinstance(op, Conv) and op.window.kernel == (1, 1) and op.activation is None:
        return shape[0] == 1 and (len(op.weight) > 1 or op.weight.size > LONGEST_PRODUCT)
    return isinstance(op, Linear) or (type(op) in MAP_LOWERINGS and shape[0] == 1)


class _Layer(StepBuilder):
    """One node as steps of the cpu kernels. The library packs the weights for its processor."""

    def __init__(self, lowering: Lowering, node: Node) -> None:
        super().__init__()
        self._arrays: dict[int | None, Array] = {None: np.empty(0)}
        is_linear = isinstance(node.op, Linear)
        order, (source, *rest) = (0, 1) if is_linear else CHANNELS_LAST, node.inputs
        shape = lowering.graph.types[node.output].shape
        operands = [
            lowering.values[source],
            *(lowering.values[x].broadcast_to(shape) for x in rest),
        ]
        self._reads = [each.dense(order) for each in operands]
        self._result = lowering.dense(node.output, order)
        lowering.outside([self._result], self._reads)
        maps = [
            np.empty([v.shape[a] for a in order], v.kind.lower())
            for v in (self._result, *self._reads)
        ]
        if isinstance(node.op, Linear):
            self._steps = kernels.linear(self, node.op, *maps)
        else:
            self._steps = MAP_LOWERINGS[type(node.op)](self, node.op, *(each[0] for each in maps))

    def constant(self, values: Any, dtype: Any) -> Array:
        array = super().constant(values, dtype)
        self._arrays[address(array)] = array
        return array

    def write(self, file: Writer) -> None:
        """As runtime/layers.c reads it."""

        def array(pointer: int | None) -> None:
            file.array(self._arrays[pointer], self._arrays[pointer].dtype)

        file.words(len(self._steps), len(self._reads) - 1)
        for step in self._steps:
            file.words(*(getattr(step, name) for name in LAYER_FIELDS))
            for activation in (step.before, step.after):
                file.words(activation.function)
                for value in (activation.low, activation.high, activation.offset):
                    file.real(value)
                array(activation.slopes)
            for pointer in (
                step.weights,
                step.second,
                step.pad_value,
                step.coefficients,
                step.table,
            ):
                array(pointer)
        for view in (self._reads[0], self._result, *self._reads[1:]):
            file.place(view)
