"""Lowers one axis of a resize to depthwise filters, one for each run of outputs that are alike.

A whole factor needs a filter for each phase, and a few for the edges. Where the weights never
repeat, each row or column has its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convloom.compiler.loop_nests import Group
from convloom.compiler.lower_windows import Filter, conv_groups
from convloom.contract.hardware import Accelerator
from convloom.contract.layout import MapLayout
from convloom.graph.core import Array
from convloom.graph.ops.integer import IntInterpolate

_LONGEST_PERIOD = 32


class _Taps(NamedTuple):
    first: int
    kernel: tuple[int, ...]

    @classmethod
    def of(cls, indices: Array, weights: Array) -> _Taps:
        used = indices[weights != 0].astype(np.intp) if weights.any() else np.zeros(1, np.intp)
        kernel = np.bincount(used - used.min(), weights[weights != 0] if weights.any() else [0])
        return cls(int(used.min()), tuple(map(int, kernel)))


class _Run(NamedTuple):
    outputs: range
    taps: _Taps
    stride: int


def _runs(taps: list[_Taps], period: int) -> list[_Run]:
    runs: list[_Run] = []
    for phase in range(period):
        run: _Run | None = None
        for at in range(phase, len(taps), period):
            stride = taps[at].first - taps[at - period].first if run else 0
            alike = run and run.taps.kernel == taps[at].kernel and stride > 0
            if run and alike and (len(run.outputs) == 1 or stride == run.stride):
                run = runs[-1] = _Run(range(run.outputs.start, at + 1, period), run.taps, stride)
            else:
                runs.append(run := _Run(range(at, at + 1, period), taps[at], 1))
    return runs


def interpolation_groups(
    op: IntInterpolate, source: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """With the period that needs the fewest filters."""
    taps = list(map(_Taps.of, op.indices, op.weights))
    periods = range(1, min(len(taps), _LONGEST_PERIOD) + 1)
    channels, turn = source.channels, 1 if op.axis == 2 else -1
    filters = []
    for run in min((_runs(taps, period) for period in periods), key=len):
        other = range(source.width if op.axis == 2 else source.height)
        rows, columns = (run.outputs, other)[::turn]
        kernel = np.array(run.taps.kernel, np.int8).reshape((-1, 1)[::turn])
        stride, origin = ((run.stride, 1), (run.taps.first, 0))
        if op.axis == 3:
            stride, origin = stride[::-1], origin[::-1]
        weight, zeros = np.tile(kernel, (channels, 1, 1, 1)), np.zeros(channels, np.int8)
        filters.append(
            Filter(weight, channels, zeros, rows, columns, stride, (1, 1), origin, padded=False)
        )
    return conv_groups(filters, op.stage, source, accelerator)
