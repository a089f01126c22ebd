"""Sliding windows on symbolic arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from convloom.graph.core import Array
from convloom.graph.window import Window


def patches(window: Window, maps: Any, pad_value: float) -> Any:
    """As `Window.patches`: (batch, channel, kernel row, kernel column, row, column)."""
    top, left, bottom, right = window.pads
    size = window.output_size(*maps.shape[2:])
    result = np.pad(maps, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=pad_value)
    for axis in (0, 1):
        taps = np.arange(window.kernel[axis]) * window.dilation[axis]
        places = np.add.outer(taps, np.arange(size[axis]) * window.stride[axis])
        result = result.take(places.ravel(), 2 + axis)
    shape = *maps.shape[:2], window.kernel[0], size[0], window.kernel[1], size[1]
    return result.reshape(shape).transpose(0, 1, 2, 4, 3, 5)


def window_sums(weight: Array, maps: Any, window: Window, groups: int) -> Any:
    """A convolution with no bias, of maps that are padded with zeros."""
    under = patches(window, maps, 0)
    terms = under.reshape(len(maps), groups, weight[0].size, -1)
    sums = weight.reshape(groups, -1, weight[0].size) @ terms
    return sums.reshape(len(maps), -1, *under.shape[-2:])
