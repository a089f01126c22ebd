"""Which nodes the kernels can run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convloom.backends.cpu import attention, exact, lowering
from convloom.graph.core import Graph, Node, Operator
from convloom.graph.ops import elementwise, layout, products
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.integer import Dequantize, IntAveragePool, IntConv, Quantize
from convloom.graph.ops.pool import AveragePool, MaxPool

MAP_LOWERINGS: dict[type[Operator], Callable[..., list[Any]]] = {
    Conv: lowering.conv,
    IntConv: lowering.conv,
    MaxPool: lowering.max_pool,
    AveragePool: lowering.average_pool,
    IntAveragePool: lowering.integer_pool,
    elementwise.ChannelScale: lowering.channel_scale,
    Quantize: lowering.convert,
    Dequantize: lowering.convert,
}
"""How to lower each operator whose tensors are all channels-last maps."""
ATTENTION_LOWERINGS: dict[type[Operator], Callable[..., list[Any]]] = {
    products.IntMatMul: attention.product,
    products.IntTranspose: attention.transpose,
    products.ChannelMax: attention.channel_max,
}
"""The same for those that an export leaves to the native runtime."""
ARITHMETIC: dict[type[Operator], str] = {
    Activation: "COPY",
    elementwise.Add: "ADD",
    elementwise.Sub: "SUB",
    elementwise.Mul: "MUL",
    elementwise.Div: "DIV",
    elementwise.Maximum: "MAXIMUM",
    elementwise.Minimum: "MINIMUM",
}
DATA_MOVEMENT: tuple[type[Operator], ...] = (*layout.DATA_MOVEMENTS, layout.Concat)
OPERATORS = frozenset((*MAP_LOWERINGS, *ATTENTION_LOWERINGS, *ARITHMETIC, *DATA_MOVEMENT)) | {
    Linear,
    MatMul,
    elementwise.Softmax,
}

_LARGEST_VALUES = 1 << 27
"""The kernels count in 32 bits. This leaves room for padding, and for bytes widened to words."""


def has_kernel(graph: Graph, node: Node, *, or_exact: bool = False) -> bool:
    """Whether the node's operator and types suit a kernel, or one of those for a program's end."""
    kind, types = type(node.op), [graph.types[name] for name in (*node.inputs, node.output)]
    window = getattr(node.op, "window", None)
    sizes = [math.prod(each.shape) for each in types]
    if window is not None:
        _, channels, height, width = types[0].shape
        sizes.append(channels * (height + sum(window.pads)) * (width + sum(window.pads)))
    if kind not in OPERATORS or not 0 < min(sizes) <= max(sizes) <= _LARGEST_VALUES:
        return False
    if kind in DATA_MOVEMENT or kind in ATTENTION_LOWERINGS:
        return True
    if kind in (IntConv, IntAveragePool, Quantize, Dequantize, MaxPool):
        return all(each.dtype in ("float32", "int8", "int16") for each in types)
    if any(each.dtype != "float32" for each in types):
        return False
    if graph.is_quantized:
        return or_exact and exact.is_exact(graph, node)
    by_channel = isinstance(node.op, elementwise.ChannelScale) or any(
        np.ndim(each.slope)
        for each in (node.op, getattr(node.op, "activation", None))
        if isinstance(each, Activation)
    )
    rank = len(types[-1].shape)
    return kind is Linear or not by_channel or rank == 4 or (rank == 2 and kind in ARITHMETIC)
