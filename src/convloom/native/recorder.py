"""Collects the steps of a frame, and gives each result a buffer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.native.codes import UnsupportedError
from convloom.native.steps import Formula, Step, Term, views_in
from convloom.native.views import KIND_BYTES, Shape, View


class Recorder:
    """A list of steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, step: Step) -> None:
        """Append a step."""
        if any(0 in view.shape for view in (*step.results, *step.operands)):
            raise UnsupportedError("an empty tensor")
        self.steps.append(step)
        for buffer in step.writes:
            buffer.writers.append(step)

    def write(self, target: View, term: Term, corner: tuple[int, ...] | None = None) -> None:
        """Make `target` hold a term's values."""
        while target.kind == "FLOAT32" and isinstance(term, Formula) and term.function == "SINGLE":
            (term,) = term.operands
        copies = isinstance(term, View) and term.kind == target.kind != "SPLIT16"
        self.add(Step("COPY" if copies else "MAP", [target], views_in(term), term, corner=corner))

    def store(
        self, term: Term, shape: Shape, kind: str, order: Sequence[int] | None = None
    ) -> View:
        """A new buffer with a term's values, laid out as its largest operand unless told."""
        target = View.dense(shape, kind, order_of(term, shape) if order is None else order)
        self.write(target, term)
        return target

    def join(self, shape: Shape, kind: str, parts: Sequence[tuple[Term, Shape, Shape]]) -> View:
        """A new buffer of parts, each a term with its corner and its shape. Later ones win."""
        term, _, largest = max(parts, key=lambda p: (not isinstance(p[0], float), math.prod(p[2])))
        whole = View.dense(shape, kind, order_of(term, largest))
        for term, corner, sizes in parts:
            target = whole
            for axis, (start, size) in enumerate(zip(corner, sizes, strict=True)):
                if size != shape[axis]:
                    target = target.taken(np.arange(start, start + size), axis)
            if 0 not in sizes:
                self.write(target, term, corner)
        return whole

    def in_rows(self, view: View, *splits: int) -> View:
        """The view, or a copy if no term may span those axes or the last one, and one does."""
        if any(view.spans(split) for split in (*splits, len(view.shape) - 1)):
            kind = view.kind if view.kind in KIND_BYTES else "FLOAT64"
            return self.store(view, view.shape, kind, range(len(view.shape)))
        return view

    def call(self, kernel: str, shape: Shape, operands: Sequence[View], **fields: Any) -> View:
        """A kernel's result, in doubles."""
        splits = (1,) if kernel in ("PRODUCT", "SUPPRESS") else ()
        step = Step(kernel, [View.dense(shape, "FLOAT64")], (), **fields)
        self.add(replace(step, operands=[self.in_rows(view, *splits) for view in operands]))
        return step.results[0]


def order_of(term: Term, shape: Shape) -> list[int]:
    """The order of the axes in the operand that varies along most of them."""
    views = [view.broadcast(shape) for view in views_in(term)]
    varied = [view for view in views if sum(map(len, view.axes)) == sum(n > 1 for n in shape)]
    varied.sort(key=lambda view: view.buffer.constant is not None)
    return varied[0].order if varied else list(range(len(shape)))
