"""Overlap and suppression of boxes, each a row of left, top, right, bottom."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_BATCH = 128
"""An evaluation has thousands of candidates, and seldom needs more than the best few batches."""


def area(boxes: Floats) -> Floats:
    """The area of each box."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersection(first: Floats, second: Floats) -> Floats:
    """The area that each of the first boxes shares with each of the second."""
    width, height = (
        np.minimum(first[:, None, at + 2], second[:, at + 2])
        - np.maximum(first[:, None, at], second[:, at])
        for at in (0, 1)
    )
    shared: Floats = np.maximum(width, 0) * np.maximum(height, 0)
    return shared


def remoteness(first: Floats, second: Floats) -> Floats:
    """For each pair, the squared distance of the centres over that of the farthest corners."""
    one = first[:, None]
    apart = (one[..., :2] + one[..., 2:] - second[:, :2] - second[:, 2:]) / 2
    hull = np.maximum(one[..., 2:], second[:, 2:]) - np.minimum(one[..., :2], second[:, :2])
    ratio: Floats = (apart**2).sum(axis=2) / np.maximum((hull**2).sum(axis=2), 1e-300)
    return ratio


def suppress(
    boxes: Floats,
    scores: Floats,
    classes: NDArray[np.intp],
    iou: float,
    limit: int,
    beta: float | None = None,
) -> list[int]:
    """Greedy non-maximum suppression within each class: the best `limit` survivors, in order.

    With `beta` it is DIoU-NMS (arXiv:1911.08287), which spares a box whose centre is far off.
    """
    order = np.argsort(-scores, kind="stable")
    if iou >= 1:
        return [int(index) for index in order[:limit]]
    areas = area(boxes)

    def hides(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        shared = intersection(boxes[first], boxes[second])
        most = iou if beta is None else iou + remoteness(boxes[first], boxes[second]) ** beta
        overlaps = shared > most * (areas[first, None] + areas[second] - shared)
        hidden: NDArray[np.bool_] = overlaps & (classes[first, None] == classes[second])
        return hidden

    kept: list[int] = []
    for start in range(0, len(order), _BATCH):
        batch = order[start : start + _BATCH]
        batch = batch[~hides(np.array(kept, np.intp), batch).any(axis=0)]
        spares, alive = ~hides(batch, batch), np.ones(len(batch), bool)
        for at, index in enumerate(batch.tolist()):
            if len(kept) >= limit:
                return kept
            if alive[at]:
                kept.append(index)
                alive &= spares[at]
    return kept
