"""Convolutions and matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.activation import Activation, activate
from convloom.graph.ops.layout import broadcasts
from convloom.graph.window import Window


@dataclass(frozen=True, eq=False)
class Conv(Operator):
    """post_activation(activation(convolution + bias) + residual).

    The residual is an optional second input, of the result's shape. Only on the way to integers
    may it broadcast.
    """

    has_weights = True

    weight: Array
    """(outputs, inputs / groups, rows, columns)."""
    bias: Array
    window: Window
    groups: int = 1
    activation: Activation | None = None
    post_activation: Activation | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        shape, outputs = inputs[0].shape, len(self.weight)
        if self.weight.shape[2:] != self.window.kernel or self.bias.shape != (outputs,):
            raise ModelError(
                f"weights of {self.weight.shape} do not agree with "
                f"a kernel of {self.window.kernel} and a bias of {self.bias.shape}"
            )
        if self.groups < 1 or outputs % self.groups:
            raise ModelError(f"{outputs} output channels do not divide into {self.groups} groups")
        channels = self.weight.shape[1] * self.groups
        if len(shape) != 4 or shape[1] != channels:
            raise ModelError(f"its weights take a map of {channels} channels, not {inputs[0]}")
        result = TensorType((shape[0], outputs, *self.window.output_size(*shape[2:])))
        for residual in inputs[1:]:
            if not broadcasts(residual.shape, result.shape) or residual.dtype != result.dtype:
                raise ModelError(f"a residual of {residual} does not fit a result of {result}")
        for activation in (self.activation, self.post_activation):
            if activation is not None:
                activation.infer(result)
        return result

    def run(self, *inputs: Array) -> Array:
        patches = self.window.patches(inputs[0], 0.0)
        batch, size = len(patches), patches.shape[-2:]
        terms = patches.reshape(batch, self.groups, -1, math.prod(size))
        sums = self.weight.reshape(self.groups, -1, terms.shape[2]) @ terms
        sums = sums.reshape(batch, -1, *size)
        sums += self.bias.reshape(-1, 1, 1)
        result = activate(self.activation, sums)
        for residual in inputs[1:]:
            result += residual
        return activate(self.post_activation, result)

    def macs(self, *inputs: TensorType) -> int:
        batch, _, height, width = inputs[0].shape
        return batch * self.weight.size * math.prod(self.window.output_size(height, width))


@dataclass(frozen=True, eq=False)
class Linear(Operator):
    """A fully connected layer, from (rows, inputs) to (rows, outputs)."""

    has_weights = True

    weight: Array
    """(outputs, inputs)."""
    bias: Array
    activation: Activation | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        if self.weight.ndim != 2 or self.bias.shape != self.weight.shape[:1]:
            raise ModelError(
                f"weights of {self.weight.shape} do not agree with a bias of {self.bias.shape}"
            )
        if inputs[0].shape[1:] != self.weight.shape[1:]:
            raise ModelError(f"its weights take rows of {self.weight.shape[1]}, not {inputs[0]}")
        result = TensorType((inputs[0].shape[0], len(self.weight)))
        return result if self.activation is None else self.activation.infer(result)

    def run(self, *inputs: Array) -> Array:
        return activate(self.activation, inputs[0] @ self.weight.T + self.bias)

    def macs(self, *inputs: TensorType) -> int:
        return inputs[0].shape[0] * self.weight.size


@dataclass(frozen=True)
class MatMul(Operator):
    """The product of two stacks of matrices, which broadcast."""

    def infer(self, *inputs: TensorType) -> TensorType:
        left, right = (tensor.shape for tensor in inputs)
        fault = ModelError(f"cannot multiply {inputs[0]} by {inputs[1]}")
        if min(len(left), len(right)) < 2 or left[-1] != right[-2]:
            raise fault
        try:
            stack = np.broadcast_shapes(left[:-2], right[:-2])
        except ValueError as error:
            raise fault from error
        return TensorType((*stack, left[-2], right[-1]), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        result: Array = inputs[0] @ inputs[1]
        return result

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(self.infer(*inputs).shape) * inputs[0].shape[-1]
