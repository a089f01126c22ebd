"""Epilogues whose activation is a table: 256 straight pieces, between knots of 16 bits.

A plain table spans all that its input was seen to, and gives every channel the same scale. A scaled
table holds only the bend of an activation that is a ReLU elsewhere. It is therefore as accurate
near zero at any range, and each channel's result has a multiplier of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convloom.contract.arithmetic import (
    OPERAND_BITS,
    SCALED_TABLE_SHIFT,
    TABLE_ENTRIES,
    UNIT_MULTIPLIER,
    OutputStage,
)
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.quantize.activations import FLAT_FROM, STEEPEST_SLOPE, activation_bounds
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import (
    LARGEST_RATIO,
    UNITS_PER_LSB,
    Epilogue,
    limited,
    plain_epilogue,
    with_residual,
)

Function = Callable[[Array], Array]

_MARGIN = 0.25
_SEARCH_POINTS = 4096
_KNOT_LIMITS = -32768, 32767
_HALF_KNOTS = np.arange(-TABLE_ENTRIES, TABLE_ENTRIES + 1) / 2

_HALF_UNITS = TABLE_ENTRIES // 2 * UNITS_PER_LSB << SCALED_TABLE_SHIFT
"""The units from zero to either end of a scaled table. Its *reach* is their real value."""
_REACHES = (1 << OPERAND_BITS - 1) // _HALF_UNITS
"""How many times the reach a value may be, and not saturate."""
_GRAIN = 4
"""A scaled table's argument and its knots count in steps of this."""
_USUAL_REACH = 8.0
"""Beyond this, SiLU is within 0.003 of a ReLU."""
_LONGEST_REACH = 64.0
_ROOM = 4
"""A table that is shorter than its bend reaches this many times as far as the inputs seen."""


def table_reach(table: Activation, residual: Encoding | None, output: Encoding) -> float:
    """How far from zero a plain table's input can matter, for want of samples that show it."""
    spans = [255 * float(each.step.max()) for each in (output, residual) if each is not None]
    if table.kind is ActivationKind.HARD_SIGMOID and table.slope:
        return (1 + abs(table.offset)) / float(np.abs(table.slope).min())
    # An activation that grows with its input matters until it has left the output's range.
    return max(FLAT_FROM, sum(spans) if math.isinf(activation_bounds(table)[1]) else 0)


def _in_units(function: Function, x: Array, output: Encoding) -> Array:
    # The knots hold the zero point, since the values alone would not fit 16 bits.
    result: Array = (function(x) / output.step[0] + output.zero_point[0]) * UNITS_PER_LSB
    return result


