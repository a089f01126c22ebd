"""Operators that depend on where the largest values lie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.layout import check_axis, map_shape
from convloom.graph.window import Window


@dataclass(frozen=True)
class Largest(Operator):
    """The `count` largest values along an axis, best first, or their positions as floats.

    Of equal values the later comes first, as in Caffe.
    """

    axis: int
    count: int = 1
    positions: bool = True

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        if not 0 < self.count <= shape[self.axis]:
            raise ModelError(f"axis {self.axis} of {inputs[0]} has no {self.count} largest values")
        return TensorType((*shape[: self.axis], self.count, *shape[self.axis + 1 :]))

    def run(self, *inputs: Array) -> Array:
        ascending = np.argsort(inputs[0], self.axis, kind="stable")
        best = ascending.take(-1 - np.arange(self.count), self.axis)
        result = best if self.positions else np.take_along_axis(inputs[0], best, self.axis)
        return np.asarray(result, np.float32)


@dataclass(frozen=True)
class Unpool(Operator):
    """Puts each value where a max pool found its own, in a map of zeros.

    The inputs are the values and the map that was pooled, so no tensor of indices is needed.
    """

    window: Window
    size: tuple[int, int]
    """The result's height and width."""

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, channels, height, width = map_shape(inputs[1])
        if inputs[0].shape != (batch, channels, *self.window.output_size(height, width)):
            raise ModelError(f"{inputs[0]} does not have the shape of the pool of {inputs[1]}")
        return TensorType((batch, channels, *self.size))

    def run(self, *inputs: Array) -> Array:
        values, pooled = inputs
        window, (height, width) = self.window, self.size
        patches = window.patches(pooled, -np.inf)
        best = patches.reshape(*values.shape[:2], -1, *values.shape[2:]).argmax(axis=2)
        frame, channel, row, column = np.meshgrid(*map(np.arange, values.shape), indexing="ij")
        down, across = np.divmod(best, window.kernel[1])
        row = row * window.stride[0] + down * window.dilation[0] - window.pads[0]
        column = column * window.stride[1] + across * window.dilation[1] - window.pads[1]
        # Torch and Caffe keep a flat position, so a result of another width shears, as here.
        flat = (row * pooled.shape[3] + column).clip(0)
        inside = flat < height * width
        result = np.zeros((*values.shape[:2], height * width), values.dtype)
        result[frame[inside], channel[inside], flat[inside]] = values[inside]
        return result.reshape(*values.shape[:2], height, width)
