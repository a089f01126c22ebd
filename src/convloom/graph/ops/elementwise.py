"""Constants, and arithmetic whose result has its (broadcast) inputs' shape."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from enum import Enum

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.activation import Activation, activate, erf
from convloom.graph.ops.layout import check_axis


@dataclass(frozen=True, eq=False)
class Constant(Operator):
    """A fixed tensor."""

    value: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType(self.value.shape, self.value.dtype.name)

    def run(self, *inputs: Array) -> Array:
        return self.value.copy()


class Binary(Operator):
    """Arithmetic on two tensors that broadcast as NumPy's do."""

    @abstractmethod
    def combine(self, left: Array, right: Array) -> Array:
        """The arithmetic itself."""

    def infer(self, *inputs: TensorType) -> TensorType:
        try:
            left, right = inputs
            return TensorType(np.broadcast_shapes(left.shape, right.shape), left.dtype)
        except ValueError as error:
            raise ModelError(f"cannot combine {' and '.join(map(str, inputs))}") from error

    def run(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return as_array(self.combine(*inputs), inputs[0].dtype)


@dataclass(frozen=True, eq=False)
class Add(Binary):
    """activation(left + right)."""

    activation: Activation | None = None

    def combine(self, left: Array, right: Array) -> Array:
        return activate(self.activation, as_array(left + right))


@dataclass(frozen=True)
class Sub(Binary):
    """left - right."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(left - right)


@dataclass(frozen=True)
class Mul(Binary):
    """left * right."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(left * right)


@dataclass(frozen=True)
class Div(Binary):
    """left / right. Integers round towards zero."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(left / right)


@dataclass(frozen=True)
class Pow(Binary):
    """left ** right."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(left**right)


@dataclass(frozen=True)
class Maximum(Binary):
    """The larger of each pair."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(np.maximum(left, right))


@dataclass(frozen=True)
class Minimum(Binary):
    """The smaller of each pair."""

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(np.minimum(left, right))


class UnaryKind(Enum):
    """Functions that are no activation, by NumPy's name for them."""

    ABS = "abs"
    CEIL = "ceil"
    COS = "cos"
    ERF = "erf"
    EXP = "exp"
    FLOOR = "floor"
    LOG = "log"
    NEGATIVE = "negative"
    RECIPROCAL = "reciprocal"
    SIN = "sin"
    SQRT = "sqrt"


@dataclass(frozen=True)
class Unary(Operator):
    """A function of each value."""

    kind: UnaryKind

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        function = erf if self.kind is UnaryKind.ERF else getattr(np, self.kind.value)
        with np.errstate(all="ignore"):
            return as_array(function(inputs[0]), inputs[0].dtype)


@dataclass(frozen=True, eq=False)
class ChannelScale(Operator):
    """x * scale + offset, with a pair for each channel (axis 1): a batch norm at inference."""

    scale: Array
    offset: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        if not self.scale.shape == self.offset.shape == inputs[0].shape[1:2]:
            raise ModelError(f"{self.scale.size} scales do not fit the channels of {inputs[0]}")
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        along = (-1, *[1] * (inputs[0].ndim - 2))
        result: Array = inputs[0] * self.scale.reshape(along) + self.offset.reshape(along)
        return result


def batch_norm(
    gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
) -> ChannelScale:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta."""
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance.astype(np.float64) + epsilon)
    if not np.isfinite(scale).all():
        raise ModelError("its batch norm has a variance that is negative or not a number")
    return ChannelScale(scale.astype(np.float32), (beta - mean * scale).astype(np.float32))


@dataclass(frozen=True)
class Softmax(Operator):
    """Exponentials that sum to one along an axis, or with `log` their logarithms."""

    axis: int
    log: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        shifted = inputs[0] - inputs[0].max(self.axis, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(self.axis, keepdims=True)
        result: Array = shifted - np.log(total) if self.log else powers / total
        return result
