"""The operators of a quantized graph.

Operators with `keeps_values`, such as max pool and concatenation, need no integer form: their
float definitions work on integers too.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convloom.contract.arithmetic import (
    WEIGHT_LIMIT,
    OutputStage,
    check_no_overflow,
    dropped_bits,
    input_offset,
)
from convloom.errors import ModelError
from convloom.graph.core import Array, Graph, Node, Operator, TensorType
from convloom.graph.ops.layout import broadcasts, take
from convloom.graph.window import Window

INTEGER_TYPES = {"int8": 8, "int16": 16}

# float32 holds integers up to 2**24, so this many byte products sum exactly.
_EXACT_FLOAT32_TERMS = (1 << 24) // (127 * 128)


def is_integer(graph: Graph, node: Node) -> bool:
    """Whether all that a node reads and makes is int8 or int16."""
    return all(graph.types[name].dtype in INTEGER_TYPES for name in (*node.inputs, node.output))


def _per_channel(values: Array) -> Array:
    return values.reshape(1, -1, 1, 1)


def check_map(tensor: TensorType, channels: int, dtypes: tuple[str, ...]) -> None:
    """Raise unless a tensor is one map of so many channels, and of one of these types."""
    if len(tensor.shape) != 4 or tensor.shape[:2] != (1, channels) or tensor.dtype not in dtypes:
        raise ModelError(
            f"expected one {' or '.join(dtypes)} map of {channels} channels, not {tensor}"
        )


@dataclass(frozen=True, eq=False)
class Quantize(Operator):
    """Rounds a map so that real = scale * (integer - zero_point), with a pair for each channel.

    An image's zero point need not be whole, so its integers can be exactly its pixels less 128.
    """

    scale: Array
    zero_point: Array
    bits: int = 8

    def infer(self, *inputs: TensorType) -> TensorType:
        check_map(inputs[0], len(self.scale), ("float32",))
        return TensorType(inputs[0].shape, f"int{self.bits}")

    def run(self, *inputs: Array) -> Array:
        steps = inputs[0].astype(np.float64) / _per_channel(self.scale) + _per_channel(
            self.zero_point
        )
        limit = 1 << self.bits - 1
        result: Array = np.clip(np.rint(steps), -limit, limit - 1).astype(f"int{self.bits}")
        return result


@dataclass(frozen=True, eq=False)
class Dequantize(Operator):
    """The real values of a quantized map."""

    scale: Array
    zero_point: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        check_map(inputs[0], len(self.scale), tuple(INTEGER_TYPES))
        return TensorType(inputs[0].shape)

    def run(self, *inputs: Array) -> Array:
        steps = inputs[0].astype(np.float64) - _per_channel(self.zero_point)
        result: Array = (steps * _per_channel(self.scale)).astype(np.float32)
        return result


def _sums(weight: Array, maps: Array, window: Window, groups: int, pad_value: Array) -> Array:
    """What the accumulators hold after a convolution, as (channels, rows, columns)."""
    weight_bits, input_bits = 8 * weight.itemsize, 8 * maps.itemsize
    narrow = weight_bits == input_bits == 8
    # BLAS is the fast way to exact sums: 16-bit products stay far below float64's 2**53.
    real = np.float32 if narrow else np.float64
    offset = input_offset(input_bits)
    patches = window.patches(maps.astype(real) - offset, pad_value.astype(real) - offset)
    rows, columns = patches.shape[-2:]
    terms = patches.reshape(groups, -1, rows * columns)
    matrix = weight.reshape(groups, -1, terms.shape[1]).astype(real)
    step = _EXACT_FLOAT32_TERMS if narrow else terms.shape[1]
    sums: Array = (matrix[:, :, :step] @ terms[:, :step]).astype(np.int64)
    for at in range(step, terms.shape[1], step):
        sums += (matrix[:, :, at : at + step] @ terms[:, at : at + step]).astype(np.int64)
    if not narrow:
        sums >>= dropped_bits(weight_bits, input_bits)
    return sums.reshape(-1, rows, columns)


@dataclass(frozen=True, eq=False)
class IntConv(Operator):
    """A convolution and its output stage. A second input is the residual, which may broadcast.

    A lone add, activation or change of scale is a depthwise 1x1 convolution.
    """

    has_weights = True

    weight: Array
    """int8 or int16, (outputs, inputs / groups, rows, columns)."""
    window: Window
    groups: int
    pad_value: Array
    """The integer that pads each input channel: its zero point."""
    stage: OutputStage

    def infer(self, *inputs: TensorType) -> TensorType:
        outputs, channels = self.weight.shape[0], self.weight.shape[1] * self.groups
        check_map(inputs[0], channels, tuple(INTEGER_TYPES))
        if (
            self.weight.dtype.name not in INTEGER_TYPES
            or self.weight.shape[2:] != self.window.kernel
            or outputs % self.groups
            or (len(self.pad_value), len(self.stage.bias)) != (channels, outputs)
        ):
            raise ModelError("its weights, window, padding and output stage do not agree")
        shape = 1, outputs, *self.window.output_size(*inputs[0].shape[2:])
        if self.stage.residual_multiplies and len(inputs) < 2:
            raise ModelError("its output stage multiplies by a residual, and it has none")
        for residual in inputs[1:]:
            if not broadcasts(residual.shape, shape) or residual.dtype not in INTEGER_TYPES:
                raise ModelError(f"a residual of {residual} does not fit a result of {shape}")
        return TensorType(shape, f"int{self.stage.bits}")

    def check_no_overflow(self, input_bits: int) -> None:
        """Raise `CompileError` unless the accumulators hold every possible sum."""
        check_no_overflow(self.weight, input_bits, self.stage.bias)

    def run(self, *inputs: Array) -> Array:
        sums = _sums(self.weight, inputs[0], self.window, self.groups, self.pad_value)
        terms = sums, *(np.broadcast_to(residual[0], sums.shape) for residual in inputs[1:])
        result = self.stage.apply(*(each.reshape(len(sums), -1) for each in terms))
        return result.reshape(1, *sums.shape)

    def macs(self, *inputs: TensorType) -> int:
        return self.weight.size * math.prod(self.window.output_size(*inputs[0].shape[2:]))


@dataclass(frozen=True, eq=False)
class PoolRegion:
    """Output pixels that share a divisor. Both pairs are (start, stop)."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    stage: OutputStage


