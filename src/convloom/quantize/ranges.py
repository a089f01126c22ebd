"""Chooses the real range that each channel's integers cover."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from convloom.graph.core import Array

Range = tuple[Array, Array]
"""The least and the greatest value of each channel. Zero lies between them."""
Ranges = Mapping[str, Range]
"""By tensor: one pair, or one for each position of axis 1."""
Interval = tuple[float, float]
"""Bounds on all values of a tensor."""
UNBOUNDED = -math.inf, math.inf

_PULLS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_MARGINS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 4.5)
_CAUTION = 28.0
"""Few samples of a small map understate its range. This, divided by the number of samples and by
the map's side, is added to the pull and the margin."""
_LEAST_SIDE = 7
_ALONE = 1.0, 3.0
"""The pull and the margin when there is one sample, and so none to leave out."""
_WIDE = 0.5, 4.0
"""The pull and the margin at 16 bits, where clipping costs far more than rounding."""
_WIDE_GATED = 1.0, 4.0
"""A channel that a gate held shut in every sample may open as far as any other."""
_WIDE_POOLED_MARGIN = 16.0
"""A sample gives a pooled channel just one value, and a feature that no sample showed may be ten
times the greatest of those."""
_CLIP_WEIGHT = 32.0
"""What clipping a peak costs against rounding: a peak has neighbours, and marks an object."""
_AVERAGED_CLIP_WEIGHT = 1.0
"""After SiLU most values lie within a step or two of zero, and their rounding errors are alike. A
pool keeps those errors, while it averages a clipped peak away."""
_GENEROUS_MARGIN = 2.0
"""For a plain table's result. Other wide tensors get more, but here it spreads the knots apart."""
_QUANTILE = 0.9
"""The quantile of a tensor's channels that counts as leading, so that outliers do not."""
_CONFIDENT_LOGIT = 6.0
"""Its sigmoid is 99.75%."""


@dataclass(frozen=True, eq=False)
class Observed:
    """One map's statistics, each as (samples, channels)."""

    lows: Array
    highs: Array
    positive: Array
    """The share of values above zero."""

    @property
    def farthest(self) -> float:
        """The greatest magnitude."""
        return float(max(-self.lows.min(), self.highs.max()))


@dataclass(frozen=True, eq=False)
class Calibration:
    """What was seen of each tensor that the accelerator reads or makes."""

    tensors: dict[str, Observed]
    table_inputs: dict[str, Observed]
    table_outputs: dict[str, Observed]
    """The values on each side of an activation table, by the tensor that its node makes."""


def hull(*ranges: Range) -> Range:
    """The least single range that covers every channel of these."""
    lows, highs = zip(*ranges, strict=True)
    return np.array([min(map(np.min, lows))]), np.array([max(map(np.max, highs))])


def enclosing(intervals: Sequence[Interval]) -> Interval:
    """The least interval that covers these and zero."""
    lows, highs = zip(*intervals, strict=True)
    return min(0.0, *lows), max(0.0, *highs)


def choose_range(
    seen: Observed,
    gain: Array,
    pixels: int,
    bits: int,
    *,
    gated: bool = False,
    averaged: bool = False,
) -> Range:
    """Widen what was seen by as much as unseen samples are likely to repay.

    Each channel is pulled towards the range at which its rounding would matter as much as that
    of the tensor's leading channels, and then given a margin. Of the pulls and margins, the pair
    wins that loses least to rounding and clipping when each sample in turn is left out.
    `gain` is each channel's noise gain, and a `gated` tensor comes from a product or from the host.
    An `averaged` one goes from SiLU or its like into a pool.
    """
    lows, highs = np.minimum(seen.lows, 0).astype(float), np.maximum(seen.highs, 0).astype(float)
    whole = lows.min(axis=0), highs.max(axis=0)
    margins = _Margins(whole, gain)
    if bits == 16:
        pull, margin = _WIDE_GATED if gated else _WIDE
        return margins.around(whole, pull, _WIDE_POOLED_MARGIN if pixels == 1 else margin)
    if len(lows) == 1:
        return margins.around(whole, *_ALONE)
    others = -_greatest_of_others(-lows), _greatest_of_others(highs)
    # Zeros, which are all that a ReLU gives below its knee, are not rounded.
    rounded = pixels * np.where(whole[0] < 0, 1, seen.positive.mean(axis=0))
    clip_weight = _AVERAGED_CLIP_WEIGHT if averaged else _CLIP_WEIGHT

    def loss(choice: tuple[float, float]) -> float:
        low, high = margins.around(others, *choice)
        clipping = np.maximum(low - lows, 0) ** 2 + np.maximum(highs - high, 0) ** 2
        rounding = rounded * ((high - low) / 255) ** 2 / 12
        return float(((clip_weight * clipping + rounding) * gain).sum())

    pull, margin = min(product(_PULLS, _MARGINS), key=loss)
    caution = min(_CAUTION / len(lows) / max(math.sqrt(pixels), _LEAST_SIDE), 1)
    return margins.around(whole, min(pull + caution, 1), margin * (1 + caution))


def with_room_for_logits(ends: Range) -> Range:
    """The range of a last layer, in which a class that no sample showed can still be detected.

    Such a class's logit is far below zero in every sample. Each channel is given half as much room
    above zero as it has below, up to a confident logit.
    """
    low, high = ends
    return low, np.maximum(high, np.minimum(-low / 2, _CONFIDENT_LOGIT))


def tensor_range(seen: Observed, *, generous: bool) -> Range:
    """One range for all channels. Unless `generous`, its margin shrinks as samples are added."""
    margin = _GENEROUS_MARGIN if generous else 1 + 1 / len(seen.lows)
    ones = np.ones(seen.lows.shape[1])
    return ones * min(seen.lows.min(), 0) * margin, ones * max(seen.highs.max(), 0) * margin


def _greatest_of_others(values: Array) -> Array:
    second, first = np.partition(values, -2, axis=0)[-2:]
    return np.asarray(np.where(values == first, second, first))


class _Margins:
    """Adds room around ranges, by a pull and a margin as `choose_range` describes them."""

    def __init__(self, whole: Range, gain: Array) -> None:
        low, high = whole
        spans = high - low
        widest = spans.max() or 1.0
        reach = np.sqrt(gain / gain.max()) if gain.max() > 0 else np.ones(len(gain))
        ranked = np.sort(spans * reach)
        leading = ranked[int(_QUANTILE * (len(ranked) - 1))] or ranked[-1] or widest
        self._target = np.minimum(leading / np.maximum(reach, 1e-30), widest)
        self._below = -low.sum() / spans.sum() if spans.any() else 0.5

    def around(self, seen: Range, pull: float, margin: float) -> Range:
        low, high = seen
        spans = high - low
        start = np.maximum(spans, self._target / 16)
        extra = start * np.maximum(self._target / start, 1) ** pull * margin - spans
        # The room goes to each side as the whole tensor's values do: none below a ReLU.
        return low - extra * self._below, high + extra * (1 - self._below)
