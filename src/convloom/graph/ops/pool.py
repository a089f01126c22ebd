"""Pools, and other operators that combine neighbouring values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.layout import check_axis, map_shape
from convloom.graph.window import Window


def _pooled(window: Window, tensor: TensorType) -> TensorType:
    batch, channels, height, width = map_shape(tensor)
    return TensorType((batch, channels, *window.output_size(height, width)), tensor.dtype)


@dataclass(frozen=True)
class MaxPool(Operator):
    """Each window's largest value, in the input's type. Padding never wins."""

    window: Window

    @property
    def keeps_values(self) -> bool:
        return True

    def infer(self, *inputs: TensorType) -> TensorType:
        return _pooled(self.window, inputs[0])

    def run(self, *inputs: Array) -> Array:
        dtype = inputs[0].dtype
        least = np.finfo(dtype).min if dtype.kind == "f" else np.iinfo(dtype).min
        patches = self.window.patches(inputs[0], least)
        if math.prod(self.window.kernel) > math.prod(patches.shape[-2:]):
            return np.ascontiguousarray(patches.max(axis=(2, 3)))
        result: Array = patches[:, :, 0, 0].copy()
        for row, column in np.ndindex(*self.window.kernel):
            np.maximum(result, patches[:, :, row, column], out=result)
        return result


@dataclass(frozen=True)
class AveragePool(Operator):
    """Each window's sum over its divisor. A global pool has a window of the whole map."""

    window: Window
    counted_pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    """How much of the padding on each side counts as zeros. The rest is left out."""

    def divisors(self, height: int, width: int) -> Array:
        """How many cells each window of a map of this size counts, as (rows, columns)."""
        window, counts = self.window, []
        for axis, windows in enumerate(window.output_size(height, width)):
            starts = np.arange(windows) * window.stride[axis] - window.pads[axis]
            cells = starts[:, None] + np.arange(window.kernel[axis]) * window.dilation[axis]
            end = (height, width)[axis] + self.counted_pads[axis + 2]
            counts.append(((cells >= -self.counted_pads[axis]) & (cells < end)).sum(axis=1))
        # A window that lies wholly in padding sums to zero, and stays zero.
        result: Array = np.maximum(np.outer(*counts), 1)
        return result

    def infer(self, *inputs: TensorType) -> TensorType:
        return _pooled(self.window, inputs[0])

    def run(self, *inputs: Array) -> Array:
        sums = self.window.patches(inputs[0], 0.0).sum(axis=(2, 3), dtype=np.float64)
        result: Array = (sums / self.divisors(*inputs[0].shape[2:])).astype(inputs[0].dtype)
        return result


class ReduceKind(Enum):
    """What `Reduce` computes, by NumPy's name for it."""

    MEAN = "mean"
    SUM = "sum"
    MAX = "max"
    MIN = "min"
    PRODUCT = "prod"


@dataclass(frozen=True)
class Reduce(Operator):
    """Combines all values along some axes, which keep a length of one."""

    kind: ReduceKind
    axes: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        for axis in self.axes:
            check_axis(axis, inputs[0])
        shape = (1 if axis in self.axes else size for axis, size in enumerate(inputs[0].shape))
        return TensorType(tuple(shape), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        reduce = getattr(np, self.kind.value)
        return as_array(reduce(inputs[0], axis=self.axes, keepdims=True), inputs[0].dtype)


@dataclass(frozen=True)
class LocalResponseNorm(Operator):
    """x / (bias + alpha * mean of squares over `size` neighbouring channels) ** beta."""

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, *inputs: TensorType) -> TensorType:
        map_shape(inputs[0])
        if self.size < 1:
            raise ModelError(f"it needs a positive size, not {self.size}")
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        x = inputs[0]
        before, after = (min(reach // 2, x.shape[1]) for reach in (self.size - 1, self.size))
        squares = np.pad(x * x, ((0, 0), (before, after), (0, 0), (0, 0)))
        sums = sum(squares[:, at : at + x.shape[1]] for at in range(before + after + 1))
        return as_array(x / (self.bias + self.alpha / self.size * sums) ** self.beta, x.dtype)
