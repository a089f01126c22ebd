"""Counts how many of float's answers a quantized network keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from convloom.api.model import Model
from convloom.quantize.comparison import Tensors
from convloom.vision.postprocess import DEFAULT_THRESHOLD, Postprocess
from convloom.vision.preprocess import Placement

CONFIDENT = 0.5
_LEAST_OVERLAP = 0.5
_MOST_BOXES = 100
_LEAST_SIDE = 4
"""In the input's pixels. A thinner box misses its twin when it moves by a pixel."""


def agreement_of(model: Model) -> Callable[[Tensors, Tensors], tuple[int, int]] | None:
    """From float's outputs and the integers': the answers kept, and all of float's answers."""
    head = model.postprocess
    if head is None or head.head == "raw":
        return None
    if head.head == "classify":
        return partial(_same_class, head)
    return partial(_boxes_kept, head, model.preprocess.size) if model.preprocess else None


def _same_class(head: Postprocess, exact: Tensors, got: Tensors) -> tuple[int, int]:
    (wanted,), (found,) = exact.values(), got.values()
    if wanted.size == 1:
        middle = 0.5 if head.probabilities else 0.0
        return int((wanted.item() > middle) == (found.item() > middle)), 1
    return int(wanted.argmax() == found.argmax()), 1


def _boxes_kept(
    head: Postprocess, size: tuple[int, int], exact: Tensors, got: Tensors
) -> tuple[int, int]:
    """A confident box is kept if any candidate of its class overlaps it.

    Which of several such candidates the suppression then prefers is chance.
    """
    whole = Placement(size, size, size, (0, 0))
    if not all(np.isfinite(tensor).all() for tensor in exact.values()):
        return 0, 0
    found = head.decode(exact, whole, threshold=CONFIDENT, top=_MOST_BOXES).boxes or []
    wanted = [b for b in found if np.subtract(b.xyxy[2:], b.xyxy[:2]).min() >= _LEAST_SIDE]
    boxes, _, classes = replace(head, every_class=True).candidates(got, size, DEFAULT_THRESHOLD)
    boxes, kept = whole.to_photo(boxes), 0
    for box in wanted:
        own, others = np.array(box.xyxy), boxes[classes == box.index]
        sides = np.minimum(own[2:], others[:, 2:]) - np.maximum(own[:2], others[:, :2])
        both = np.maximum(sides, 0).prod(axis=1)
        either = (own[2:] - own[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - both
        kept += bool((both > _LEAST_OVERLAP * either).any())
    return kept, len(wanted)
