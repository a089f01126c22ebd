"""Turns the steps that decode all of a detector's rows into formulas that decode one.

Each column of the last tables is followed back through the steps, to the last layers' values. Rows
that take different ways, as those of different scales do, fall into groups.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from convloom.graph.core import Array
from convloom.native.codes import CODES
from convloom.native.steps import Formula, Step, Term, walk
from convloom.native.views import KIND_BYTES, Buffer, View

T = TypeVar("T")
_MOST_GROUPS = 256
_MOST_CHANNELS = 32
"""A group is cut by channel, so that its scales are constants, unless it has more than these."""
LONGEST_PRODUCT = 32
_TERMS_PER_COLUMN, _SPARE_TERMS = 40, 4000
_REDUCTIONS = {CODES[name]: name for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")}


@dataclass(frozen=True, eq=False)
class Group:
    """Some rows, and for each table a term for each column. Their views have a value a row."""

    rows: Array
    tables: list[list[Term]]


class _Index(NamedTuple):
    """A number for each row: `first` plus an entry of a table, by that table's number."""

    first: int
    table: int = 0


class _SplitError(Exception):
    """The rows take different ways, as their labels show."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


class _TooLongError(Exception):
    """A row would repeat much that all rows share."""


def trace_rows(tables: Sequence[View], *attempts: Collection[Step]) -> list[Group]:
    """Follows the first set of steps that gives short formulas, or else reads the tables."""
    budget = _SPARE_TERMS + _TERMS_PER_COLUMN * sum(table.shape[1] for table in tables)
    for steps in attempts:
        try:
            return _groups(tables, set(filter(_is_traceable, steps)), budget)
        except (_TooLongError, RecursionError):
            continue
    return _groups(tables, set(), budget)


def _is_traceable(step: Step) -> bool:
    if step.entry != "ALWAYS" or step.kernel not in ("COPY", "MAP", "REDUCE", "PRODUCT"):
        return False
    if step.kernel == "PRODUCT":
        return step.operands[0].shape[-1] <= LONGEST_PRODUCT
    return step.kernel == "COPY" or step.results[0].kind.startswith("FLOAT")


def _groups(tables: Sequence[View], steps: set[Step], budget: int) -> list[Group]:
    groups, waiting = [], [np.arange(tables[0].shape[0])]
    while waiting:
        tracer = _Tracer(rows := waiting.pop(), steps, budget)
        try:
            groups.append(Group(rows, [tracer.columns(table) for table in tables]))
        except _SplitError as split:
            waiting += (rows[split.labels == label] for label in np.unique(split.labels)[::-1])
        if len(groups) + len(waiting) > _MOST_GROUPS:
            raise _TooLongError
    return groups


class _Tracer:
    """Works on one group. Columns differ mostly by offsets, so work on tables is remembered."""

    def __init__(self, rows: Array, steps: set[Step], budget: int) -> None:
        self._steps, self._budget = steps, budget
        self._tables = [np.zeros(len(rows), np.int64)]
        self._numbers = {self._tables[0].tobytes(): 0}
        self._known: dict[object, object] = {}
        self._terms = 0
        self._rows = self._index(rows)

    def columns(self, table: View) -> list[Term]:
        return [self._load(table, (self._rows, _Index(at))) for at in range(table.shape[1])]

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]  # type: ignore[return-value]

    def _index(self, values: Array) -> _Index:
        table = values.astype(np.int64) - (first := int(values.min()))
        number = self._numbers.setdefault(table.tobytes(), len(self._tables))
        if number == len(self._tables):
            self._tables.append(table)
        return _Index(first, number)

    def _values(self, index: _Index) -> Array:
        values: Array = self._tables[index.table] + index.first
        return values

    def _plus(self, a: _Index, b: _Index) -> _Index:
        both = _Index(0, a.table or b.table)
        if a.table and b.table:
            tables = self._tables[a.table], self._tables[b.table]
            both = self._once(("sum", a.table, b.table), lambda: self._index(sum(tables)))  # type: ignore[arg-type]
        return _Index(a.first + b.first + both.first, both.table)

    def _entry(self, term: Array, at: tuple[_Index, ...]) -> _Index:
        if not any(each.table for each in at):
            return _Index(int(term.squeeze()[tuple(each.first for each in at)]))
        return self._once(
            (id(term), at), lambda: self._index(term.squeeze()[tuple(map(self._values, at))])
        )

    def _position(self, whole: View, address: _Index) -> list[_Index]:
        """Where an address lies in a dense tensor."""
        axes = [
            (stride or 1, size) for stride, size in zip(whole.strides, whole.shape, strict=True)
        ]

        def digits(values: Array) -> list[_Index]:
            return [self._index(values // stride % size) for stride, size in axes]

        own = self._once((whole, address.table), lambda: digits(self._tables[address.table]))
        position = [
            _Index(each.first + address.first // stride % size, each.table)
            for each, (stride, size) in zip(own, axes, strict=True)
        ]
        carries = any(
            self._last(at) >= size for at, size in zip(position, whole.shape, strict=True)
        )
        return digits(self._values(address)) if carries else position

    def _last(self, index: _Index) -> int:
        return index.first + self._once(
            ("max", index.table), lambda: int(self._tables[index.table].max())
        )

    def _formula(self, function: str, *operands: Term, table: Array | None = None) -> Term:
        key = function, id(table), *(repr(x) if isinstance(x, float) else x for x in operands)
        self._terms += key not in self._known
        if self._terms > self._budget:
            raise _TooLongError
        return self._once(key, lambda: Formula(function, operands, table))

    def _load(self, view: View, position: Sequence[_Index], *, by_channel: bool = False) -> Term:
        position, address = position[len(position) - len(view.shape) :], _Index(view.start_bytes)
        for term, axes in zip(view.terms, view.axes, strict=True):
            address = self._plus(address, self._entry(term, tuple(position[a] for a in axes)))
        buffer = view.buffer
        if buffer.constant is not None and not address.table:
            return float(buffer.constant[address.first // KIND_BYTES[view.kind]])
        table = self._tables[address.table]
        if buffer.constant is not None and by_channel and len(np.unique(table)) <= _MOST_CHANNELS:
            raise _SplitError(table)
        if buffer.writers and self._steps.issuperset(buffer.writers):
            return self._once((buffer, address), lambda: self._computed(buffer, address))
        terms = (table,) if address.table else ()
        return self._once(
            (buffer, address),
            lambda: replace(view, shape=table.shape, start_bytes=address.first, terms=terms),
        )

    def _computed(self, buffer: Buffer, address: _Index) -> Term:
        """What the last step to write there has written."""
        assert buffer.whole is not None
        position = self._position(buffer.whole, address)
        for step in reversed(buffer.writers):
            sizes = step.results[0].shape
            corner = step.corner or (0,) * len(sizes)
            local = [
                _Index(at.first - start, at.table)
                for at, start in zip(position, corner, strict=True)
            ]
            pairs = list(zip(local, sizes, strict=True))
            if any(at.first >= size or self._last(at) < 0 for at, size in pairs):
                continue
            for at, size in pairs:
                if at.first < 0 or self._last(at) >= size:
                    raise _SplitError((self._values(at) // size).clip(-1, 1))
            term = self._expanded(step, local)
            rounds = step.kernel != "COPY" and buffer.whole.kind == "FLOAT32"
            return self._formula("SINGLE", term) if rounds else term
        raise AssertionError("a step reads what none has written")

    def _expanded(self, step: Step, position: list[_Index]) -> Term:
        if step.kernel in ("COPY", "MAP"):
            made: dict[Term, Term] = {}
            for each in walk([step.formula], set()):
                if isinstance(each, View):
                    made[each] = self._load(each, position, by_channel=step.scales_channels)
                else:
                    operands = (x if isinstance(x, float) else made[x] for x in each.operands)
                    made[each] = self._formula(each.function, *operands, table=each.table)
            return made.get(step.formula, step.formula)
        first, terms = step.operands[0], map(_Index, range(step.operands[0].shape[-1]))
        if step.kernel == "REDUCE":
            return self._once(
                (step, *position),
                lambda: reduce(
                    lambda total, term: self._formula(_REDUCTIONS[step.index], total, term),
                    [self._load(first, (*position[:-1], k)) for k in terms],
                ),
            )
        (batch, row, column), second = position, step.operands[1]
        products = [
            self._formula(
                "MULTIPLY",
                self._load(second, (batch, column, k)),
                self._load(first, (batch, row, k)),
            )
            for k in terms
        ]
        return reduce(lambda total, term: self._formula("ADD", total, term), products)
