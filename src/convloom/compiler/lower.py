"""Turns a segment's nodes into layers. Concatenations and slices become addressing if they can."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.compiler.capacity import check_instructions, check_node
from convloom.compiler.fold import choose_folds, folded_groups
from convloom.compiler.loop_nests import Layer, LayerKind, Network, Tensor
from convloom.compiler.lower_data_movement import data_movement_groups
from convloom.compiler.lower_windows import Filter, average_groups, max_groups
from convloom.compiler.twins import pad_for_twins
from convloom.contract.hardware import Accelerator
from convloom.contract.layout import MapLayout
from convloom.errors import CompileError
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.integer import INTEGER_TYPES, IntAveragePool, IntConv
from convloom.graph.ops.layout import DATA_MOVEMENTS, Concat, DataMovement, Slice
from convloom.graph.ops.pool import MaxPool
from convloom.graph.window import Window

_MOST_IMAGE_CHANNELS = 4
_WORTH_TWO_POOLS = 0.7
"""A max pool takes rows and then columns if that brings its reads below this share."""


class _Lowering:
    def __init__(self, graph: Graph, accelerator: Accelerator) -> None:
        self.graph, self.accelerator = graph, accelerator
        self.folds: dict[str, int] = {}
        self.network = Network()
        self.tensors: dict[str, Tensor] = {}
        self.from_host: set[Tensor] = set()
        self.blocked_images: dict[str, Tensor] = {}

    def layout(self, name: str) -> MapLayout:
        tensor = self.graph.types[name]
        _, channels, height, width = tensor.shape
        bits = INTEGER_TYPES[tensor.dtype]
        return MapLayout(channels, height, width, bits, self.accelerator.word_bytes)

    def host_layout(self, name: str) -> MapLayout:
        layout = self.layout(name)
        return replace(layout, pixels=layout.bits == 8 and layout.channels <= _MOST_IMAGE_CHANNELS)

    def fold(self, nodes: Sequence[Node]) -> None:
        convs = [node for node in nodes if isinstance(node.op, IntConv)]
        layouts = {node.inputs[0]: self.host_layout(node.inputs[0]) for node in convs}
        layouts |= {node.output: self.layout(node.output) for node in nodes}
        self.folds = choose_folds(self.graph, nodes, layouts, self.accelerator)

    def read(self, name: str) -> Tensor:
        """A node's input. One that the segment does not make comes from the host."""
        if name not in self.tensors:
            self.tensors[name] = Tensor(name, self.host_layout(name))
            self.network.inputs.append(self.tensors[name])
            self.from_host.add(self.tensors[name])
        return self.tensors[name]

    def read_blocked(self, name: str) -> Tensor:
        """A node's input in channel blocks. Only a dense convolution reads interleaved pixels."""
        tensor = self.read(name)
        if not tensor.layout.pixels:
            return tensor
        if name not in self.blocked_images:
            self.blocked_images[name] = Tensor(f"{name} blocked", self.layout(name))
            self.copy(f"{name} (unpack)", tensor, self.blocked_images[name])
        return self.blocked_images[name]

    def copy(
        self,
        name: str,
        source: Tensor,
        result: Tensor,
        how: Callable[[Array], Array] = np.asarray,
        period: tuple[int, int] = (1, 1),
    ) -> None:
        groups = data_movement_groups(how, source.layout, self.accelerator, period)
        self.network.layers.append(Layer(name, LayerKind.DATA_MOVEMENT, source, result, groups))

    def conv(self, node: Node, conv: IntConv, result: Tensor) -> None:
        depthwise = Filter.of(conv, range(1), range(1)).is_depthwise
        source = (self.read_blocked if depthwise else self.read)(node.inputs[0])
        conv.check_no_overflow(source.layout.bits)
        read, made = (each.unfolded or each.layout for each in (source, result))
        self.network.layers.append(
            Layer(
                node.name,
                LayerKind.DEPTHWISE if depthwise else LayerKind.CONV,
                source,
                result,
                folded_groups(conv, read, made, self.accelerator),
                self.graph.macs(node),
                self.read_blocked(node.inputs[1]) if len(node.inputs) > 1 else None,
                conv.stage,
                shares_source=not depthwise,
            )
        )

    def rejoined(self, names: Sequence[str]) -> list[str]:
        """The parts of a concatenation, with the slices of a whole map replaced by that map."""
        parts: list[str] = []
        whole, first, covered = "", 0, 0
        for name in names:
            parts.append(name)
            node = self.graph.producers.get(name) if name in self.tensors else None
            if not (node and isinstance(node.op, Slice) and (node.op.axis, node.op.step) == (1, 1)):
                whole = ""
                continue
            if node.op.start == 0:
                whole, first, covered = node.inputs[0], len(parts) - 1, 0
            if (node.inputs[0], node.op.start) != (whole, covered) or whole not in self.tensors:
                whole = ""
                continue
            covered += self.graph.types[name].shape[1]
            if covered == self.graph.types[whole].shape[1]:
                parts[first:], whole = [whole], ""
        return parts

    def concat(self, node: Node, op: Concat, result: Tensor) -> None:
        """Each part is made in place. A part's last block may leave a gap, which a copy closes."""
        parts = [self.read_blocked(name) for name in self.rejoined(node.inputs)]
        word_bytes = self.accelerator.word_bytes
        starts = np.cumsum([0, *(part.layout.blocks for part in parts)]).tolist()
        whole = result
        if any(part.layout.channels % word_bytes for part in parts[:-1]):
            padded = replace(result.layout, channels=starts[-1] * word_bytes)
            whole = Tensor(f"{result.name} with gaps", padded)
        kept: list[int] = []
        for part, start in zip(parts, starts, strict=False):
            kept += range(start * word_bytes, start * word_bytes + part.layout.channels)
            if part.within is None and part not in self.from_host:
                part.within, part.first_block = whole, start
            else:
                inner = Tensor(f"{part.name} in {result.name}", part.layout, whole, start)
                self.copy(f"{node.name} (copy {part.name})", part, inner)
        if whole is not result:
            self.copy(node.name, whole, result, lambda values: values[:, kept])

    def max_pool(self, node: Node, op: MaxPool, result: Tensor) -> None:
        source, window = self.read_blocked(node.inputs[0]), op.window
        (rows, columns), (top, left, bottom, right) = window.kernel, window.pads
        height, pools = result.layout.height, [(node.name, window, result)]
        if (
            source.layout.height * columns + height * rows
            < _WORTH_TWO_POOLS * height * rows * columns
        ):
            half = Tensor(
                f"{result.name} by rows", replace(result.layout, height=source.layout.height)
            )
            along = Window(
                (1, columns), (1, window.stride[1]), window.dilation, (0, left, 0, right)
            )
            down = Window((rows, 1), (window.stride[0], 1), window.dilation, (top, 0, bottom, 0))
            pools = [(f"{node.name} (rows)", along, half), (node.name, down, result)]
        for name, own, made in pools:
            groups = max_groups(own, made.layout, self.accelerator)
            self.network.layers.append(Layer(name, LayerKind.MAX_POOL, source, made, groups))
            source = made

    def average_pool(self, node: Node, op: IntAveragePool, result: Tensor) -> None:
        source = self.read_blocked(node.inputs[0])
        groups = average_groups(op, source.layout, self.accelerator)
        self.network.layers.append(Layer(node.name, LayerKind.AVERAGE_POOL, source, result, groups))

    def data_movement(self, node: Node, op: DataMovement, result: Tensor) -> None:
        if op.adds_values:  # Only the quantizer knows the zero point, and makes a convolution.
            raise CompileError("the accelerator has no such operator")
        check_instructions(result.layout.blocks * math.prod(op.period), node.name)
        self.copy(node.name, self.read(node.inputs[0]), result, op.run, op.period)

    def slice(self, node: Node, op: Slice, result: Tensor) -> None:
        """A slice that starts at a channel block is a view, unless the host lays out its input."""
        source, word_bytes = self.read(node.inputs[0]), self.accelerator.word_bytes
        if (op.axis, op.step, op.start % word_bytes) == (1, 1, 0) and source not in self.from_host:
            result.within, result.first_block = source, op.start // word_bytes
        else:
            self.data_movement(node, op, result)

    def check(self, node: Node) -> None:
        if type(node.op) not in _LOWERINGS:
            raise CompileError("the accelerator has no such operator")
        check_node(self.graph, node, self.accelerator)

    def node(self, node: Node) -> None:
        layout = replace(self.layout(node.output), fold=self.folds.get(node.output, 1))
        result = Tensor(node.output, layout.folded, unfolded=layout if layout.fold > 1 else None)
        _LOWERINGS[type(node.op)](self, node, node.op, result)
        self.tensors[node.output] = result
        self.network.made.append(result)


