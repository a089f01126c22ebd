"""Operators that tell where the best values are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.layout import check_axis


@dataclass(frozen=True)
class ArgExtreme(Operator):
    """The position, as float32, of the largest or least value along an axis, which is kept."""

    axis: int
    largest: bool = True
    last: bool = False
    """Whether the last of equal values wins. If not, the first does."""

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        if not shape[self.axis]:
            raise ModelError(f"axis {self.axis} of {inputs[0]} is empty")
        return TensorType((*shape[: self.axis], 1, *shape[self.axis + 1 :]))

    def run(self, *inputs: Array) -> Array:
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = x.argmax(self.axis) if self.largest else x.argmin(self.axis)
        if self.last:
            found = x.shape[self.axis] - 1 - found
        return np.expand_dims(found, self.axis).astype(np.float32)
