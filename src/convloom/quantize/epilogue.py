"""Works out the output stage's coefficients from real factors.

A sum is scaled by a multiplier, and then passes the *epilogue*: the residual, the activation, the
zero point and the clamp. The epilogue counts in *units* of 1/256 of an 8-bit LSB.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convloom.contract.arithmetic import (
    ACCUMULATOR_BITS,
    FRACTION_BITS,
    HEADROOM_BITS,
    UNIT_MULTIPLIER,
    OutputStage,
)
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv
from convloom.quantize.activations import (
    LIMITS,
    activation_bounds,
    is_clamp,
    slopes,
)
from convloom.quantize.encoding import Encoding

UNITS_PER_LSB = 256
LARGEST_SUM = (1 << ACCUMULATOR_BITS - 1) - 1
LARGEST_RATIO = 64
"""How many times the output's range a value within the epilogue may be, and not saturate."""
LARGEST_PRODUCT = 240
"""The same for the product of two inputs' ranges."""
_FARTHEST_OFFSET = 2.0**40
"""In units: far into saturation, and still a bias that fits at the greatest multiplier."""


def limited(name: str, values: Array) -> Array:
    """The nearest values that a coefficient can hold."""
    result: Array = np.clip(np.rint(values), *LIMITS[name]).astype(np.int32)
    return result


def floor_loss(divisor: int) -> float:
    """What rounding a quotient down loses on average."""
    return (1 - 1 / divisor) / 2


@dataclass(frozen=True, eq=False)
class Multiplier:
    """The factor from a sum to units, in the hardware's form: a shift and a mantissa."""

    shift: Array
    mantissa: Array

    @classmethod
    def near(cls, wanted: Array, *, upwards: bool = False, full: bool = False) -> Multiplier:
        """The nearest multiplier, or the next one up. Beyond the range it is the greatest.

        With `full` its mantissa is twice as large, so that its result can fill all of its bits.
        """
        # With a mantissa of a half to one, the bits that the shift drops are below one unit.
        shift = limited("shift", HEADROOM_BITS - np.frexp(wanted)[1] + full)
        exact = np.ldexp(wanted, shift - HEADROOM_BITS) * UNIT_MULTIPLIER
        return cls(
            shift, limited("multiplier", np.maximum(np.ceil(exact) if upwards else exact, 1))
        )

    @property
    def value(self) -> Array:
        """The exact factor."""
        result: Array = np.ldexp(self.mantissa / UNIT_MULTIPLIER, HEADROOM_BITS - self.shift)
        return result

    @property
    def loss(self) -> Array:
        """The units lost on average: the shift and the product round down, unless exact."""
        result: Array = (self.shift > HEADROOM_BITS) * self.mantissa / UNIT_MULTIPLIER / 2 + 0.5
        return result

    def bias(self, offset: Array, sums: Array) -> Array:
        """The bias with which `sums` come out as `offset` units. It may not fit the accumulator."""
        offset = np.clip(offset + self.loss, -_FARTHEST_OFFSET, _FARTHEST_OFFSET)
        result: Array = np.rint(offset / self.value - sums)
        return result


@dataclass(frozen=True, eq=False)
class Epilogue:
    """All of an output stage that follows the multiplier."""

    stage: OutputStage
    unit: Array
    """The real value of one unit of the multiplier's result."""
    origin: float | Array = 0.0
    """The real value at which that result is zero."""

    def after(self, multiplier: Multiplier, bias: Array) -> OutputStage:
        """The whole output stage: this epilogue after that bias and multiplier."""
        shift, mantissa = multiplier.shift, multiplier.mantissa
        return replace(self.stage, bias=bias.astype(np.int32), shift=shift, multiplier=mantissa)


def plain_epilogue(output: Encoding) -> Epilogue:
    """The epilogue that only adds the zero point."""
    stage = OutputStage.identity(len(output.step))
    stage = replace(stage, zero_point=limited("zero_point", output.zero_point), bits=output.bits)
    return Epilogue(stage, output.step / UNITS_PER_LSB)


def sloped_epilogue(conv: Conv, residual: Encoding | None, output: Encoding) -> Epilogue:
    """The epilogue of a convolution whose activations are a slope and a clamp."""
    epilogue, first = plain_epilogue(output), conv.activation is None
    last = conv.post_activation or (conv.activation if residual is None else None)
    clamp = last if is_clamp(last) else None
    slope = slopes(conv.activation or conv.post_activation, len(output.step))
    centre = UNITS_PER_LSB * output.zero_point + (UNITS_PER_LSB // 2 if output.bits == 8 else 0)
    low, high = (
        limited("low", bound / epilogue.unit + centre) for bound in activation_bounds(clamp)
    )
    stage = replace(
        epilogue.stage, slope=limited("slope", slope * UNIT_MULTIPLIER), low=low, high=high
    )
    return replace(epilogue, stage=with_residual(stage, residual, output.step, first=first))


def product_epilogue(factor: Encoding, output: Encoding) -> Epilogue:
    """The epilogue that multiplies by a second tensor, which comes as its residual."""
    stage = with_residual(plain_epilogue(output).stage, factor, factor.step, first=False)
    unit = output.step / factor.step / (1 << FRACTION_BITS)
    return Epilogue(replace(stage, residual_multiplies=True), unit)


def with_residual(
    stage: OutputStage, residual: Encoding | None, step: Array, *, first: bool
) -> OutputStage:
    """The stage with a residual, if there is one, of which an LSB is to count as `step`."""
    if residual is None:
        return stage
    zeros = np.zeros(len(stage.bias))  # One channel may serve them all.
    multiplier = residual.step / step * UNIT_MULTIPLIER
    return replace(
        stage,
        residual_multiplier=limited("residual_multiplier", multiplier + zeros),
        residual_zero_point=limited("residual_zero_point", residual.zero_point + zeros),
        residual_first=first,
    )
