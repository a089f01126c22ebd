"""For each photo, the earlier ones whose outlines are most like its own.

Comparing every pair would take quadratic time. So a large set is cut by random planes into small
groups, several times over, and pairs are compared within the groups. Near copies seldom fall on
two sides of a plane, and hardly ever in every round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_Views = NDArray[np.float32]
_Positions = NDArray[np.intp]

_EXACT_PHOTOS = 2048
"""Up to here, comparing every pair costs less."""
_ROUNDS = 8
_GROUP_VIEWS = 256
_DIRECTIONS, _SAMPLE = 64, 4096


def find_neighbours(outlines: Sequence[_Views], count: int) -> list[dict[int, float]]:
    """Each photo's best `count` earlier ones by position, best first, with their correlations.

    A photo has rows of unit length: its plain view, and then others. Two photos correlate as the
    plain view of one does with the best view of the other.
    """
    views = np.stack(outlines)
    found: list[dict[int, float]] = [{} for _ in outlines]
    for group in [np.arange(len(views))] if len(views) <= _EXACT_PHOTOS else _groups(views):
        table = _correlations(views[group])
        members, rows = group.tolist(), np.arange(len(group))
        table[rows[:, None] <= rows] = -np.inf
        for _ in range(count):
            best = table.argmax(axis=1)
            for photo, other, value in zip(
                members, best.tolist(), table[rows, best].tolist(), strict=True
            ):
                if value > -np.inf:
                    found[photo][members[other]] = value
            table[rows, best] = -np.inf
    return [dict(sorted(row.items(), key=lambda at: (-at[1], at[0]))[:count]) for row in found]


def _correlations(views: _Views) -> _Views:
    plain = views[:, 0]
    table = plain @ plain.T
    for view in range(1, views.shape[1]):
        np.maximum(table, plain @ views[:, view].T, out=table)
    both_ways: _Views = np.maximum(table, table.T)
    return both_ways


def _groups(views: _Views) -> Iterator[_Positions]:
    """Sets of photos of which each has a view in the same cell."""
    random = np.random.RandomState(0)  # Unlike `default_rng`'s, its stream never changes.
    rows = views.reshape(-1, views.shape[2])
    # Copies differ in fine detail, so the planes cut only across the outlines' main directions.
    sample = rows[:: max(1, len(rows) // _SAMPLE) | 1]
    points = rows @ np.linalg.eigh(sample.T @ sample)[1][:, -_DIRECTIONS:]
    for _ in range(_ROUNDS):
        cells = [np.arange(len(points))]
        while cells:
            cell = cells.pop()
            if len(cell) <= _GROUP_VIEWS:
                yield np.unique(cell // views.shape[1])
                continue
            one, other = points[random.choice(cell, 2)]
            order = np.argsort(points[cell] @ (one - other), kind="stable")
            groups = -(-len(cell) // _GROUP_VIEWS)  # The cut lets every group end up nearly full.
            cells += np.split(cell[order], [len(cell) * (groups // 2) // groups])
