"""Finds the integers below which a score cannot pass, so that most rows are never decoded.

A score that rises with one of the last layer's values has a gate on that value. So has each factor
of a product, such as an objectness, where the other factor is bounded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from convloom.graph.core import Array
from convloom.native.codes import CODES
from convloom.native.steps import Formula, Term, walk
from convloom.native.views import KIND_BYTES, View

_LONGEST_CHAIN = 64
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name.lower())
    for name in (
        *("ADD", "SUBTRACT", "MULTIPLY", "DIVIDE", "MAXIMUM", "MINIMUM", "NEGATIVE", "ABSOLUTE"),
        *("RECIPROCAL", "EXP", "TANH", "RINT", "FLOOR", "LESS", "WHERE"),
    )
} | {"SINGLE": lambda x: np.float64(np.float32(x))}
"""Those that cannot rise and fall again between two levels."""
_POSITIVE = np.append(2.0 ** np.arange(-20, 8, 1 / 16), np.inf).astype(np.float32)
_BYTES = np.arange(-128.0, 128)
_LEVELS = {
    "INT8": _BYTES,
    "INT16": 256 * _BYTES + 255,
    "SPLIT16": 256 * _BYTES + 255,
    "FLOAT32": np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE]).astype(np.float64),
}
"""Where a score is tried. Only the high byte of 16 bits is compared."""
_STEPS = CODES["GATE_STEPS"]
_THRESHOLDS = (np.arange(_STEPS) / _STEPS) ** 2 * (1 - 1e-5)
"""A little low, for the roundings that a bound leaves out."""

_Bounds = dict[View, Array]
"""By value: for each of its levels, the most that a score can be up to there."""


@dataclass(frozen=True, eq=False)
class Gate:
    """`loom_gate` of runtime/candidates.h."""

    values: View
    limits: Array
    """Steps x lanes."""
    scanned: bool
    scores: list[int]


def find_gates(scores: Sequence[Term]) -> list[Gate]:
    """The gates of one group's scores."""
    analysis = _Analysis()
    bounds = list(map(analysis.bounds, scores))
    common = next((view for view in bounds[0] if all(view in each for each in bounds)), None)
    gates = []
    if common is not None:
        highest = np.max([each[common] for each in bounds], axis=0)
        gates.append(Gate(_compared(common), _limits(common, highest)[:, None], True, []))
    own = [
        (_compared(view), _limits(view, each[view]), index)
        for index, each in enumerate(bounds)
        for view in islice((view for view in each if view is not common), 1)
    ]
    runs: list[list[tuple[View, Array, int]]] = []
    for lane in own:
        if not (runs and _follows(lane[0], runs[-1][-1][0])):
            runs.append([])
        runs[-1].append(lane)
    scanned = common is None and len(own) == len(scores)
    for views, limits, indices in (zip(*run, strict=True) for run in runs):
        gates.append(Gate(views[0], np.column_stack(limits), scanned, list(indices)))
    return gates


def _compared(view: View) -> View:
    if view.kind == "FLOAT32":
        return view
    high = view.start_bytes + (view.kind == "INT16")
    return replace(view, kind="INT8", start_bytes=high, low_bytes=0)


def _follows(view: View, before: View) -> bool:
    alike = (view.buffer, view.kind, *map(id, view.terms)) == (
        before.buffer,
        before.kind,
        *map(id, before.terms),
    )
    return alike and view.start_bytes == before.start_bytes + KIND_BYTES[view.kind]


def _limits(view: View, bound: Array) -> Array:
    """For each threshold, a value below which the score is not above it."""
    first = np.searchsorted(bound, _THRESHOLDS, "right")
    if view.kind == "FLOAT32":
        return _LEVELS[view.kind][np.maximum(first - 1, 0)].astype(np.float32)
    limits: Array = (np.minimum(first, 255) - 128).astype(np.int8)
    return limits


class _Analysis:
    def __init__(self) -> None:
        self.curve = cache(self._curve)
        self.addends = cache(self._addends)

    def bounds(self, score: Term) -> _Bounds:
        if found := self.curve(score):
            return {found[0]: found[1]}
        score = _unrounded(score)
        if not (isinstance(score, Formula) and score.function == "MULTIPLY"):
            return {}
        first, second = score.operands
        return {
            found[0]: np.maximum(found[1], 0) * peak
            for own, other in ((first, second), (second, first))
            if (found := self.curve(own)) and (peak := self.peak(other, found[1]))
        }

    def peak(self, term: Term, factor: Array) -> float | None:
        """The most that a factor can be, unless it and the other one can both be negative."""
        if found := self.curve(term):
            signed = found[1][0] < 0 and factor[0] < 0
            return float(found[1][-1]) if 0 < found[1][-1] < np.inf and not signed else None
        term = _unrounded(term)
        if not (isinstance(term, Formula) and term.function == "DIVIDE"):
            return None
        power, total = term.operands
        is_softmax = (
            isinstance(power, Formula) and power.function == "EXP" and power in self.addends(total)
        )
        return 1.0 if is_softmax else None

    def _addends(self, total: Term) -> set[Term]:
        found = set()
        while isinstance(total, Formula) and total.function == "ADD":
            total, last = total.operands
            found.add(last)
        found.add(total)
        return (
            found if all(isinstance(x, Formula) and x.function == "EXP" for x in found) else set()
        )

    def _curve(self, term: Term) -> tuple[View, Array] | None:
        """The one value that a term depends on, and the term at its levels, if it never falls."""
        chain = list(islice(walk([term], set()), _LONGEST_CHAIN))
        views = [each for each in chain if isinstance(each, View)]
        if len(views) != 1 or chain[-1] is not term or views[0].kind not in _LEVELS:
            return None
        values: dict[Term, Array] = {views[0]: _LEVELS[views[0].kind]}
        for each in chain:
            if isinstance(each, Formula):
                if each.function not in _FUNCTIONS:
                    return None
                with np.errstate(all="ignore"):
                    values[each] = _FUNCTIONS[each.function](
                        *(values.get(x, x) for x in each.operands)
                    )
        curve = values[term].astype(np.float64)
        return (views[0], curve) if (curve[1:] >= curve[:-1]).all() else None


def _unrounded(term: Term) -> Term:
    while isinstance(term, Formula) and term.function == "SINGLE":
        (term,) = term.operands
    return term
