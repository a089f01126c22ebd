"""Resizing by nearest neighbours, or by linear or cubic interpolation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_resize, check_shape
from convloom.graph.core import Array, Operator, TensorType, as_array
from convloom.graph.ops.layout import Gather, check_axis, take

_ONNX_TIE = 1e-6
"""ONNX Runtime takes a position this near to a half for a tie."""


class ResizeMode(Enum):
    """How an output is made from the inputs around its position."""

    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Coordinates(Enum):
    """Where output i lies in the input, by the name of ONNX's `coordinate_transformation_mode`."""

    ASYMMETRIC = "asymmetric"
    """i / scale."""
    HALF_PIXEL = "half_pixel"
    """(i + 0.5) / scale - 0.5."""
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"
    """The same, but a single output lies at 0."""
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"
    """The same, centred where the scale gives a length that is not whole."""
    TF_HALF_PIXEL = "tf_half_pixel_for_nn"
    """(i + 0.5) / scale."""
    CROP = "tf_crop_and_resize"
    """Evenly from one end of the axis's `region` to the other."""


class NearestRule(Enum):
    """How a position becomes an index, by the name of ONNX's `nearest_mode`."""

    FLOOR = "floor"
    CEIL = "ceil"
    HALF_DOWN = "round_prefer_floor"
    HALF_UP = "round_prefer_ceil"


class ResizeArithmetic(Enum):
    """Whose rounding errors to repeat. They decide the weights' last bits, and ties."""

    ONNX = "onnx"
    """Divides by the scale in float32."""
    TENSORFLOW = "tensorflow"
    """Multiplies by the ratio of the lengths in float32."""
    EXACT = "exact"
    """Works in integers, on asymmetric coordinates that round down."""


@dataclass(frozen=True)
class ResizedAxis:
    """What a resize does to one axis."""

    axis: int
    size: int
    scale: float
    """About the new length over the old. An ONNX file may state it, and round the size down."""
    nearest: NearestRule = NearestRule.FLOOR
    region: tuple[float, float] = (0.0, 1.0)
    """The part of the input that `Coordinates.CROP` shows."""
    aligns_fraction: bool = False
    """Whether the corners that align are those of the scaled length before it is rounded."""


@dataclass(frozen=True, eq=False)
class Interpolate(Operator):
    """One axis of a `Resize`: output i is the sum over j of weights[i, j] * x[indices[i, j]]."""

    axis: int
    indices: Array
    weights: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        shape = inputs[0].shape
        if self.indices.shape != self.weights.shape or self.indices.max() >= shape[self.axis]:
            raise ModelError(f"its taps do not fit axis {self.axis} of {inputs[0]}")
        return TensorType((*shape[: self.axis], len(self.indices), *shape[self.axis + 1 :]))

    def run(self, *inputs: Array) -> Array:
        x = inputs[0]
        along = (-1, *[1] * (x.ndim - self.axis - 1))
        taps = zip(self.indices.T, self.weights.T, strict=True)
        terms = (take(x, at, self.axis) * weights.reshape(along) for at, weights in taps)
        return as_array(sum(terms), x.dtype)


