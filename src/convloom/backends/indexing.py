"""Turns shapes into tables of offsets, so that a few kernels on flat tensors serve every rank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convloom.graph.core import Array, Operator
from convloom.graph.ops.layout import (
    Gather,
    Interleave,
    Pad,
    Reorg,
    Reshape,
    Slice,
    SpaceToDepth,
    Spread,
    Transpose,
    Upsample,
)

Shape = tuple[int, ...]

MOVES: tuple[type[Operator], ...] = (
    Gather,
    Interleave,
    Pad,
    Reorg,
    Reshape,
    Slice,
    SpaceToDepth,
    Spread,
    Transpose,
    Upsample,
)
"""The operators that only move the values of one tensor."""


def sources(op: Operator, shape: Shape) -> tuple[Array, float]:
    """Where each value of a move's result lies in its input, and what stands where that is -1."""
    fill = 0.0
    if isinstance(op, Pad):
        op, fill = replace(op, value=0), float(op.value)
    numbered = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
    return op.run(numbered).ravel() - 1, fill


def around(shape: Shape, axis: int) -> tuple[int, int]:
    """An axis's length, which is 1 if there is no such axis, and the step between its values."""
    return math.prod(shape[axis : axis + 1]), math.prod(shape[axis + 1 :])


def _strides(shape: Shape, rank: int) -> list[int]:
    """A dense tensor's strides when it is broadcast to this rank."""
    own = [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]
    return [0] * (rank - len(shape)) + own


def _offsets(sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """The offset of each position of a strided block, in order."""
    table: Array = np.zeros(1, np.int32)
    for size, stride in zip(sizes, strides, strict=True):
        table = np.add.outer(table, np.arange(size, dtype=np.int32) * stride).ravel()
    return table


def reduction(shape: Shape, axes: Sequence[int]) -> tuple[Array, Array]:
    """Where each set of values along these axes starts, and its members' offsets from there."""
    strides = _strides(shape, len(shape))
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    gone = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return _offsets(kept, strides), _offsets(gone, strides)


def matrix_starts(operand: Shape, product: Shape) -> Array:
    """Where an operand's matrix starts, for each matrix of a broadcast product."""
    return _offsets(product[:-2], _strides(operand, len(product))[:-2])


@dataclass(frozen=True, eq=False)
class Rows:
    """Two tensors that broadcast, cut into rows along which each moves on or stands still."""

    length: int
    starts: tuple[Array, Array]
    steps: tuple[int, int]
    """1 or 0."""


def broadcast_rows(left: Shape, right: Shape) -> Rows:
    """The longest such rows."""
    shape = np.broadcast_shapes(left, right)
    lefts, rights = _strides(left, len(shape)), _strides(right, len(shape))
    split, length, steps = len(shape), 1, (0, 0)
    while split:
        size, strides = shape[split - 1], (lefts[split - 1], rights[split - 1])
        if length == 1:
            steps = strides
        elif size > 1 and strides != (steps[0] * length, steps[1] * length):
            break
        split, length = split - 1, length * size
    starts = _offsets(shape[:split], lefts[:split]), _offsets(shape[:split], rights[:split])
    return Rows(length, starts, steps)
