"""Activation functions, as nodes of their own or as the last step of another operator."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType, as_array


class ActivationKind(Enum):
    """The functions. Each works on one value at a time."""

    RELU = "relu"
    LEAKY = "leaky"
    CLIP = "clip"
    SIGMOID = "sigmoid"
    SILU = "silu"
    HARD_SWISH = "hard_swish"
    HARD_SIGMOID = "hard_sigmoid"
    MISH = "mish"
    TANH = "tanh"
    SOFTPLUS = "softplus"
    ELU = "elu"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x < 0, small, 1) / (1 + small)
    return result


def _softplus(x: Array) -> Array:
    result: Array = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return result


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks."""
    if not isinstance(x, np.ndarray | np.generic):
        return as_array(x.erf())
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def _gelu_tanh(x: Array) -> Array:
    result: Array = x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    return result


_WITHOUT_PARAMETERS: dict[ActivationKind, Callable[[Array], Array]] = {
    ActivationKind.RELU: lambda x: np.maximum(x, 0),
    ActivationKind.SIGMOID: _sigmoid,
    ActivationKind.SILU: lambda x: x * _sigmoid(x),
    ActivationKind.HARD_SWISH: lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    ActivationKind.MISH: lambda x: x * np.tanh(_softplus(x)),
    ActivationKind.TANH: np.tanh,
    ActivationKind.SOFTPLUS: _softplus,
    ActivationKind.GELU: lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    ActivationKind.GELU_TANH: _gelu_tanh,
}


@dataclass(frozen=True, eq=False)
class Activation(Operator):
    """A function and its parameters. `run` keeps the float type that it is given."""

    kind: ActivationKind
    slope: float | Array = 0.0
    """LEAKY: the slope below zero, or one for each channel (axis 1). ELU: its alpha.
    HARD_SIGMOID is clip(slope * x + offset, 0, 1)."""
    low: float = -math.inf
    high: float = math.inf
    """CLIP's bounds, with low <= high."""
    offset: float = 0.5

    def infer(self, *inputs: TensorType) -> TensorType:
        if np.ndim(self.slope) and np.shape(self.slope) != inputs[0].shape[1:2]:
            raise ModelError(f"{np.size(self.slope)} slopes do not fit the channels of {inputs[0]}")
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        x = inputs[0]
        slope = np.asarray(self.slope, x.dtype)
        if slope.ndim:
            slope = slope.reshape(-1, *[1] * (x.ndim - 2))
        if self.kind is ActivationKind.LEAKY:
            result = np.maximum(x, 0) + np.minimum(x, 0) * slope
        elif self.kind is ActivationKind.CLIP:
            result = np.clip(x, self.low, self.high)
        elif self.kind is ActivationKind.HARD_SIGMOID:
            result = np.clip(slope * x + self.offset, 0, 1)
        elif self.kind is ActivationKind.ELU:
            result = np.maximum(x, 0) + slope * np.expm1(np.minimum(x, 0))
        else:
            result = _WITHOUT_PARAMETERS[self.kind](x)
        return as_array(result, x.dtype)


def activate(activation: Activation | None, x: Array) -> Array:
    """`x` through an activation, if there is one."""
    return x if activation is None else activation.run(x)
