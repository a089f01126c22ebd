"""Operators that choose among values at run time, as a detector's last steps do.

Positions and truth values are float32. A list whose length depends on the input has the greatest
length that it can have, and -1 fills the rest.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from convloom.errors import ModelError
from convloom.graph.boxes import nms
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.elementwise import Binary
from convloom.graph.ops.layout import check_axis

LARGEST_WHOLE = 1 << 24
"""Up to here, float32 holds every whole number."""


def check_countable(length: int) -> None:
    """Raise unless float32 holds each position of an axis of this length."""
    if length > LARGEST_WHOLE:
        raise ModelError(f"float32 cannot count {length:,} positions")


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise ModelError(f"cannot combine {' and '.join(map(str, shapes))}") from error


def _within(positions: Array, length: int) -> Array:
    if not ((positions >= -length) & (positions < length)).all():
        raise ModelError(f"the model has computed a position outside an axis of {length}")
    return positions.astype(np.intp)


def _filled(positions: Array, length: int) -> Array:
    return np.pad(positions, (0, length - len(positions)), constant_values=-1).astype(np.float32)


class Relation(Enum):
    """Tests on two values, by NumPy's name for them."""

    EQUAL = "equal"
    NOT_EQUAL = "not_equal"
    GREATER = "greater"
    GREATER_EQUAL = "greater_equal"
    LESS = "less"
    LESS_EQUAL = "less_equal"


@dataclass(frozen=True)
class Compare(Binary):
    """One where the relation holds between left and right, and zero elsewhere."""

    relation: Relation

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(getattr(np, self.relation.value)(left, right))


@dataclass(frozen=True)
class Remainder(Binary):
    """What is left of left / right. It has the sign of left, or if `floors` that of right."""

    floors: bool = False

    def combine(self, left: Array, right: Array) -> Array:
        return as_array(np.mod(left, right) if self.floors else np.fmod(left, right))


@dataclass(frozen=True)
class Quotient(Binary):
    """left / right as a whole number: rounded towards zero, or if `floors` down.

    It is exact, where a `Div` may become a product with the reciprocal.
    """

    floors: bool = False

    def combine(self, left: Array, right: Array) -> Array:
        return as_array((np.floor if self.floors else np.trunc)(left / right))


@dataclass(frozen=True)
class Where(Operator):
    """The second input where the first is not zero, and the third elsewhere. All broadcast."""

    def infer(self, *inputs: TensorType) -> TensorType:
        if len(inputs) != 3:
            raise ModelError(f"it takes a condition and two choices, not {len(inputs)} inputs")
        return TensorType(_broadcast(*(tensor.shape for tensor in inputs)))

    def run(self, *inputs: Array) -> Array:
        return np.where(inputs[0] != 0, inputs[1], inputs[2])


@dataclass(frozen=True)
class Lookup(Operator):
    """The first input's values at the second's positions along an axis. Other axes broadcast.

    A negative position counts from the end.
    """

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        if len(inputs) != 2 or len(inputs[0].shape) != len(inputs[1].shape):
            raise ModelError("it takes values and positions with the same number of axes")
        check_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        check_countable(shape[self.axis])
        others = (*shape[: self.axis], 1, *shape[self.axis + 1 :])
        return TensorType(_broadcast(others, inputs[1].shape))

    def run(self, *inputs: Array) -> Array:
        positions = _within(inputs[1], inputs[0].shape[self.axis])
        return np.take_along_axis(inputs[0], positions, self.axis)


@dataclass(frozen=True)
class Scatter(Operator):
    """The first input, in which the rows that the second lists are those of the third."""

    adds: bool = False
    """Whether the new rows are added to the old ones instead."""

    def infer(self, *inputs: TensorType) -> TensorType:
        shapes = [tensor.shape for tensor in inputs]
        if len(shapes) != 3 or len(shapes[1]) != 1 or shapes[2] != shapes[1] + shapes[0][1:]:
            raise ModelError(f"it takes rows, positions and a row for each, not {shapes}")
        check_axis(0, inputs[0])
        check_countable(shapes[0][0])
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        result, rows = inputs[0].copy(), _within(inputs[1], len(inputs[0]))
        if self.adds:
            np.add.at(result, rows, inputs[2])
        else:
            result[rows] = inputs[2]
        return result


@dataclass(frozen=True)
class NonZero(Operator):
    """Where in the flattened input the values other than zero lie, in order, and then -1."""

    def infer(self, *inputs: TensorType) -> TensorType:
        check_countable(length := math.prod(inputs[0].shape))
        return TensorType((length,))

    def run(self, *inputs: Array) -> Array:
        return _filled(np.flatnonzero(inputs[0]), inputs[0].size)


@dataclass(frozen=True)
class NonMaxSuppression(Operator):
    """The positions of the best `count` boxes that no better one overlaps, best first, and then -1.

    The inputs are boxes (box, 4), each as two opposite corners, and their scores (box,).
    """

    count: int
    iou_threshold: float
    score_threshold: float = -math.inf
    """Only boxes above it take part."""

    def infer(self, *inputs: TensorType) -> TensorType:
        shapes = [tensor.shape for tensor in inputs]
        if len(shapes) != 2 or len(shapes[1]) != 1 or shapes[0] != (*shapes[1], 4):
            raise ModelError(f"it takes boxes and a score for each, not tensors of {shapes}")
        check_countable(shapes[1][0])
        if not 0 < self.count <= shapes[1][0]:
            raise ModelError(f"it cannot keep {self.count:,} of {shapes[1][0]:,} boxes")
        return TensorType((self.count,))

    def run(self, *inputs: Array) -> Array:
        boxes = np.sort(inputs[0].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        overlap, least = np.float32(self.iou_threshold), np.float32(self.score_threshold)
        with np.errstate(all="ignore"):
            kept = nms(boxes, inputs[1], overlap, above=least, limit=self.count)
        return _filled(kept, self.count)
