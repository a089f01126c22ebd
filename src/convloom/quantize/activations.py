"""Sorts activations by what computes them in the output stage: the clamp, the slope or a table."""

from __future__ import annotations

import math

import numpy as np

from convloom.contract.arithmetic import COEFFICIENTS, UNIT_MULTIPLIER
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind

LIMITS = {coefficient.name: coefficient.limits for coefficient in COEFFICIENTS}
STEEPEST_SLOPE = LIMITS["slope"][1] / UNIT_MULTIPLIER

_CLAMPS = (ActivationKind.RELU, ActivationKind.CLIP)
_SLOPES = (ActivationKind.RELU, ActivationKind.LEAKY)

FLAT_FROM = 12.0
"""Beyond this distance from zero each nonlinear activation is constant, or equals its input."""
_BENT_RELUS = (
    *(ActivationKind.SILU, ActivationKind.HARD_SWISH, ActivationKind.MISH),
    *(ActivationKind.SOFTPLUS, ActivationKind.GELU, ActivationKind.GELU_TANH),
)


def is_bent_relu(activation: Activation | None) -> bool:
    """Whether an activation is a ReLU but for a bend near zero, which a scaled table can hold."""
    return activation is not None and activation.kind in _BENT_RELUS


def deepest(activation: Activation) -> float:
    """The least value of such an activation."""
    return min(float(activation.run(np.linspace(-FLAT_FROM, 0, 1201)).min()), 0.0)


def is_clamp(activation: Activation | None) -> bool:
    """Whether the final clamp alone can compute an activation."""
    return activation is None or activation.kind in _CLAMPS


def is_table(activation: Activation | None) -> bool:
    """Whether an activation needs the look-up table."""
    return activation is not None and activation.kind not in _CLAMPS + _SLOPES


def slopes(activation: Activation | None, channels: int) -> Array:
    """What an activation multiplies each channel's negative values by, clamps and tables aside."""
    if activation is None or activation.kind not in _SLOPES:
        return np.ones(channels)
    return np.zeros(channels) + (activation.slope if activation.kind is ActivationKind.LEAKY else 0)


def activation_bounds(activation: Activation | None) -> tuple[float, float]:
    """The least and the greatest value of a saturating activation. Others count as unbounded."""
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
