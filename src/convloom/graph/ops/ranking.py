"""Operators that depend on where the best values lie. Positions are float32."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.layout import check_axis, map_shape
from convloom.graph.ops.selection import check_countable
from convloom.graph.window import Window


@dataclass(frozen=True)
class TopK(Operator):
    """The positions of the `count` largest or least values along an axis, best first."""

    axis: int
    count: int = 1
    largest: bool = True
    last: bool = False
    """Whether the last of equal values comes first."""
    positions: bool = True
    """If not, the result is the values themselves."""

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        check_countable(shape[self.axis])
        if not 0 < self.count <= shape[self.axis]:
            best = "largest" if self.largest else "least"
            raise ModelError(f"axis {self.axis} of {inputs[0]} has no {self.count} {best} values")
        return TensorType((*shape[: self.axis], self.count, *shape[self.axis + 1 :]))

    def run(self, *inputs: Array) -> Array:
        x, axis = np.flip(inputs[0], self.axis) if self.last else inputs[0], self.axis
        if self.count == 1:
            best = np.expand_dims(x.argmax(axis) if self.largest else x.argmin(axis), axis)
        else:
            order = np.argsort(-x if self.largest else x, axis, kind="stable")
            best = order.take(np.arange(self.count), axis)
        if not self.positions:
            return as_array(np.take_along_axis(x, best, axis), np.float32)
        return as_array(x.shape[axis] - 1 - best if self.last else best, np.float32)


def _winners(window: Window, maps: Array) -> tuple[Array, Array]:
    """The row and the column of each window's first largest value."""
    patches = window.patches(maps, -np.inf)
    rows, columns = patches.shape[-2:]
    best = patches.reshape(*maps.shape[:2], -1, rows, columns).argmax(axis=2)
    down, across = np.divmod(best, window.kernel[1])
    row = np.arange(rows)[:, None] * window.stride[0] + down * window.dilation[0]
    column = np.arange(columns) * window.stride[1] + across * window.dilation[1]
    return row - window.pads[0], column - window.pads[1]


@dataclass(frozen=True)
class MaxPoolIndices(Operator):
    """Where in the flattened input each window's first largest value lies."""

    window: Window
    by_columns: bool = False
    """Whether each map is counted column by column."""

    def infer(self, *inputs: TensorType) -> TensorType:
        if math.prod(inputs[0].shape) > 1 << 24:
            raise ModelError(f"float32 cannot count the positions of {inputs[0]}")
        batch, channels, height, width = map_shape(inputs[0])
        return TensorType((batch, channels, *self.window.output_size(height, width)))

    def run(self, *inputs: Array) -> Array:
        batch, channels, height, width = inputs[0].shape
        row, column = _winners(self.window, inputs[0])
        within = column * height + row if self.by_columns else row * width + column
        starts = np.arange(batch * channels).reshape(batch, channels, 1, 1) * height * width
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return np.where(inside, starts + within, -np.inf).astype(np.float32)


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
        (values, pooled), (height, width) = inputs, self.size
        row, column = _winners(self.window, pooled)
        # Torch and Caffe keep a flat position, so a result of another width shears, as here.
        flat = (row * pooled.shape[3] + column).clip(0)
        inside = flat < height * width
        frame, channel, _, _ = np.nonzero(inside)
        result = np.zeros((*values.shape[:2], height * width), values.dtype)
        result[frame, channel, flat[inside]] = values[inside]
        return result.reshape(*values.shape[:2], height, width)
