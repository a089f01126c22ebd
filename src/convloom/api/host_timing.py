"""Times the host's work around the accelerator, on this machine."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

_REPEATS = 7


@dataclass(frozen=True)
class HostTime:
    """Milliseconds a frame: the median of a few."""

    preprocess: float
    operators: float
    postprocess: float


def time_stages(*stages: Callable[[Any], Any] | None) -> HostTime:
    """Each of the three is given what the one before gave. A network may lack some."""
    taken: list[list[float]] = [[] for _ in stages]
    for _ in range(_REPEATS):
        given = None
        for times, stage in zip(taken, stages, strict=True):
            start = time.perf_counter()
            given = stage(given) if stage else given
            times.append(1000 * (time.perf_counter() - start) if stage else 0.0)
    return HostTime(*map(median, taken))