_LOWERINGS: dict[type[Operator], Callable[[_Lowering, Node, Any, Tensor], None]] = {
    **dict.fromkeys(DATA_MOVEMENTS, _Lowering.data_movement),
    Slice: _Lowering.slice,
    Concat: _Lowering.concat,
    IntConv: _Lowering.conv,
    MaxPool: _Lowering.max_pool,
    IntAveragePool: _Lowering.average_pool,
}


def _for_each(nodes: Sequence[Node], action: Callable[[Node], None]) -> None:
    for node in nodes:
        try:
            action(node)
        except CompileError as error:
            raise CompileError(f"node {node.name!r} ({type(node.op).__name__}): {error}") from error


def lower(graph: Graph, nodes: Sequence[Node], accelerator: Accelerator) -> Network:
    """The layers of one of `segment_nodes`, and the tensors that they exchange with the host."""
    lowering = _Lowering(graph, accelerator)
    _for_each(nodes, lowering.check)
    lowering.fold(nodes)
    _for_each(nodes, lowering.node)
    inside, outputs, network = set(nodes), set(graph.outputs), lowering.network
    for tensor in (*network.made, *(each for layer in network.layers for each in layer.tensors)):
        tensor.skip_to_root()
    network.outputs = [
        tensor
        for tensor in network.made
        if tensor.name in outputs or not inside.issuperset(graph.consumers[tensor.name])
    ]
    pad_for_twins(network, accelerator)
    return network
