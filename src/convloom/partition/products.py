"""The float operators that attention is rewritten as. They exist only on the way to integers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.elementwise import Softmax
from convloom.graph.ops.layout import map_shape
from convloom.graph.ops.products import matrix, matrix_shape


@dataclass(frozen=True)
class MapProduct(Operator):
    """A 1x1 convolution of the first map, times `scale`, whose weights are the second map.

    Each pixel of the weights gives an output channel, or with `by_channel` each channel does.
    """

    scale: float = 1.0
    by_channel: bool = False
    softmax: bool = False
    """Whether the first map passes a softmax over its channels first."""

    def infer(self, *inputs: TensorType) -> TensorType:
        (_, channels, height, width), weights = map_shape(inputs[0]), matrix_shape(inputs[1])
        outputs, terms = weights if self.by_channel else weights[::-1]
        if terms != channels:
            raise ModelError(f"cannot multiply {inputs[0]} by {inputs[1]}")
        return TensorType((1, outputs, height, width))

    def run(self, *inputs: Array) -> Array:
        source = Softmax(1).run(inputs[0]) if self.softmax else inputs[0]
        weights = matrix(inputs[1]) * np.float32(self.scale)
        sums: Array = (weights if self.by_channel else weights.T) @ matrix(source)
        return sums.reshape(1, -1, *source.shape[2:])

    def macs(self, *inputs: TensorType) -> int:
        return math.prod(inputs[1].shape) * math.prod(inputs[0].shape[2:])


@dataclass(frozen=True)
class MapTranspose(Operator):
    """Each pixel becomes a channel, and the channels become the pixels of a map of this size."""

    size: tuple[int, int]

    def infer(self, *inputs: TensorType) -> TensorType:
        return TensorType((1, matrix_shape(inputs[0])[1], *self.size))

    def run(self, *inputs: Array) -> Array:
        return matrix(inputs[0]).T.copy().reshape(1, -1, *self.size)
