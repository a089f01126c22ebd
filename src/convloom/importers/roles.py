"""The kinds of array in a file of weights that has them in order, without names."""

from __future__ import annotations

from enum import Enum, auto


class Role(Enum):
    """What an array is to its layer."""

    BIAS = auto()
    SCALE = auto()
    MEAN = auto()
    VARIANCE = auto()
    WEIGHT = auto()