@dataclass(frozen=True, eq=False)
class IntAveragePool(Operator):
    """A window's sum, times `weight`, through the output stage of the region it lies in."""

    window: Window
    weight: int
    """An 8-bit factor, which keeps the low bits of a 16-bit input in the sum."""
    pad_value: Array
    regions: tuple[PoolRegion, ...]

    def as_conv(self, region: PoolRegion) -> IntConv:
        """The depthwise convolution that equals this pool within one region."""
        weight = np.full((len(self.pad_value), 1, *self.window.kernel), self.weight, np.int8)
        return IntConv(weight, self.window, len(self.pad_value), self.pad_value, region.stage)

    def infer(self, *inputs: TensorType) -> TensorType:
        result = self.as_conv(self.regions[0]).infer(inputs[0])
        covered = np.zeros(result.shape[2:], np.int32)
        for region in self.regions:
            covered[slice(*region.rows), slice(*region.columns)] += 1
            if region.stage.table is not None or f"int{region.stage.bits}" != result.dtype:
                raise ModelError("its regions must have one width, and no activation table")
            if region.stage.residual_multiplies:
                raise ModelError(
                    "a region's output stage multiplies by a residual, and it has none"
                )
        if (covered != 1).any():
            raise ModelError("its regions do not cover each output pixel once")
        return result

    def run(self, *inputs: Array) -> Array:
        conv = self.as_conv(self.regions[0])
        sums = _sums(conv.weight, inputs[0], self.window, conv.groups, self.pad_value)
        result = np.empty(sums.shape, f"int{conv.stage.bits}")
        for region in self.regions:
            where = slice(None), slice(*region.rows), slice(*region.columns)
            part = sums[where]
            result[where] = region.stage.apply(part.reshape(len(part), -1)).reshape(part.shape)
        return result[None]


@dataclass(frozen=True, eq=False)
class IntInterpolate(Operator):
    """`Interpolate` along a map's rows or columns, with int8 weights, through an output stage."""

    axis: int
    indices: Array
    weights: Array
    """No output's magnitudes sum to more than 127, so taps of one index can share a weight."""
    stage: OutputStage

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,), indices = inputs, self.indices
        check_map(source, len(self.stage.bias), tuple(INTEGER_TYPES))
        if (
            self.axis not in (2, 3)
            or (indices.ndim, indices.dtype.kind, self.weights.dtype.name) != (2, "i", "int8")
            or indices.shape != self.weights.shape
            or not (indices.size and 0 <= indices.min() <= indices.max() < source.shape[self.axis])
            or np.abs(self.weights.astype(np.int32)).sum(axis=1).max() > WEIGHT_LIMIT
            or self.stage.residual_multiplies
        ):
            raise ModelError(f"its taps do not fit axis {self.axis} of {source}")
        shape = *source.shape[: self.axis], len(indices), *source.shape[self.axis + 1 :]
        return TensorType(shape, f"int{self.stage.bits}")

    def run(self, *inputs: Array) -> Array:
        bits, along = 8 * inputs[0].itemsize, (-1, 1)[: 4 - self.axis]
        x = inputs[0].astype(np.int32) - input_offset(bits)
        taps = zip(self.indices.T, self.weights.T, strict=True)
        sums = np.sum([take(x, at, self.axis) * w.reshape(along) for at, w in taps], 0, np.int64)
        result = self.stage.apply(sums.reshape(sums.shape[1], -1) >> dropped_bits(8, bits))
        return result.reshape(sums.shape)
