"""Makes the integer form of one convolution or average pool."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np

from convloom.contract.arithmetic import (
    ACCUMULATOR_BITS,
    WEIGHT_LIMIT,
    WIDE_WEIGHT_LIMIT,
    dropped_bits,
    input_offset,
    round_wide_weights,
    sum_bound,
)
from convloom.errors import CompileError
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntAveragePool, IntConv, PoolRegion
from convloom.graph.ops.pool import AveragePool
from convloom.quantize.encoding import Encoding
from convloom.quantize.rounding import Rounder, round_to_nearest, steps_to_peak
from convloom.quantize.stages import Multiplier, Tail, plain_tail

_LARGEST_SUM = (1 << ACCUMULATOR_BITS - 1) - 1
_LEAST_MULTIPLIER = 2.0**-20
"""A gain of a half at the greatest shift."""


def fit_conv(
    conv: Conv, source: Encoding, maps: Sequence[Array], tail: Tail, weight_bits: int
) -> IntConv:
    """Round the weights, and set the bias so that rounding leaves the sums' mean on `maps` alone.

    The bias does not make up for what earlier layers did to the mean of `maps`. A trained layer
    damps such a shift by itself, and cancelling it makes sparse activations fade layer by layer.
    With no `maps`, each weight is rounded to the nearest step and the bias is the layer's own.
    """
    groups, outputs = conv.groups, len(conv.weight)
    scale, zero = (v.reshape(-1, 1, 1) for v in (source.quantize.scale, source.quantize.zero))
    if maps:
        total = sum((one.astype(np.int32) for one in maps[1:]), maps[0].astype(np.int32))
        means = conv.window.patches(total / len(maps), source.fill)[0].mean(axis=(3, 4))
    else:
        means = np.broadcast_to(zero, (len(zero), *conv.window.kernel))
    weights = conv.weight.reshape(groups, outputs // groups, -1)
    offset = (_dot(weights, (means - zero) * scale) + conv.bias - tail.origin) / tail.fine_step

    # The input's scales fold into the weights, which stay float32 since they may be many.
    relative = np.broadcast_to(scale / scale.max(), means.shape).astype(np.float32)
    folded = weights * relative.reshape(groups, 1, -1)
    dropped = 1 << dropped_bits(weight_bits, source.bits)
    worth = scale.max() * dropped / tail.fine_step
    limit: Array | int = WEIGHT_LIMIT if weight_bits == 8 else WIDE_WEIGHT_LIMIT
    if weight_bits == 8 and not maps:
        limit = steps_to_peak(folded.reshape(outputs, -1))
    peaks = np.maximum(folded.max(axis=2), -folded.min(axis=2)).reshape(-1)
    # A dead channel's weights are next to nothing, so it is the bias that sets their step.
    least = np.clip(2 * np.abs(offset) / _LARGEST_SUM, _LEAST_MULTIPLIER, 1)
    wanted = np.maximum(peaks * worth / limit, least)
    rounding: Callable[[Array], Array] = round_wide_weights
    if weight_bits == 8:
        rounding = Rounder(conv, maps, source.fill, means).round if maps else round_to_nearest
    while True:
        # The weights' step follows from the multiplier, so that the multiplier is exact.
        multiplier = Multiplier.near(wanted, upwards=True)
        factor = worth / np.maximum(multiplier.value, wanted)
        real = np.multiply(folded, factor.reshape(groups, -1, 1), out=np.empty_like(folded))
        rounded = rounding(real)
        sums = _dot(rounded, means - input_offset(source.bits)) / dropped - _floor_loss(dropped)
        bias, rounded = multiplier.bias(offset, sums), rounded.reshape(conv.weight.shape)
        excess = (sum_bound(rounded, source.bits) + np.abs(bias)) / _LARGEST_SUM
        if (excess <= 1).all():
            return IntConv(rounded, conv.window, groups, source.fill, tail.after(multiplier, bias))
        wanted = np.where(excess > 1, wanted * np.maximum(excess, 1.5), wanted)


def fit_pool(
    pool: AveragePool, source: Encoding, size: tuple[int, int], output: Encoding
) -> IntAveragePool:
    """An average pool of a map of `size`, with an output stage for each of its divisors."""
    taps, tail = math.prod(pool.window.kernel), plain_tail(output)
    # The sum and the bias may each reach 128 * weight * taps, and carries a little more.
    weight = min(64, _LARGEST_SUM // (260 * taps))
    if not weight:
        raise CompileError(f"its window of {taps} values overflows the sum: pool in two steps")
    dropped = 1 << dropped_bits(8, source.bits)
    # The padding is whole where the zero point of pixels is not, so it is counted apart.
    zero, fill = source.quantize.zero, source.fill.astype(float)
    divisors, regions = pool.divisors(*size), []
    for rows, columns in product(_runs(divisors), _runs(divisors.T)):
        divisor = int(divisors[rows[0], columns[0]])
        multiplier = Multiplier.near(source.step / (weight * divisor) / tail.fine_step)
        level = zero * divisor + fill * (taps - divisor) - input_offset(source.bits) * taps
        bias = multiplier.bias(np.zeros(len(zero)), weight * level / dropped - _floor_loss(dropped))
        regions.append(PoolRegion(rows, columns, tail.after(multiplier, bias)))
    return IntAveragePool(pool.window, weight, source.fill, tuple(regions))


def _dot(weights: Array, terms: Array) -> Array:
    """Each output channel's sum, in float64 and without a float64 copy of the weights."""
    sums: Array = np.einsum("got,gt->go", weights, terms.reshape(len(weights), -1), dtype=float)
    return sums.reshape(-1)


def _floor_loss(divisor: int) -> float:
    """What rounding a quotient down loses on average."""
    return (1 - 1 / divisor) / 2


def _runs(rows: Array) -> list[tuple[int, int]]:
    """The (start, stop) of each run of equal rows."""
    changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
    return list(pairwise([0, *changes.tolist(), len(rows)]))
