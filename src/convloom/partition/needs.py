"""The capability that each operator needs, and the forms of it that the accelerator takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from convloom.contract.capabilities import Capabilities, Capability
from convloom.graph.core import Graph, Node, Operator, TensorType
from convloom.graph.ops import layout
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.elementwise import Add, ChannelScale, Mul, Softmax, Sub
from convloom.graph.ops.integer import (
    INTEGER_TYPES,
    IntAveragePool,
    IntConv,
    IntInterpolate,
    is_integer,
)
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.graph.ops.products import ChannelMax, IntMatMul, IntTranspose
from convloom.graph.ops.resize import Resize, ResizeMode
from convloom.graph.rewriting import is_map
from convloom.partition.products import MapProduct, MapTranspose


@dataclass(frozen=True)
class Need:
    """What it takes to run one class of operator, in float or in integers, on the accelerator."""

    capability: Capability
    accepts: Callable[[Any, Sequence[TensorType]], bool] = lambda op, inputs: True
    """Whether the accelerator takes this operator with these inputs."""
    limit: str = ""
    """The same for the user. It completes the sentence "the accelerator ..."."""


_LEAST_PAD_VALUE = -1e4
"""A lower one stands for minus infinity, and would leave no step for the map's own values."""


def _pads(pad: layout.Pad) -> bool:
    if pad.mode is layout.PadMode.CONSTANT:
        return _LEAST_PAD_VALUE < pad.value < math.inf
    return not any(pad.pads[1]) and any(pad.pads[2] + pad.pads[3])


NEEDS: dict[type[Operator], Need] = {
    Conv: Need(Capability.CONVOLUTION),
    IntConv: Need(Capability.CONVOLUTION),
    Activation: Need(Capability.ELEMENTWISE),
    ChannelScale: Need(Capability.ELEMENTWISE),
    **dict.fromkeys(
        (Add, Sub, Mul),
        Need(
            Capability.ELEMENTWISE,
            lambda op, inputs: op.infer(*inputs) in inputs,
            "broadcasts only one of two maps",
        ),
    ),
    **dict.fromkeys(
        (MapProduct, MapTranspose, IntMatMul, IntTranspose, ChannelMax), Need(Capability.PRODUCTS)
    ),
    Softmax: Need(
        Capability.PRODUCTS,
        lambda op, inputs: op.axis == 1 and not op.log,
        "has a softmax only over channels and within attention, and no log-softmax",
    ),
    Resize: Need(
        Capability.CONVOLUTION,
        lambda op, inputs: op.mode is not ResizeMode.CUBIC and min(a.axis for a in op.axes) > 1,
        "resizes only rows and columns, and not by cubic interpolation",
    ),
    IntInterpolate: Need(Capability.CONVOLUTION),
    MaxPool: Need(Capability.MAX_POOL),
    AveragePool: Need(Capability.AVERAGE_POOL),
    IntAveragePool: Need(Capability.AVERAGE_POOL),
    layout.Concat: Need(
        Capability.DATA_MOVEMENT,
        lambda op, inputs: op.axis == 1,
        "joins maps only by their channels",
    ),
    layout.Slice: Need(
        Capability.DATA_MOVEMENT,
        # The compiler can also gather any other slice of integers, at the cost of a pass.
        lambda op, inputs: (op.axis, op.step) == (1, 1) or inputs[0].dtype in INTEGER_TYPES,
        "slices only runs of adjacent channels",
    ),
    layout.Gather: Need(
        Capability.DATA_MOVEMENT, lambda op, inputs: op.axis == 1, "reorders only channels"
    ),
    layout.Pad: Need(
        Capability.DATA_MOVEMENT,
        lambda op, inputs: _pads(op),
        "pads only with a finite value, or rows and columns with the map's own values",
    ),
    layout.PixelShuffle: Need(Capability.DATA_MOVEMENT),
    layout.PixelUnshuffle: Need(Capability.DATA_MOVEMENT),
    layout.Upsample: Need(Capability.DATA_MOVEMENT),
    layout.SpaceToDepth: Need(Capability.DATA_MOVEMENT),
    layout.Reorg: Need(Capability.DATA_MOVEMENT),
    layout.Interleave: Need(Capability.DATA_MOVEMENT),
}

ACCELERATED = frozenset((*NEEDS, Linear, MatMul, layout.Spread))
"""The operators that some design runs in some form, as they are or rewritten as convolutions."""


def obstacle(graph: Graph, node: Node, capabilities: Capabilities) -> str | None:
    """Why a design with these capabilities cannot run a node, or None if it can."""
    op, types = node.op, [graph.types[name] for name in (*node.inputs, node.output)]
    need = NEEDS.get(type(op))
    if isinstance(op, MatMul):
        return "the accelerator multiplies only matrices of a map's channels and all of its pixels"
    if need is None:
        return f"the accelerator has no {type(op).__name__}"
    integer = is_integer(graph, node)
    for tensor in types:
        if not is_map(replace(tensor, dtype="float32") if integer else tensor):
            return f"the accelerator takes one feature map, not {tensor}"
    if not need.accepts(op, types[:-1]):
        return f"the accelerator {need.limit}"
    if need.capability not in capabilities:
        return f"this board's design has no {type(op).__name__}"
    return None