def changing_span(
    function: Function, seen: tuple[float, float], output: Encoding
) -> tuple[float, float]:
    """What was seen of a table's input and a margin, less where the result has stopped changing."""
    low, high = seen
    margin = max(-low, high, 1e-6) * _MARGIN * (output.bits // 8) ** 2
    points = np.linspace(low - margin, high + margin, _SEARCH_POINTS)
    values = np.clip(_in_units(function, points, output), *_KNOT_LIMITS)
    start = max(np.argmax(np.abs(values - values[0]) > 1).item() - 1, 0)
    stop = max(np.argmax(np.abs(values[::-1] - values[-1]) > 1).item() - 1, 0)
    return points[start], points[-1 - stop]


def lookup_epilogue(
    function: Function,
    span: tuple[float, float],
    residual: Encoding | None,
    output: Encoding,
    *,
    residual_first: bool,
) -> Epilogue:
    """A plain table of a function over a span. Beyond that, its ends hold."""
    origin, step = sum(span) / 2, (span[1] - span[0]) / TABLE_ENTRIES
    if residual_first and residual is not None:
        step = max(step, residual.step.max() / LARGEST_RATIO)
    knots = np.clip(
        np.rint(_knots(_in_units(function, origin + step * _HALF_KNOTS, output))), *_KNOT_LIMITS
    ).astype(np.int32)
    for at in range(TABLE_ENTRIES):
        knots[at + 1] = knots[at] + np.clip(knots[at + 1] - knots[at], *_KNOT_LIMITS)
    steps = np.full(len(output.step), step)
    stage = replace(OutputStage.identity(len(steps)), bits=output.bits, table=knots)
    stage = with_residual(
        stage, residual, steps if residual_first else output.step, first=residual_first
    )
    return Epilogue(stage, steps / UNITS_PER_LSB, origin)


def _bend(table: Activation) -> float:
    """The reach that holds all of an activation's bend."""
    return _USUAL_REACH / 2 if table.kind is ActivationKind.HARD_SWISH else _USUAL_REACH


def _power_of_two(least: float) -> float:
    return 2.0 ** math.ceil(math.log2(max(least, 1e-30)))


def _longest_reach(output: Encoding) -> float:
    """The reach from which the greatest slope can still fill the narrowest channel's range."""
    exact = output.step.min() / UNITS_PER_LSB * STEEPEST_SLOPE * _HALF_UNITS
    return 2.0 ** math.floor(math.log2(exact))


def least_span(table: Activation, farthest: float) -> float:
    """How wide each channel's range must be, for a scaled table to hold inputs up to so far."""
    reach = min(_power_of_two(_ROOM * farthest), _bend(table))
    return 256 * UNITS_PER_LSB * reach / _HALF_UNITS / STEEPEST_SLOPE


def plain_is_finer(farthest: float, bits: int) -> bool:
    """Whether inputs up to so far are better served by a plain table, which has no grain."""
    return bits == 16 and farthest <= _USUAL_REACH / 2


def holds_the_bend(table: Activation, output: Encoding) -> bool:
    """Whether a scaled table for this encoding is right for every input."""
    return _longest_reach(output) >= _bend(table)


def scaled_epilogue(
    table: Activation,
    farthest: float,
    residual: Encoding | None,
    output: Encoding,
    *,
    residual_first: bool,
) -> Epilogue:
    """A scaled table of an activation that is a ReLU beyond its reach, for inputs up to so far.

    A channel that would saturate takes larger units. That stretches its bend, by a third of a step
    of 8 bits, and leaves the ReLU exact. Sixteen bits rather take a longer reach, if every channel
    is wide enough not to mind its coarser knots.
    """
    plain, narrowest = plain_epilogue(output), 255 * float(output.step.min())
    greatest = output.range[1] + (255 * residual.step if residual else 0)
    if output.bits == 16:  # Its range has room that is not worth a stretch.
        greatest = np.minimum(greatest, 2 * farthest)
    most = np.clip(_power_of_two(narrowest * (output.bits == 16)), _USUAL_REACH, _LONGEST_REACH)
    wanted = np.clip(_power_of_two(greatest.max() / _REACHES), _bend(table), most)
    reach = min(float(wanted), _longest_reach(output))
    coarse = reach / _HALF_UNITS * (1 << SCALED_TABLE_SHIFT)
    knots = np.rint(_knots(table.run(coarse * UNITS_PER_LSB * _HALF_KNOTS)) / coarse / _GRAIN)
    knots = np.minimum(knots, _KNOT_LIMITS[1] // _GRAIN).astype(np.int32) * _GRAIN
    units = np.maximum(reach, greatest / _REACHES) / _HALF_UNITS
    slope = np.maximum(limited("slope", units / plain.unit * UNIT_MULTIPLIER), 1)
    units = slope / UNIT_MULTIPLIER * plain.unit
    stage = replace(plain.stage, table=knots, scaled_table=True, slope=slope)
    steps = units * UNITS_PER_LSB if residual_first else output.step
    # The argument is rounded down, which half a grain makes up for.
    origin = -coarse * _GRAIN / 2
    return Epilogue(with_residual(stage, residual, steps, first=residual_first), units, origin)


def _knots(halves: Array) -> Array:
    """The knots for a function that is given at each of them and halfway between."""
    knots = halves[::2].copy()
    # A chord misses the function by two thirds of its bulge on average, always on the same side.
    bulges = halves[1::2] - (knots[:-1] + knots[1:]) / 2
    knots[1:-1] += (bulges[:-1] + bulges[1:]) / 3
    return knots
