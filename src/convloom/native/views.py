"""Views: where each value of a tensor lies. Moving data about only makes another view."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from operator import mul
from typing import TYPE_CHECKING

import numpy as np

from convloom.contract.layout import MapLayout
from convloom.graph.core import Array
from convloom.native.codes import CODES

if TYPE_CHECKING:
    from convloom.native.steps import Step

Shape = tuple[int, ...]
KIND_BYTES = {"FLOAT64": 8, "FLOAT32": 4, "INT16": 2, "INT8": 1, "UINT8": 1}
"""The kinds of value that lie side by side. `PIXEL` and `SPLIT16` are the accelerator's."""

# In values copied: what a table's entry costs in the file, a row at run time, and a gather.
_ENTRY_COST, _ROW_COST, _GATHER_COST = 8, 16, 0.5


def kind_of(dtype: np.dtype[np.generic] | str) -> str:
    """How values of a NumPy type are kept. Doubles hold those that have no kind of their own."""
    name = np.dtype(dtype).name.upper()
    return name if name in KIND_BYTES else "FLOAT64"


@dataclass(eq=False)
class Buffer:
    """Memory that holds a dense tensor, or a segment's region."""

    size_bytes: int
    space: int = CODES["ARENA"]
    offset_bytes: int = 0
    constant: Array | None = None
    """Its values, if it lies in the file."""
    whole: View | None = None
    writers: list[Step] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class View:
    """A value lies at `start_bytes` in the buffer, plus its entry in each of the terms.

    Each term has the view's rank and broadcasts to its shape. Most vary along one axis only.
    """

    buffer: Buffer
    kind: str
    shape: Shape
    start_bytes: int = 0
    terms: tuple[Array, ...] = ()
    low_bytes: int = 0

    @classmethod
    def dense(cls, shape: Shape, kind: str, order: Sequence[int] | None = None) -> View:
        """A new buffer, in which the axes lie in that order, the slowest first."""
        stride, terms = KIND_BYTES[kind], []
        for axis in reversed(range(len(shape)) if order is None else order):
            terms.append(_along(np.arange(shape[axis], dtype=np.int64) * stride, axis, len(shape)))
            stride *= shape[axis]
        view = cls(buffer := Buffer(stride), kind, shape)._with(shape, terms)
        buffer.whole = view
        return view

    @classmethod
    def of_constant(cls, values: Array) -> View:
        """An array in the file."""
        view = cls.dense(values.shape, kind_of(values.dtype))
        view.buffer.space = CODES["FILE"]
        view.buffer.constant = np.ascontiguousarray(values, view.kind.lower()).reshape(-1)
        return view

    @classmethod
    def of_port(cls, region: Buffer, offset_bytes: int, layout: MapLayout) -> View:
        """A map in a segment's input or output region."""
        shape = 1, layout.channels, layout.height, layout.width
        channel, y, x = (_along(np.arange(shape[a], dtype=np.int64), a, 4) for a in (1, 2, 3))
        if layout.pixels:
            view = cls(region, "PIXEL", shape, offset_bytes)
            return view._with(shape, [channel, y * layout.row_bytes, x * layout.channels])
        share, wide = layout.word_bytes // layout.fold, layout.bits == 16
        terms = [
            channel // share * layout.block_bytes + channel % share,
            y * layout.row_bytes,
            x // layout.fold * layout.pixel_bytes + x % layout.fold * share,
        ]
        kind = "SPLIT16" if wide else "INT8"
        return cls(region, kind, shape, offset_bytes, (), layout.word_bytes * wide)._with(
            shape, terms
        )

    @cached_property
    def axes(self) -> list[list[int]]:
        """For each term, the axes along which it varies."""
        return [_varying(term) for term in self.terms]

    @cached_property
    def strides(self) -> list[int | None]:
        """The bytes from one position to the next along each axis, where that is constant."""
        strides: list[int | None] = [0] * len(self.shape)
        for term, axes in zip(self.terms, self.axes, strict=True):
            steps = np.diff(term.reshape(-1))
            even = len(axes) == 1 and (steps == steps[0]).all()
            for axis in axes:
                strides[axis] = int(steps[0]) if even else None
        return strides

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, the slowest first."""
        first_steps = [math.inf] * len(self.shape)
        for term, axes in zip(self.terms, self.axes, strict=True):
            for axis in axes:
                first_steps[axis] = abs(int(term.take(1, axis).flat[0] - term.flat[0])) or math.inf
        return sorted(range(len(self.shape)), key=lambda axis: -first_steps[axis])

    def is_dense(self, order: Sequence[int]) -> bool:
        """Whether its values lie side by side, with the axes in that order."""
        return self.kind in KIND_BYTES and self._step(order) in (KIND_BYTES[self.kind], "none")

    def spans(self, split: int) -> bool:
        """Whether a term varies both along an axis before `split` and along a later one."""
        return any(axes[0] < split <= axes[-1] for axes in self.axes)

    def broadcast(self, shape: Shape) -> View:
        """As `np.broadcast_to`."""
        more = (1,) * (len(shape) - len(self.shape))
        terms = tuple(term.reshape(more + term.shape) for term in self.terms)
        return self if shape == self.shape else replace(self, shape=shape, terms=terms)

    def transposed(self, order: Sequence[int]) -> View:
        """As `np.transpose`."""
        terms = tuple(term.transpose(order) for term in self.terms)
        return replace(self, shape=tuple(self.shape[axis] for axis in order), terms=terms)

    def taken(self, indices: Array, axis: int) -> View:
        """As `np.take`."""
        shape = *self.shape[:axis], len(indices), *self.shape[axis + 1 :]
        at = indices.astype(np.intp)
        return self._with(shape, (t.take(at, axis) if t.shape[axis] > 1 else t for t in self.terms))

    def reshaped(self, shape: Shape) -> View:
        """As `np.reshape`. Only the axes that are split or joined have their terms summed."""
        old, new = ([1, *accumulate(each, mul)] for each in (self.shape, shape))
        spans = [(old[axes[0]], old[axes[-1] + 1]) for axes in self.axes]
        cuts = sorted(at for at in {*old} & {*new} if not any(a < at < b for a, b in spans))
        terms = []
        for low, high in pairwise(cuts):
            if own := [t for t, (a, _) in zip(self.terms, spans, strict=True) if low <= a < high]:
                before, after = (
                    [
                        size if low <= at < high else 1
                        for size, at in zip(sizes, starts, strict=False)
                    ]
                    for sizes, starts in ((self.shape, old), (shape, new))
                )
                terms.append(np.broadcast_to(sum(own), before).reshape(after))
        return self._with(shape, terms)

    def tables(self, first: int, second: int) -> list[Array]:
        """The offsets along three axes: those before `first`, before `second`, and the rest."""
        tables = []
        for low, high in pairwise((0, first, second, len(self.shape))):
            own = (
                t for t, axes in zip(self.terms, self.axes, strict=True) if low <= axes[0] < high
            )
            shape = [size if low <= axis < high else 1 for axis, size in enumerate(self.shape)]
            tables.append(np.broadcast_to(sum(own), shape).astype(np.uint32).reshape(-1))
        return tables

    def _step(self, axes: Sequence[int]) -> int | str | None:
        """The one step in which these axes go by together, `"none"` for one value, or None."""
        long = [axis for axis in axes if self.shape[axis] > 1]
        for outer, inner in pairwise(long):
            if (step := self.strides[inner]) is None or self.strides[outer] != step * self.shape[
                inner
            ]:
                return None
        return self.strides[long[-1]] if long else "none"

    def _with(self, shape: Shape, terms: Iterable[Array]) -> View:
        start, kept = self.start_bytes, []
        for part in (part for term in terms if 0 not in shape for part in _separated(term)):
            start += (least := int(part.min()))
            if (part := part - least).any():
                kept.append(part)
        return replace(self, shape=shape, start_bytes=start, terms=tuple(kept))


def best_splits(views: Sequence[View], columns: int | None = None) -> tuple[int, int]:
    """Where to cut the views' axes in three, for short tables and long, dense rows.

    `columns` fixes the second cut.
    """
    shape, count = views[0].shape, math.prod(views[0].shape)
    allowed = [at for at in range(len(shape) + 1) if not any(view.spans(at) for view in views)]

    def cost(splits: tuple[int, int]) -> float:
        sizes = [math.prod(shape[low:high]) for low, high in pairwise((0, *splits, len(shape)))]
        inner = range(splits[1], len(shape))
        gathers = sum(not view.is_dense(inner) and view._step(inner) != 0 for view in views)
        per_view = _ENTRY_COST * sum(sizes) + _ROW_COST * sizes[0] * sizes[1]
        return len(views) * per_view + _GATHER_COST * gathers * count

    pairs = combinations_with_replacement(allowed, 2)
    return min((pair for pair in pairs if columns in (None, pair[1])), key=cost)


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def _varying(term: Array) -> list[int]:
    return [axis for axis, size in enumerate(term.shape) if size > 1]


def _separated(term: Array) -> Iterator[Array]:
    """Terms with the same sum, with each axis in one of its own where that is possible."""
    for axis in _varying(term):
        if len(_varying(term)) > 1:
            line = term[tuple(slice(None if a == axis else 1) for a in range(term.ndim))]
            line, rest = line - term.flat[0], term.take([0], axis)
            if (rest + line == term).all():
                yield line
                term = rest
    yield term
