"""Fits the weights, the multiplier and the bias of one integer convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from convloom.contract.arithmetic import (
    WEIGHT_LIMIT,
    WIDE_WEIGHT_LIMIT,
    dropped_bits,
    input_offset,
    round_wide_weights,
    sum_bound,
)
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv
from convloom.graph.window import Window
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import (
    LARGEST_SUM,
    Epilogue,
    Multiplier,
    floor_loss,
)
from convloom.quantize.weight_rounding import Rounder, round_to_nearest, steps_to_peak

_LEAST_MULTIPLIER = 2.0**-20
"""A mantissa of a half at the greatest shift."""


def scaling(scale: Array, offset: Array | float = 0.0) -> Conv:
    """The convolution that gives x * scale + offset in each channel."""
    bias = (np.zeros(len(scale)) + offset).astype(np.float32)
    return Conv(scale.astype(np.float32).reshape(-1, 1, 1, 1), bias, Window(), len(scale))


def identity(channels: int) -> Conv:
    """The convolution that copies a map."""
    return scaling(np.ones(channels))


def fit_conv(
    conv: Conv, source: Encoding, maps: Sequence[Array], epilogue: Epilogue, weight_bits: int
) -> IntConv:
    """The integer convolution, with rounding and bias correction suited to the inputs `maps`.

    The bias makes up for the weights' rounding, but not for what earlier layers did to the mean of
    `maps`. A trained layer damps such a shift by itself, and correcting it makes sparse activations
    fade layer by layer. With no `maps`, weights are rounded to nearest and the bias is not changed.
    """
    groups, outputs = conv.groups, len(conv.weight)
    conversion = source.quantize
    scale, zero_point = conversion.scale.reshape(-1, 1, 1), conversion.zero_point.reshape(-1, 1, 1)
    if maps:
        total = sum((one.astype(np.int32) for one in maps[1:]), maps[0].astype(np.int32))
        means = conv.window.patches(total / len(maps), source.pad_value)[0].mean(axis=(3, 4))
    else:
        means = np.broadcast_to(zero_point, (len(zero_point), *conv.window.kernel))
    weights = conv.weight.reshape(groups, outputs // groups, -1)
    mean_result = _dot(weights, (means - zero_point) * scale) + conv.bias
    offset = (mean_result - epilogue.origin) / epilogue.unit

    # The input's scales fold into the weights, which stay float32 since they may be many.
    relative = np.broadcast_to(scale / scale.max(), means.shape).astype(np.float32)
    folded = weights * relative.reshape(groups, 1, -1)
    dropped = 1 << dropped_bits(weight_bits, source.bits)
    worth = scale.max() * dropped / epilogue.unit
    limit: Array | int = WEIGHT_LIMIT if weight_bits == 8 else WIDE_WEIGHT_LIMIT
    if weight_bits == 8 and not maps:
        limit = steps_to_peak(folded.reshape(outputs, -1))
    peaks = np.maximum(folded.max(axis=2), -folded.min(axis=2)).reshape(-1)
    # A dead channel's weights are next to nothing, so it is the bias that sets their step.
    least = np.clip(2 * np.abs(offset) / LARGEST_SUM, _LEAST_MULTIPLIER, 1)
    wanted = np.maximum(peaks * worth / limit, least)
    rounding: Callable[[Array], Array] = round_wide_weights
    if weight_bits == 8:
        rounding = Rounder(conv, maps, source.pad_value, means).round if maps else round_to_nearest
    while True:
        # The weights' step follows from the multiplier, so that the multiplier is exact.
        multiplier = Multiplier.near(wanted, upwards=True, full=epilogue.stage.scaled_table)
        factor = worth / np.maximum(multiplier.value, wanted)
        real = np.multiply(folded, factor.reshape(groups, -1, 1), out=np.empty_like(folded))
        rounded = rounding(real)
        sums = _dot(rounded, means - input_offset(source.bits)) / dropped - floor_loss(dropped)
        bias, rounded = multiplier.bias(offset, sums), rounded.reshape(conv.weight.shape)
        excess = (sum_bound(rounded, source.bits) + np.abs(bias)) / LARGEST_SUM
        if (excess <= 1).all():
            return IntConv(
                rounded, conv.window, groups, source.pad_value, epilogue.after(multiplier, bias)
            )
        wanted = np.where(excess > 1, wanted * np.maximum(excess, 1.5), wanted)


def _dot(weights: Array, terms: Array) -> Array:
    """Each output channel's sum, in float64 and without a float64 copy of the weights."""
    sums: Array = np.einsum("got,gt->go", weights, terms.reshape(len(weights), -1), dtype=float)
    return sums.reshape(-1)
