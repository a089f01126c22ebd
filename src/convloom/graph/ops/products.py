"""The integer operators of attention. A map is a matrix: a row a channel, and a column a pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convloom.contract.arithmetic import (
    WEIGHT_LIMIT,
    OutputStage,
    check_no_overflow,
    dropped_bits,
    input_offset,
)
from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.integer import INTEGER_TYPES, check_map
from convloom.graph.ops.layout import map_shape


def matrix(values: Array) -> Array:
    """A map as a matrix."""
    return values.reshape(values.shape[1], -1)


def matrix_shape(tensor: TensorType) -> tuple[int, int]:
    """A map's channels and pixels."""
    _, channels, height, width = map_shape(tensor)
    return channels, height * width


@dataclass(frozen=True)
class IntTranspose(Operator):
    """Each pixel becomes a channel, and the channels become the pixels of a map of this size.

    The integers have 8 bits. They pass the array as weights, so -128 becomes -127.
    """

    size: tuple[int, int]

    def infer(self, *inputs: TensorType) -> TensorType:
        check_map(inputs[0], math.prod(self.size), ("int8",))
        if min(self.size) < 1:
            raise ModelError(f"it needs a positive size, not {self.size}")
        return TensorType((1, matrix_shape(inputs[0])[1], *self.size), "int8")

    def run(self, *inputs: Array) -> Array:
        turned: Array = np.maximum(matrix(inputs[0]).T, np.int8(-WEIGHT_LIMIT), order="C")
        return turned.reshape(1, -1, *self.size)


@dataclass(frozen=True, eq=False)
class IntMatMul(Operator):
    """A 1x1 convolution of the first map, with an output channel for each pixel of the second.

    The second has 8 bits, and its -128 counts as -127.
    """

    stage: OutputStage

    def infer(self, *inputs: TensorType) -> TensorType:
        source, weights = inputs
        _, channels, height, width = map_shape(source)
        check_map(source, channels, tuple(INTEGER_TYPES))
        check_map(weights, channels, ("int8",))
        outputs = len(self.stage.bias)
        if outputs != matrix_shape(weights)[1] or self.stage.residual_multiplies:
            raise ModelError(f"its output stage does not fit weights of {weights}")
        return TensorType((1, outputs, height, width), f"int{self.stage.bits}")

    def check_no_overflow(self, terms: int, input_bits: int) -> None:
        """Raise `CompileError` unless the accumulators hold every possible sum."""
        check_no_overflow(np.full((1, terms), WEIGHT_LIMIT, np.int8), input_bits, self.stage.bias)

    def run(self, *inputs: Array) -> Array:
        bits, weights = 8 * inputs[0].itemsize, np.maximum(matrix(inputs[1]), -WEIGHT_LIMIT)
        sums = weights.T.astype(float) @ (matrix(inputs[0]).astype(float) - input_offset(bits))
        result = self.stage.apply(sums.astype(np.int64) >> dropped_bits(8, bits))
        return result.reshape(1, -1, *inputs[0].shape[2:])

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(inputs[1].shape) * math.prod(inputs[0].shape[2:])


@dataclass(frozen=True)
class ChannelMax(Operator):
    """Each pixel's greatest integer, as a map of one channel. Of 16 bits it gives the high 8."""

    def infer(self, *inputs: TensorType) -> TensorType:
        _, channels, height, width = map_shape(inputs[0])
        check_map(inputs[0], channels, tuple(INTEGER_TYPES))
        return TensorType((1, 1, height, width), "int8")

    def run(self, *inputs: Array) -> Array:
        greatest: Array = inputs[0].max(axis=1, keepdims=True) >> 8 * (inputs[0].itemsize - 1)
        return greatest.astype(np.int8)
