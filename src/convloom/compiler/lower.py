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
from convloom.compiler.lower_interpolation import interpolation_groups
from convloom.compiler.lower_products import (
    block_max_groups,
    identity_groups,
    pairwise_max,
    product_groups,
    transpose_groups,
    weight_copy,
)
from convloom.compiler.lower_windows import Filter, average_groups, max_groups
from convloom.compiler.twins import pad_for_twins
from convloom.contract.arithmetic import WEIGHT_LIMIT, check_no_overflow
from convloom.contract.hardware import Accelerator
from convloom.contract.layout import MapLayout
from convloom.errors import CompileError
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.integer import INTEGER_TYPES, IntAveragePool, IntConv, IntInterpolate
from convloom.graph.ops.layout import DATA_MOVEMENTS, Concat, DataMovement, Slice
from convloom.graph.ops.pool import MaxPool
from convloom.graph.ops.products import ChannelMax, IntMatMul, IntTranspose
from convloom.graph.window import Window

_MOST_IMAGE_CHANNELS = 4
_WORTH_TWO_POOLS = 0.7
"""A max pool takes rows and then columns if that brings its reads below this share."""


def _is_depthwise(conv: IntConv) -> bool:
    return Filter.of(conv, range(1), range(1)).is_depthwise


class _Lowering:
    def __init__(self, graph: Graph, accelerator: Accelerator) -> None:
        self.graph, self.accelerator = graph, accelerator
        self.folds: dict[str, int] = {}
        self.network = Network()
        self.tensors: dict[str, Tensor] = {}
        self.from_host: set[Tensor] = set()
        self.blocked_images: dict[str, Tensor] = {}
        self.spread: dict[str, Tensor] = {}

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

    def read_residual(self, name: str, channels: int) -> Tensor:
        """A residual. If its one channel is to serve many, it is copied to a whole block."""
        tensor, size = self.read_blocked(name), self.accelerator.word_bytes
        if self.graph.types[name].shape[1] == channels:
            return tensor
        if name not in self.spread:
            block = self.spread[name] = Tensor(
                f"{name} spread", replace(tensor.layout, channels=size)
            )
            self.copy(f"{name} (spread)", tensor, block, lambda values: values.repeat(size, 1))
        return self.spread[name]

    def read_weights(self, node: Node, name: str) -> Tensor:
        """A copy of a map, from which the weight queue may take words as they are."""
        source = self.read_blocked(name)
        weights = Tensor(f"{name} as weights", source.layout)
        self.add_conv(
            f"{node.name} (weights)", weight_copy(source.layout.channels), source, weights
        )
        return weights

    def add_conv(
        self,
        name: str,
        conv: IntConv,
        source: Tensor,
        result: Tensor,
        residual: Tensor | None = None,
        macs: int = 0,
    ) -> None:
        read, made = (each.unfolded or each.layout for each in (source, result))
        groups, dense = folded_groups(conv, read, made, self.accelerator), not _is_depthwise(conv)
        kind = LayerKind.CONV if dense else LayerKind.DEPTHWISE
        layer = Layer(name, kind, source, result, groups, macs, residual, conv.stage, dense)
        self.network.layers.append(layer)

    def conv(self, node: Node, conv: IntConv, result: Tensor) -> None:
        source = (self.read_blocked if _is_depthwise(conv) else self.read)(node.inputs[0])
        conv.check_no_overflow(source.layout.bits)
        residual = self.read_residual(node.inputs[1], len(conv.weight)) if node.inputs[1:] else None
        self.add_conv(node.name, conv, source, result, residual, self.graph.macs(node))

    def matmul(self, node: Node, op: IntMatMul, result: Tensor) -> None:
        source, weights = self.read_blocked(node.inputs[0]), self.read_weights(node, node.inputs[1])
        op.check_no_overflow(source.layout.channels, source.layout.bits)
        groups = product_groups(op.stage, source.layout, weights.layout, self.accelerator)
        kind, macs = LayerKind.MATRIX_PRODUCT, self.graph.macs(node)
        layer = Layer(node.name, kind, source, result, groups, macs, stage=op.stage)
        self.network.layers.append(replace(layer, shares_source=True, weights=weights))

    def transpose(self, node: Node, op: IntTranspose, result: Tensor) -> None:
        source, weights = self.read_blocked(node.inputs[0]), self.read_weights(node, node.inputs[0])
        size, kind = self.accelerator.word_bytes, LayerKind.DATA_MOVEMENT
        identity = Tensor(f"{result.name} identity", MapLayout(size, 1, size, 8, size))
        groups = transpose_groups(weights.layout, result.layout, self.accelerator)
        self.network.layers += [
            Layer(
                f"{node.name} (identity)", kind, source, identity, identity_groups(self.accelerator)
            ),
            Layer(node.name, kind, identity, result, groups, weights=weights),
        ]

    def channel_max(self, node: Node, op: ChannelMax, result: Tensor) -> None:
        """The accumulators compare the blocks, and convolutions then halve the channels."""

        def part(channels: int) -> Tensor:
            layout = replace(result.layout, channels=channels)
            return Tensor(f"{result.name} of {channels}", layout) if channels > 1 else result

        source = self.read_blocked(node.inputs[0])
        channels, groups = block_max_groups(source.layout, self.accelerator)
        made = part(channels)
        self.network.layers.append(Layer(node.name, LayerKind.MAX_POOL, source, made, groups))
        while channels > 1:
            source, conv = made, pairwise_max(channels)
            made = part(channels := len(conv.weight))
            first_half = Tensor(f"{source.name}, halved", made.layout, within=source)
            self.add_conv(f"{node.name} (to {channels})", conv, source, made, first_half)

    def interpolate(self, node: Node, op: IntInterpolate, result: Tensor) -> None:
        source = self.read_blocked(node.inputs[0])
        check_no_overflow(np.full((1, 1), WEIGHT_LIMIT, np.int8), source.layout.bits, op.stage.bias)
        groups = interpolation_groups(op, source.layout, self.accelerator)
        layer = Layer(node.name, LayerKind.RESIZE, source, result, groups, stage=op.stage)
        self.network.layers.append(layer)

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
    IntInterpolate: _Lowering.interpolate,
    IntMatMul: _Lowering.matmul,
    IntTranspose: _Lowering.transpose,
    ChannelMax: _Lowering.channel_max,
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
