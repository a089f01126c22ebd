"""Data-movement operators, which keep their input's type. Axes are never negative."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator, TensorType


def map_shape(tensor: TensorType) -> tuple[int, ...]:
    """The shape of a tensor that must be (batch, channels, height, width)."""
    if len(tensor.shape) != 4:
        raise ModelError(f"expected a map of batch x channels x height x width, not {tensor}")
    return tensor.shape


def check_axis(axis: int, tensor: TensorType) -> None:
    """Raise unless the tensor has this axis."""
    if not 0 <= axis < len(tensor.shape):
        raise ModelError(f"{tensor} has no axis {axis}")


def from_front(axis: int, rank: int) -> int:
    """An axis that may be counted from the end, as counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def broadcasts(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether a shape is `whole`, but for axes along which it has a length of one."""
    pairs = zip(shape, whole, strict=False)
    return len(shape) == len(whole) and all(own in (1, size) for own, size in pairs)


def take(values: Array, indices: Array, axis: int) -> Array:
    """`np.take`, which on a 32-bit processor refuses the int64 indices that a program stores."""
    return values.take(indices.astype(np.intp, copy=False), axis)


def _resized(tensor: TensorType, axis: int, size: int) -> TensorType:
    check_axis(axis, tensor)
    return TensorType((*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]), tensor.dtype)


def _blocked(tensor: TensorType, block: int) -> TensorType:
    batch, channels, height, width = map_shape(tensor)
    if block < 1 or height % block or width % block:
        raise ModelError(f"a map of {height}x{width} does not divide into blocks of {block}")
    return TensorType((batch, channels * block**2, height // block, width // block), tensor.dtype)


class DataMovement(Operator):
    """Copies the values of one tensor to places that depend only on its shape.

    The quantizer, the compiler and the back ends learn those places by running the kernel on
    indices. The traits here tell them the rest, so that a subclass needs no code in any of them.
    """

    keeps_channels: ClassVar[bool] = False
    """Whether each value stays in its channel, as long as the number of channels is the same."""
    mixes_channels: ClassVar[bool] = False
    """Whether one output channel can hold values from several input channels."""
    drops_values: ClassVar[bool] = False
    """Whether it selects a part of its input."""
    adds_values: ClassVar[bool] = False
    """Whether it fills some places with a constant."""

    @property
    def keeps_values(self) -> bool:
        return True

    @property
    def period(self) -> tuple[int, int]:
        """The rows and columns of the result after which its pattern of sources repeats."""
        return 1, 1


@dataclass(frozen=True)
class Concat(Operator):
    """Its inputs, end to end along an axis."""

    axis: int

    @property
    def keeps_values(self) -> bool:
        return True

    def infer(self, *inputs: TensorType) -> TensorType:
        if len({_resized(tensor, self.axis, 0) for tensor in inputs}) != 1:
            raise ModelError(f"cannot join {', '.join(map(str, inputs))} along axis {self.axis}")
        return _resized(inputs[0], self.axis, sum(tensor.shape[self.axis] for tensor in inputs))

    def run(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Slice(DataMovement):
    """The positions range(start, stop, step) of an axis, with a positive step."""

    drops_values = True

    axis: int
    start: int
    stop: int
    step: int = 1

    def infer(self, *inputs: TensorType) -> TensorType:
        check_axis(self.axis, inputs[0])
        if self.step < 1 or not 0 <= self.start <= self.stop <= inputs[0].shape[self.axis]:
            raise ModelError(f"{self} does not lie within {inputs[0]}")
        return _resized(inputs[0], self.axis, len(range(self.start, self.stop, self.step)))

    def run(self, *inputs: Array) -> Array:
        return inputs[0].take(np.arange(self.start, self.stop, self.step), self.axis)


@dataclass(frozen=True, eq=False)
class Gather(DataMovement):
    """The listed positions of an axis."""

    drops_values = True

    axis: int
    indices: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        result = _resized(inputs[0], self.axis, len(self.indices))
        if ((self.indices < 0) | (self.indices >= inputs[0].shape[self.axis])).any():
            raise ModelError(f"an index lies outside axis {self.axis} of {inputs[0]}")
        return result

    def run(self, *inputs: Array) -> Array:
        return take(inputs[0], self.indices, self.axis)


@dataclass(frozen=True)
class Reshape(DataMovement):
    """The same values in the same order."""

    keeps_channels = True
    mixes_channels = True

    shape: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        if min(self.shape, default=0) < 0 or math.prod(self.shape) != math.prod(inputs[0].shape):
            raise ModelError(f"cannot reshape {inputs[0]} to {self.shape}")
        return TensorType(self.shape, inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(DataMovement):
    """Axis i of the result is axis order[i] of the input."""

    mixes_channels = True

    order: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        if sorted(self.order) != list(range(len(inputs[0].shape))):
            raise ModelError(f"{self.order} is not an order of the axes of {inputs[0]}")
        return TensorType(tuple(inputs[0].shape[axis] for axis in self.order), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order).copy()


@dataclass(frozen=True)
class Upsample(DataMovement):
    """Repeats each pixel `scale` times, as (rows, columns)."""

    keeps_channels = True

    scale: tuple[int, int]

    @property
    def period(self) -> tuple[int, int]:
        return self.scale

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, channels, height, width = map_shape(inputs[0])
        if min(self.scale) < 1:
            raise ModelError(f"it needs positive scales, not {self.scale}")
        shape = batch, channels, height * self.scale[0], width * self.scale[1]
        return TensorType(shape, inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        return inputs[0].repeat(self.scale[1], axis=3).repeat(self.scale[0], axis=2)


@dataclass(frozen=True)
class Spread(DataMovement):
    """Sets pixels `stride` apart with zeros between: a transposed convolution's first half."""

    adds_values = True

    stride: tuple[int, int]

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, channels, height, width = map_shape(inputs[0])
        size = (height - 1) * self.stride[0] + 1, (width - 1) * self.stride[1] + 1
        return TensorType((batch, channels, *size), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        result = np.zeros(self.infer(TensorType(inputs[0].shape)).shape, inputs[0].dtype)
        result[:, :, :: self.stride[0], :: self.stride[1]] = inputs[0]
        return result


@dataclass(frozen=True)
class Interleave(DataMovement):
    """Depth-to-space with blocks of any shape, cropped to `size`. Pairs are (rows, columns).

    Channel (c * rows + dy) * columns + dx gives pixel (dy, dx) of each block of channel c.
    """

    mixes_channels = True

    block: tuple[int, int]
    size: tuple[int, int]

    @property
    def period(self) -> tuple[int, int]:
        return self.block

    def infer(self, *inputs: TensorType) -> TensorType:
        batch, channels, *sides = map_shape(inputs[0])
        axes = zip(self.size, self.block, sides, strict=True)
        fits = all(step > 0 and 0 < size <= step * side for size, step, side in axes)
        if not fits or channels % math.prod(self.block):
            raise ModelError(f"{self} does not fit {inputs[0]}")
        return TensorType((batch, channels // math.prod(self.block), *self.size), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        (batch, _, height, width), (rows, columns) = inputs[0].shape, self.block
        blocks = inputs[0].reshape(batch, -1, rows, columns, height, width)
        whole = blocks.transpose(0, 1, 4, 2, 5, 3).reshape(
            batch, -1, height * rows, width * columns
        )
        return whole[:, :, : self.size[0], : self.size[1]].copy()


@dataclass(frozen=True)
class SpaceToDepth(DataMovement):
    """Moves pixel (dy, dx) of each block of channel c to channel (dy * block + dx) * C + c."""

    block: int

    def infer(self, *inputs: TensorType) -> TensorType:
        return _blocked(inputs[0], self.block)

    def run(self, *inputs: Array) -> Array:
        batch, channels, height, width = inputs[0].shape
        rows, columns = height // self.block, width // self.block
        blocks = inputs[0].reshape(batch, channels, rows, self.block, columns, self.block)
        return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, rows, columns)


@dataclass(frozen=True, eq=False)
class PixelShuffle(DataMovement):
    """Depth-to-space in any order: `Interleave` of the channels that `order` lists."""

    mixes_channels = True

    block: tuple[int, int]
    order: Array

    @property
    def period(self) -> tuple[int, int]:
        return self.block

    def _interleave(self, shape: tuple[int, ...]) -> Interleave:
        return Interleave(self.block, (shape[2] * self.block[0], shape[3] * self.block[1]))

    def infer(self, *inputs: TensorType) -> TensorType:
        return self._interleave(map_shape(inputs[0])).infer(Gather(1, self.order).infer(*inputs))

    def run(self, *inputs: Array) -> Array:
        return self._interleave(inputs[0].shape).run(take(inputs[0], self.order, 1))


@dataclass(frozen=True, eq=False)
class PixelUnshuffle(DataMovement):
    """Space-to-depth in any order: `Interleave` undone, then the channels that `order` lists."""

    block: tuple[int, int]
    order: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        (batch, channels, height, width), (rows, columns) = map_shape(inputs[0]), self.block
        if min(self.block) < 1 or height % rows or width % columns:
            raise ModelError(f"{inputs[0]} does not divide into blocks of {self.block}")
        shape = batch, channels * rows * columns, height // rows, width // columns
        return Gather(1, self.order).infer(TensorType(shape, inputs[0].dtype))

    def run(self, *inputs: Array) -> Array:
        (batch, _, height, width), (rows, columns) = inputs[0].shape, self.block
        blocks = inputs[0].reshape(batch, -1, height // rows, rows, width // columns, columns)
        phases = blocks.transpose(0, 1, 3, 5, 2, 4).reshape(batch, -1, *blocks.shape[2::2])
        return take(phases, self.order, 1)


@dataclass(frozen=True)
class Reorg(DataMovement):
    """Darknet's reorg. It has space-to-depth's shape, but each output channel mixes inputs."""

    mixes_channels = True

    stride: int

    def infer(self, *inputs: TensorType) -> TensorType:
        result = _blocked(inputs[0], self.stride)
        if inputs[0].shape[1] % self.stride**2:
            raise ModelError(f"the channels of {inputs[0]} are no multiple of {self.stride**2}")
        return result

    def run(self, *inputs: Array) -> Array:
        (batch, _, height, width), stride = inputs[0].shape, self.stride
        moved = inputs[0].reshape(batch, -1, height, stride, width, stride)
        moved = moved.transpose(0, 3, 5, 1, 2, 4)
        return moved.reshape(batch, -1, height // stride, width // stride)


class PadMode(Enum):
    """What fills the border, by NumPy's name for it."""

    CONSTANT = "constant"
    EDGE = "edge"
    REFLECT = "reflect"
    WRAP = "wrap"


@dataclass(frozen=True)
class Pad(DataMovement):
    """Adds a border: (before, after) for each axis."""

    keeps_channels = True
    adds_values = True

    pads: tuple[tuple[int, int], ...]
    mode: PadMode = PadMode.CONSTANT
    value: float = 0.0

    @property
    def keeps_values(self) -> bool:
        return not self.value

    def infer(self, *inputs: TensorType) -> TensorType:
        if len(self.pads) != len(inputs[0].shape) or any(min(pair) < 0 for pair in self.pads):
            raise ModelError(f"padding of {self.pads} does not fit {inputs[0]}")
        shape = (size + sum(pair) for size, pair in zip(inputs[0].shape, self.pads, strict=True))
        return TensorType(tuple(shape), inputs[0].dtype)

    def run(self, *inputs: Array) -> Array:
        if self.mode is PadMode.CONSTANT:
            return np.pad(inputs[0], self.pads, constant_values=self.value)
        result: Array = np.pad(inputs[0], self.pads, self.mode.value)
        return result


DATA_MOVEMENTS: tuple[type[Operator], ...] = tuple(DataMovement.__subclasses__())
"""For the tables that list operators by their class."""
