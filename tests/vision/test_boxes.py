"""Suppression, against its definition."""

import numpy as np
import pytest

from convloom.vision.boxes import suppress


def overlap(first, second):
    sides = [min(first[at + 2], second[at + 2]) - max(first[at], second[at]) for at in (0, 1)]
    shared = max(sides[0], 0) * max(sides[1], 0)
    return shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (first, second)) - shared)


@pytest.mark.parametrize(("count", "limit"), [(0, 5), (1, 5), (129, 1000), (700, 60), (700, 1000)])
def test_a_box_survives_unless_a_better_survivor_of_its_class_overlaps_it(count, limit):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 50, (count, 2))
    boxes = np.c_[corners, corners + random.uniform(10, 40, (count, 2))]
    scores, classes = random.integers(0, 99, count) / 99, random.integers(0, 2, count)
    rows, kept = boxes.tolist(), []
    for at in sorted(range(count), key=lambda at: -scores[at]):
        if all(classes[at] != classes[k] or overlap(rows[at], rows[k]) <= 0.4 for k in kept):
            kept.append(at)
    assert suppress(boxes, scores, classes, 0.4, limit) == kept[:limit]
