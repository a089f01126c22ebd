"""The accelerator's integer arithmetic, which every back end reproduces bit for bit.

The output stage works in units of *1/256 LSB* of an 8-bit tensor, which is one LSB of a 16-bit one.
A tensor therefore has the same real range at both widths, and its zero point is a whole number of
8-bit LSBs (a multiple of 256 in a 16-bit tensor).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.errors import CompileError

Integers = NDArray["np.signedinteger[Any]"]

WEIGHT_LIMIT = 127
"""Two weights share a DSP multiplier, which is exact only without the byte -128."""
WIDE_WEIGHT_LIMIT = 256 * WEIGHT_LIMIT + WEIGHT_LIMIT
ACCUMULATOR_BITS = 32
OPERAND_BITS = 25
"""The wide input of a DSP multiplier."""
HEADROOM_BITS = 12
"""The sum is shifted left by this much before its programmable shift right."""
FRACTION_BITS = 15
"""Fraction bits of `multiplier`, `slope` and `residual_multiplier`."""
UNIT_MULTIPLIER = 1 << FRACTION_BITS
TABLE_ENTRIES = 256
SCALED_TABLE_SHIFT = 4
"""A scaled table's knots, and the spaces between them, are worth this many bits more."""
SCALED_RISE_BITS = 10
"""A scaled table's steps fit this. Their two lowest bits are zero, and so are its argument's."""
FACTOR_BITS = 18
"""The narrow input of a DSP multiplier."""


