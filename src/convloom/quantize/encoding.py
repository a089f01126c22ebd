"""Gives every integer tensor its scales and zero points."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np

from convloom.graph.core import Array, Node
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.quantize.activations import bounds, last_activation, slopes, table_of
from convloom.quantize.calibration import Calibration
from convloom.quantize.importance import noise_gains
from convloom.quantize.lowering import Lowered
from convloom.quantize.ranges import Range, choose_range, tensor_range
from convloom.quantize.sharing import share_scales

LARGEST_RATIO = 64
"""How many times the output's range a value within the output stage may be, and not saturate."""
_LEAST_SPAN = 1e-30


@dataclass(frozen=True, eq=False)
class Encoding:
    """real = step * (integer - zero) at 8 bits. Sixteen bits cut each step into 256."""

    step: Array
    zero: Array
    bits: int

    @property
    def quantize(self) -> Quantize:
        """The operator from real values to integers."""
        parts = 1 << self.bits - 8
        return Quantize(self.step / parts, self.zero * parts, self.bits)

    @property
    def dequantize(self) -> Dequantize:
        """The operator from integers to real values."""
        return Dequantize(self.quantize.scale, self.quantize.zero)

    @property
    def range(self) -> Range:
        """The real values of the least and the greatest 8-bit integer."""
        return self.step * (-128 - self.zero), self.step * (127 - self.zero)

    @property
    def fill(self) -> Array:
        """The integers nearest to a real zero."""
        return self.quantize.run(np.zeros((1, len(self.step), 1, 1), np.float32)).reshape(-1)


def choose_encodings(
    lowered: Lowered,
    calibration: Calibration | None,
    wide: Set[str],
    carried: Mapping[str, Range],
) -> dict[str, Encoding]:
    """The encoding of every integer tensor, of which those in `wide` have 16 bits.

    A range in `carried` is kept, unless the hardware needs it wider. Others are calibrated.
    """
    sharing = share_scales(lowered)
    gains = noise_gains(lowered, calibration) if calibration else {}
    bits = {name: 16 if name in wide else 8 for name in sharing.numbers}
    makers = {node.output: node for node in lowered.nodes}
    lows, highs = np.zeros(sharing.count), np.zeros(sharing.count)
    for name in lowered.sources:
        node = makers.get(name)
        if name in carried or calibration is None:
            low, high = carried[name]
        else:
            low, high = _calibrated(lowered, calibration, name, node, gains[name], bits[name])
        if node is not None and isinstance(node.op, Conv):
            residuals = [(highs - lows)[sharing.numbers[other]] for other in node.inputs[1:]]
            low, high = _within_the_stage(node, node.op, (low, high), residuals)
        np.minimum.at(lows, sharing.numbers[name], low)
        np.maximum.at(highs, sharing.numbers[name], high)
    steps, zeros = _grid(lows, highs)
    for name, photo in lowered.photos.items():
        if name in sharing.numbers:
            steps[sharing.numbers[name]] = 1 / np.array(photo.std, float)
            zeros[sharing.numbers[name]] = np.array(photo.mean, float) - 128
    return {
        name: Encoding(steps[at], zeros[at], bits[name]) for name, at in sharing.numbers.items()
    }


def _calibrated(
    lowered: Lowered, calibration: Calibration, name: str, node: Node | None, gain: Array, bits: int
) -> Range:
    """The range that suits what was seen, cut to what the last activation can give."""
    seen = calibration.tensors[name]
    if node is not None and (table := table_of(node.op)) is not None:
        # A bounded result is often a score, and must be able to rise above those seen.
        generous = bits == 16 or math.isfinite(bounds(table)[1])
        low, high = tensor_range(seen, generous=generous)
        # The table's own result must fit too, even if a residual is then added to it.
        term_low, term_high = tensor_range(calibration.table_outputs[name], generous=generous)
        low, high = np.minimum(low, term_low), np.maximum(high, term_high)
    else:
        _, _, height, width = lowered.graph.types[name].shape
        low, high = choose_range(seen, gain, height * width, bits, host=node is None)
    if node is None or not isinstance(node.op, Conv):
        return low, high
    least, greatest = bounds(last_activation(node))
    return np.maximum(low, min(least, 0)), np.minimum(high, max(greatest, 0))


def _within_the_stage(node: Node, conv: Conv, wanted: Range, residuals: list[Array]) -> Range:
    """A range that is wide enough for nothing to saturate within the output stage."""
    low, high = wanted
    if table_of(conv) is not None and last_activation(node) is not None:
        return low, high
    slope = np.abs(slopes(conv.activation or conv.post_activation, len(low)))
    inner = [np.divide(-low, slope, out=np.zeros(len(low)), where=slope >= 2**-16), *residuals]
    return low, np.maximum(high, low + np.max(inner, axis=0) / LARGEST_RATIO)


def _grid(low: Array, high: Array) -> tuple[Array, Array]:
    """The least steps that cover each range with a whole zero point, and those zero points."""
    span = np.maximum(high - low, _LEAST_SPAN)
    below = np.clip(np.rint(-low / span * 255), low < 0, 255 - (high > 0))
    steps = np.maximum(-low / np.maximum(below, 1), high / np.maximum(255 - below, 1))
    return np.maximum(steps, span / 255), below - 128.0
