"""Fake quantization: the rounding that a pre-quantized (QDQ) model does between its layers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Graph, Operator, TensorType, as_array

_TIE_STEPS = 1e-4
"""How far float's error may move an average off a tie."""


@dataclass(frozen=True, eq=False)
class FakeQuantize(Operator):
    """The nearest of the values scale * (integer - zero_point), for integers within `limits`.

    `scale` and `zero_point` are float32, and have one value or one for each position of `axis`.
    """

    scale: Array
    zero_point: Array
    limits: tuple[int, int] = (-128, 127)
    axis: int = 1
    ties_away: bool = False
    """Whether a tie, as an average of integers often is, goes away from the integer zero.
    If not, it goes to the even step."""

    def infer(self, *inputs: TensorType) -> TensorType:
        fitting = (1,), inputs[0].shape[self.axis : self.axis + 1]
        if self.scale.shape != self.zero_point.shape or self.scale.shape not in fitting:
            raise ModelError(f"{self.scale.size} scales do not fit axis {self.axis} of {inputs[0]}")
        if not (np.isfinite(self.scale) & (self.scale > 0)).all():
            raise ModelError("its scale must be positive and finite")
        return inputs[0]

    def equals(self, other: Operator) -> bool:
        """Whether another operator rounds just as this does."""
        return isinstance(other, FakeQuantize) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )

    def along(self, rank: int) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast over a tensor of this rank."""
        shape = (-1, *[1] * (rank - self.axis - 1)) if self.scale.size > 1 else ()
        return self.scale.reshape(shape), self.zero_point.reshape(shape)

    def integers(self, x: Array) -> Array:
        """The integers that stand for `x`, in its float type."""
        scale, zero_point = self.along(x.ndim)
        if self.ties_away:
            steps = x / scale + zero_point
            whole = np.trunc(steps + np.copysign(0.5 + _TIE_STEPS, steps))
        else:
            whole = np.rint(x / scale) + zero_point
        return as_array(np.clip(whole, *self.limits), x.dtype)

    def run(self, *inputs: Array) -> Array:
        scale, zero_point = self.along(inputs[0].ndim)
        return as_array((self.integers(inputs[0]) - zero_point) * scale, inputs[0].dtype)

    @property
    def ends(self) -> tuple[Array, Array]:
        """The least and the greatest real values, for each of the scales."""
        scale = self.scale.astype(float)
        return scale * (self.limits[0] - self.zero_point), scale * (
            self.limits[1] - self.zero_point
        )


def has_rounding(graph: Graph) -> bool:
    """Whether a graph has any fake quantization."""
    return any(isinstance(node.op, FakeQuantize) for node in graph.nodes)
