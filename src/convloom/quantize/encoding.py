"""What the integers of a tensor mean: a step and a zero point for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convloom.graph.core import Array
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.quantize.ranges import Range

_LEAST_SPAN = 1e-30


@dataclass(frozen=True, eq=False)
class Encoding:
    """real = step * (integer - zero_point) at 8 bits. Sixteen bits cut each step into 256."""

    step: Array
    zero_point: Array
    bits: int

    @classmethod
    def of(cls, conversion: Quantize | Dequantize, bits: int) -> Encoding:
        """The encoding that an operator converts to or from."""
        parts = 1 << bits - 8
        return cls(conversion.scale * parts, conversion.zero_point / parts, bits)

    def matches(self, other: Encoding) -> bool:
        """Whether each integer means the same in both, but for float's rounding."""
        steps = np.allclose(self.step, other.step, rtol=1e-9, atol=0)
        return (
            steps and self.bits == other.bits and np.array_equal(self.zero_point, other.zero_point)
        )

    @property
    def quantize(self) -> Quantize:
        """The operator from real values to integers."""
        parts = 1 << self.bits - 8
        return Quantize(self.step / parts, self.zero_point * parts, self.bits)

    @property
    def dequantize(self) -> Dequantize:
        """The operator from integers to real values."""
        return Dequantize(self.quantize.scale, self.quantize.zero_point)

    def rounded(self, values: Array) -> Array:
        """The nearest real values that these integers can hold."""
        return self.dequantize.run(self.quantize.run(values))

    @property
    def range(self) -> Range:
        """The real values of the least and the greatest 8-bit integer."""
        return self.step * (-128 - self.zero_point), self.step * (127 - self.zero_point)

    @property
    def pad_value(self) -> Array:
        """The integers nearest to a real zero."""
        return self.quantize.run(np.zeros((1, len(self.step), 1, 1), np.float32)).reshape(-1)


def grid(low: Array, high: Array) -> tuple[Array, Array]:
    """The least steps that cover each range with a whole zero point, and those zero points."""
    span = np.maximum(high - low, _LEAST_SPAN)
    below = np.clip(np.rint(-low / span * 255), low < 0, 255 - (high > 0))
    steps = np.maximum(-low / np.maximum(below, 1), high / np.maximum(255 - below, 1))
    return np.maximum(steps, span / 255), below - 128.0


def uniform(low: float, high: float, channels: int, bits: int) -> Encoding:
    """The encoding that gives every channel this range."""
    return Encoding(*grid(np.full(channels, min(low, 0)), np.full(channels, max(high, 0))), bits)
