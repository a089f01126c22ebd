"""Operators that scale values by statistics of the tensor that they are in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.layout import check_axis


@dataclass(frozen=True)
class MeanVarianceNorm(Operator):
    """(x - mean) / (sqrt(variance + inner_epsilon) + outer_epsilon), over some axes.

    Caffe's MVN has only the outer epsilon, and an instance or layer norm only the inner.
    """

    axes: tuple[int, ...]
    inner_epsilon: float = 0.0
    outer_epsilon: float = 0.0
    divide: bool = True
    """If not, the mean is only subtracted."""

    def infer(self, *inputs: TensorType) -> TensorType:
        for axis in self.axes:
            check_axis(axis, inputs[0])
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        centred = inputs[0] - inputs[0].mean(self.axes, np.float64, keepdims=True)
        if self.divide:
            variance = np.square(centred).mean(self.axes, keepdims=True)
            with np.errstate(all="ignore"):
                centred /= np.sqrt(variance + self.inner_epsilon) + self.outer_epsilon
        return as_array(centred, inputs[0].dtype)


@dataclass(frozen=True)
class LpNormalize(Operator):
    """x / max(sum of |x| ** power over some axes + epsilon, floor) ** (1 / power).

    Caffe and Torch add an epsilon, and TensorFlow has a floor. Zeros stay zero with neither.
    """

    axes: tuple[int, ...]
    power: float = 2.0
    epsilon: float = 0.0
    floor: float = 0.0

    def infer(self, *inputs: TensorType) -> TensorType:
        for axis in self.axes:
            check_axis(axis, inputs[0])
        if not 0 < self.power < np.inf:
            raise ModelError(f"it needs a positive and finite power, not {self.power}")
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        total = (np.abs(x) ** self.power).sum(self.axes, keepdims=True) + self.epsilon
        norm = np.maximum(total, self.floor) ** (1 / self.power)
        return as_array(x / np.where(norm == 0, 1, norm), inputs[0].dtype)
