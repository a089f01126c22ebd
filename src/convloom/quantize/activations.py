"""Which part of the output stage does each activation."""

from __future__ import annotations

import math

import numpy as np

from convloom.contract.arithmetic import COEFFICIENTS, UNIT_GAIN
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv

LIMITS = {coefficient.name: coefficient.limits for coefficient in COEFFICIENTS}
STEEPEST_SLOPE = LIMITS["slope"][1] / UNIT_GAIN

_CLAMPS = (ActivationKind.RELU, ActivationKind.CLIP)
_SLOPES = (ActivationKind.RELU, ActivationKind.LEAKY)


def is_clamp(activation: Activation | None) -> bool:
    """Whether the final clamp can do it."""
    return activation is None or activation.kind in _CLAMPS


def is_table(activation: Activation | None) -> bool:
    """Whether only the table can do it."""
    return activation is not None and activation.kind not in _CLAMPS + _SLOPES


def table_of(op: Operator) -> Activation | None:
    """The activation that a lowered convolution looks up in the table, if any."""
    if not isinstance(op, Conv):
        return None
    return next(filter(is_table, (op.activation, op.post_activation)), None)


def last_activation(node: Node) -> Activation | None:
    """The activation that a convolution's node ends with, if it ends with one."""
    if not isinstance(op := node.op, Conv):
        return None
    return op.post_activation or (op.activation if len(node.inputs) == 1 else None)


def slopes(activation: Activation | None, channels: int) -> Array:
    """What an activation multiplies each channel's negative values by, clamps and tables aside."""
    if activation is None or activation.kind not in _SLOPES:
        return np.ones(channels)
    return np.zeros(channels) + (activation.slope if activation.kind is ActivationKind.LEAKY else 0)


def bounds(activation: Activation | None) -> tuple[float, float]:
    """The least and the greatest value that an activation can give, where that is a round one."""
    if activation is None:
        return -math.inf, math.inf
    known = {
        ActivationKind.RELU: (0.0, math.inf),
        ActivationKind.CLIP: (activation.low, activation.high),
        ActivationKind.SIGMOID: (0.0, 1.0),
        ActivationKind.HARD_SIGMOID: (0.0, 1.0),
        ActivationKind.TANH: (-1.0, 1.0),
    }
    return known.get(activation.kind, (-math.inf, math.inf))