@dataclass(frozen=True)
class Coefficient:
    """One per-channel value of the output stage."""

    name: str
    bits: int
    signed: bool
    stages: range
    """The stages of a lane's pipeline that read it."""

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value."""
        low = -(1 << self.bits - 1) if self.signed else 0
        return low, low + (1 << self.bits) - 1

    @property
    def size_bytes(self) -> int:
        """Its size in a channel's coefficient record."""
        return -(-self.bits // 8)


COEFFICIENTS = (
    Coefficient("bias", 32, True, range(1)),
    Coefficient("shift", 5, False, range(1, 4)),
    Coefficient("multiplier", 16, False, range(4, 5)),
    Coefficient("slope", 18, True, range(13, 14)),
    Coefficient("residual_multiplier", 24, False, range(1, 2)),
    Coefficient("residual_zero_point", 8, True, range(1)),
    Coefficient("zero_point", 8, True, range(13, 14)),
    Coefficient("low", 16, True, range(17, 19)),
    Coefficient("high", 16, True, range(17, 19)),
)


@dataclass(frozen=True, eq=False)
class OutputStage:
    """A layer's epilogue: it requantizes sums, adds a residual and applies the activation.

    `apply` is the definition. Each array holds a value for each output channel.
    """

    bias: Integers
    shift: Integers
    multiplier: Integers
    slope: Integers
    """Multiplies negative values, unless a table is used: 0 for ReLU, `UNIT_MULTIPLIER` for 1."""
    residual_multiplier: Integers
    residual_zero_point: Integers
    """The residual's zero point, in 8-bit LSBs."""
    zero_point: Integers
    """The output's zero point, in 8-bit LSBs."""
    low: Integers
    """The final clamp, in 1/256 LSB, after the zero point and the rounding term are added."""
    high: Integers
    bits: int = 8
    residual_first: bool = True
    """Whether the residual is added before the activation or after it."""
    table: Integers | None = None
    """A lookup table, linearly interpolated: 257 knots at -32768, -32512, ... 32768 (1/256 LSB)."""
    scaled_table: bool = False
    """Whether ReLU continues the table beyond its ends, and `slope` then multiplies every value.
    That gives each channel a scale of its own after SiLU or hard-swish."""
    residual_multiplies: bool = False
    """Whether the residual is a factor, which takes the place of the activation."""

    def __post_init__(self) -> None:
        for coefficient in COEFFICIENTS:
            values = getattr(self, coefficient.name)
            if values.shape != self.bias.shape or values.ndim != 1:
                raise CompileError(f"the output stage needs one {coefficient.name} a channel")
            _check_range(coefficient.name, values, *coefficient.limits)
        if (self.low > self.high).any():
            raise CompileError("a clamp's low end lies above its high end")
        if self.bits not in (8, 16):
            raise CompileError(f"activations have 8 or 16 bits, not {self.bits}")
        if self.table is not None:
            if self.table.shape != (TABLE_ENTRIES + 1,):
                raise CompileError(f"an activation table has {TABLE_ENTRIES + 1} knots")
            _check_range("table knot", self.table, -32768, 32767)
            knots = self.table.astype(np.int64)
            _check_range("table step", knots[1:] - knots[:-1], -32768, 32767)
            if self.scaled_table:
                steps, most = knots[1:] - knots[:-1], 1 << SCALED_RISE_BITS - 1
                _check_range("scaled table's step", steps, -most, most - 1)
                if (steps % 4).any():
                    raise CompileError("a scaled table's steps must be multiples of 4")
        elif self.scaled_table:
            raise CompileError("the output stage has no table to scale")
        if self.residual_multiplies:
            if self.table is not None:
                raise CompileError("a product has no activation table")
            _check_range("factor's multiplier", self.residual_multiplier, 0, 2 * UNIT_MULTIPLIER)

    @classmethod
    def identity(cls, channels: int) -> OutputStage:
        """The stage that passes 8-bit sums through unchanged."""
        values = {
            "shift": HEADROOM_BITS - 8,
            "multiplier": UNIT_MULTIPLIER,
            "slope": UNIT_MULTIPLIER,
        }
        values |= {"low": -32768, "high": 32767}
        arrays: dict[str, Any] = {
            c.name: np.full(channels, values.get(c.name, 0), np.int32) for c in COEFFICIENTS
        }
        return cls(**arrays)

    def apply(self, sums: Integers, residual: Integers | None = None) -> Integers:
        """Requantize `sums` of shape (channels, pixels); `residual` is int8 or int16."""

        def column(values: Integers) -> Integers:
            return values.astype(np.int64)[:, None]

        value = sums + column(self.bias)
        value <<= HEADROOM_BITS
        value >>= column(self.shift)
        _saturate(value, OPERAND_BITS)
        value *= column(self.multiplier)
        value >>= FRACTION_BITS
        addend = None
        if residual is not None:
            addend = residual.astype(np.int64) << (8 if residual.dtype == np.int8 else 0)
            addend -= column(self.residual_zero_point) << 8
            addend *= column(self.residual_multiplier)
            addend >>= FRACTION_BITS
        if addend is None:
            value = self._activate(value)
        elif self.residual_multiplies:
            _saturate(value, OPERAND_BITS)
            value = value * addend >> FRACTION_BITS
        elif self.residual_first:
            value = self._activate(value + addend)
        else:
            value = self._activate(value) + addend
        value += (column(self.zero_point) << 8) + (128 if self.bits == 8 else 0)
        np.maximum(value, column(self.low), out=value)
        np.minimum(value, column(self.high), out=value)
        return (value >> 8).astype(np.int8) if self.bits == 8 else value.astype(np.int16)

    def _activate(self, value: Integers) -> Integers:
        if self.table is not None and not self.scaled_table:
            return _interpolate(self.table, value)
        _saturate(value, OPERAND_BITS)
        if self.table is not None:
            argument = value >> SCALED_TABLE_SHIFT & ~3
            inside = (argument >= -32768) & (argument < 32768)
            curve = _interpolate(self.table, argument) << SCALED_TABLE_SHIFT
            value = np.where(inside, curve, np.maximum(value, 0))
            scaled: Integers = value * self.slope.astype(np.int64)[:, None] >> FRACTION_BITS
            return scaled
        if (self.slope == UNIT_MULTIPLIER).all():
            return value
        positive: Integers = np.maximum(value, 0)
        if self.slope.any():
            positive += np.minimum(value, 0) * self.slope.astype(np.int64)[:, None] >> FRACTION_BITS
        return positive


def _interpolate(table: Integers, argument: Integers) -> Integers:
    _saturate(argument, 16)
    knots = table.astype(np.int64)
    index = (argument >> 8) + TABLE_ENTRIES // 2
    between: Integers = knots[index] + (np.diff(knots)[index] * (argument & 255) >> 8)
    return between


def _saturate(value: Integers, bits: int) -> None:
    np.clip(value, -(1 << bits - 1), (1 << bits - 1) - 1, out=value)


def _check_range(name: str, values: Integers, low: int, high: int) -> None:
    if values.size and not low <= values.min() <= values.max() <= high:
        worst = values.min() if values.min() < low else values.max()
        raise CompileError(f"a {name} of {worst} is outside the hardware's {low} to {high}")


def weight_bytes(weights: Integers) -> list[Integers]:
    """Signed bytes, least significant first: an int16 weight is 256 * high + low."""
    if weights.dtype == np.int8:
        _check_range("weight", weights, -WEIGHT_LIMIT, WEIGHT_LIMIT)
        return [weights]
    high = (weights.astype(np.int32) + 128) >> 8
    low = weights - (high << 8)
    _check_range("weight's high byte", high, -WEIGHT_LIMIT, WEIGHT_LIMIT)
    _check_range("weight's low byte", low, -WEIGHT_LIMIT, WEIGHT_LIMIT)
    return [low.astype(np.int8), high.astype(np.int8)]


def round_wide_weights(weights: NDArray[np.floating[Any]]) -> Integers:
    """The nearest int16 weights that `weight_bytes` can split: no low byte of -128."""
    nearest = np.clip(np.rint(weights), -WIDE_WEIGHT_LIMIT, WIDE_WEIGHT_LIMIT).astype(np.int32)
    nudge = np.where(weights < nearest, -1, 1) * (nearest % 256 == 128)
    rounded: Integers = (nearest + nudge).astype(np.int16)
    return rounded


def activation_bytes(values: Integers) -> list[Integers]:
    """Signed bytes, least significant first: an int16 value is 256 * high + low + 128."""
    if values.dtype == np.int8:
        return [values]
    return [((values & 255) - 128).astype(np.int8), (values >> 8).astype(np.int8)]


def join_activation_bytes(low: Integers, high: Integers) -> Integers:
    """The inverse of `activation_bytes` for int16."""
    joined: Integers = (high.astype(np.int16) << 8) + (low.astype(np.int16) + 128)
    return joined


def dropped_bits(weight_bits: int, input_bits: int) -> int:
    """How far a layer's sum is shifted right as its byte products are combined.

    The array sums the least significant products first and shifts the accumulator right by 8
    before each more significant set, which gives exactly

        sum = dot(weights, inputs - input_offset(input_bits)) >> dropped_bits(...)

    so a 16-bit layer needs no more accumulator than an 8-bit one.
    """
    return weight_bits + input_bits - 16


def input_offset(input_bits: int) -> int:
    """The offset of a 16-bit input, whose low byte is made signed. The bias compensates for it."""
    return 128 if input_bits == 16 else 0


def sum_bound(weights: Integers, input_bits: int) -> Integers:
    """For each output channel, a magnitude that no partial sum exceeds, whatever the input."""
    magnitudes = [
        np.abs(part.reshape(len(part), -1)).sum(axis=1, dtype=np.int64) * 128
        for part in weight_bytes(weights)
    ]
    total: Integers = np.sum(magnitudes, axis=0) if input_bits == 16 else np.max(magnitudes, axis=0)
    carried = 0 if weights.dtype == np.int8 and input_bits == 8 else (total >> 7) + 2
    return total + carried


def check_no_overflow(weights: Integers, input_bits: int, bias: Integers) -> None:
    """Prove that the accumulator holds every sum of this layer, with its bias."""
    worst = sum_bound(weights, input_bits) + np.abs(bias.astype(np.int64))
    _check_range("worst-case sum", worst, 0, (1 << ACCUMULATOR_BITS - 1) - 1)
