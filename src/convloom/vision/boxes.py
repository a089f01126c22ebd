"""Overlap and suppression of boxes, each a row of left, top, right, bottom."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def area(boxes: Floats) -> Floats:
    """The area of each box."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersection(first: Floats, second: Floats) -> Floats:
    """The area that each of the first boxes shares with each of the second."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    sides: Floats = np.maximum(high - low, 0)
    return sides[:, :, 0] * sides[:, :, 1]


def suppress(
    boxes: Floats, scores: Floats, classes: NDArray[np.intp], iou: float, limit: int
) -> list[int]:
    """Greedy non-maximum suppression within each class: the best `limit` survivors, in order."""
    order = np.argsort(-scores, kind="stable")
    boxes, classes, areas = boxes[order], classes[order], area(boxes)[order]
    alive = np.ones(len(order), bool)
    kept: list[int] = []
    while len(kept) < limit and alive.any():
        best = int(alive.argmax())
        kept.append(int(order[best]))
        alive[best] = False
        rivals = np.flatnonzero(alive & (classes == classes[best]))
        shared = intersection(boxes[best : best + 1], boxes[rivals])[0]
        alive[rivals[shared > iou * (areas[best] + areas[rivals] - shared)]] = False
    return kept