@dataclass(frozen=True)
class Resize(Operator):
    """Gives some axes new lengths, one axis after another. Positions outside take the edge.

    Repeating pixels a whole number of times is `Upsample`.
    """

    axes: tuple[ResizedAxis, ...]
    mode: ResizeMode
    coordinates: Coordinates = Coordinates.ASYMMETRIC
    align_corners: bool = False
    """Whether the scale is that between the centres of the first and the last pixel."""
    arithmetic: ResizeArithmetic = ResizeArithmetic.ONNX
    cubic_coefficient: float = -0.75
    antialias: bool = False
    """Whether the kernel widens as an axis shrinks."""
    exclude_outside: bool = False
    """Whether taps outside the input get no weight."""

    @property
    def keeps_values(self) -> bool:
        return self.mode is ResizeMode.NEAREST

    def infer(self, *inputs: TensorType) -> TensorType:
        shape = list(inputs[0].shape)
        if not 0 < len({each.axis for each in self.axes}) == len(self.axes):
            raise ModelError("it needs at least one axis to resize, and each only once")
        kernel = self.mode is ResizeMode.CUBIC or self.antialias
        if kernel and self.arithmetic is not ResizeArithmetic.ONNX:
            raise ModelError("only ONNX's arithmetic has cubic and antialiased resizes")
        check_resize([each.size for each in self.axes])
        for each in self.axes:
            check_axis(each.axis, inputs[0])
            if not (shape[each.axis] and 0 < each.scale < math.inf):
                raise ModelError(f"cannot scale axis {each.axis} of {inputs[0]} by {each.scale}")
            shape[each.axis] = each.size
            check_shape(shape)
            check_shape((each.size, self.taps(each)), "its table of weights")
        return TensorType(tuple(shape), inputs[0].dtype if self.keeps_values else "float32")

    def run(self, *inputs: Array) -> Array:
        x = inputs[0]
        for step in self.steps(x.shape):
            x = step.run(x)
            if x.dtype == np.float64:  # Back ends keep each axis's result as a tensor.
                x = x.astype(np.float32).astype(np.float64)
        return x

    def steps(self, shape: tuple[int, ...]) -> list[Gather | Interpolate]:
        """The resize of an input of this shape, as a table of indices for each axis in turn."""
        return [self.step(each, shape[each.axis]) for each in self.axes]

    def step(self, each: ResizedAxis, length: int) -> Gather | Interpolate:
        """The same for one axis, whose input has this length."""
        if self.arithmetic is ResizeArithmetic.EXACT:
            over, under = self._ratio(each, length)
            below, rest = np.divmod(np.arange(each.size, dtype=np.int64) * over, under)
            nearest, weights = below, np.stack([under - rest, rest], axis=1) / under
        else:
            positions = self.positions(each, length)
            below, rest = np.floor(positions), positions - np.floor(positions)
            nearest, weights = below + self._rounds_up(each, rest), np.stack([1 - rest, rest], 1)
        if self.mode is ResizeMode.NEAREST:
            return Gather(each.axis, np.clip(nearest, 0, length - 1).astype(np.int64))
        reach = self.taps(each) // 2
        indices = below.astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
        inside = np.clip(indices, 0, length - 1)
        if self.arithmetic is ResizeArithmetic.ONNX:
            weights = self._kernel(np.abs(indices - positions[:, None]) * self._stretch(each))
            if self.exclude_outside:
                weights = np.where(inside == indices, weights, 0)
            weights = weights / weights.sum(axis=1, keepdims=True)
        return Interpolate(each.axis, inside, weights.astype(np.float32))

    def taps(self, each: ResizedAxis) -> int:
        """How many inputs along an axis make one output."""
        if self.mode is ResizeMode.NEAREST:
            return 1
        return 2 * math.ceil((2 if self.mode is ResizeMode.CUBIC else 1) / self._stretch(each))

    def positions(self, each: ResizedAxis, length: int) -> Array:
        """Where each output of an axis lies in an input of this length, in float32."""
        x, rule, last = np.arange(each.size, dtype=np.float32), self.coordinates, length - 1
        if rule is Coordinates.CROP:
            start, stop = each.region
            if each.size == 1:
                return x + (start + stop) / 2 * last
            return x * (stop - start) * last / (each.size - 1) + start * last
        if rule is Coordinates.PYTORCH_HALF_PIXEL and each.size == 1:
            return x
        if rule is not Coordinates.ASYMMETRIC:
            x += 0.5
        if self.arithmetic is not ResizeArithmetic.ONNX:
            over, under = self._ratio(each, length)
            x *= np.float32(over) / np.float32(under)
        elif self.align_corners:
            aligned = each.scale * length if each.aligns_fraction else each.size
            x = x * last / max(aligned - 1, 1)
        else:
            x /= np.float32(each.scale)
        if rule not in (Coordinates.ASYMMETRIC, Coordinates.TF_HALF_PIXEL):
            x -= 0.5
        if rule is Coordinates.HALF_PIXEL_SYMMETRIC:
            x += (length - each.size / each.scale) / 2
        return x

    def _ratio(self, each: ResizedAxis, length: int) -> tuple[int, int]:
        corners = self.align_corners and each.size > 1
        return length - corners, each.size - corners

    def _rounds_up(self, each: ResizedAxis, fractions: Array) -> Array | bool:
        tie = _ONNX_TIE if self.arithmetic is ResizeArithmetic.ONNX else 0
        if each.nearest is NearestRule.HALF_DOWN:
            return fractions > 0.5 + tie
        if each.nearest is NearestRule.HALF_UP:
            return fractions >= 0.5 - tie
        return each.nearest is NearestRule.CEIL and fractions > 0

    def _stretch(self, each: ResizedAxis) -> float:
        return min(each.scale, 1) if self.antialias else 1

    def _kernel(self, distance: Array) -> Array:
        """A triangle, or Keys' cubic kernel."""
        if self.mode is ResizeMode.LINEAR:
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
