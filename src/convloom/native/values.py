"""Symbolic arrays. Running a reference kernel or a head on them records its steps.

So an operator has one definition, in NumPy. All arithmetic is in doubles, which hold integers too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from convloom.graph.core import Array
from convloom.native.codes import CODES, UnsupportedError
from convloom.native.recorder import Recorder
from convloom.native.steps import Formula, Term
from convloom.native.views import Shape, View, kind_of

_NAMES = {"true_divide": "DIVIDE"}
"""Where NumPy's name for a function depends on its version."""


class Value(NDArrayOperatorsMixin):
    """A view, or a formula of views that is stored once it is sliced, moved or summed."""

    def __init__(self, recorder: Recorder, term: Term, shape: Shape, dtype: Any = float) -> None:
        self.recorder, self.term, self.shape, self.dtype = recorder, term, shape, np.dtype(dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def like(self, given: Any) -> Value:
        """A number, an array or a value, as a value with this one's recorder."""
        if isinstance(given, Value):
            return given
        return constant(self.recorder, np.asarray(given))

    def of(self, view: View, dtype: Any = float) -> Value:
        """A view as a value with this one's recorder."""
        return Value(self.recorder, view, view.shape, dtype)

    def view(self) -> View:
        """Where its values lie. A formula is stored first, and once."""
        if isinstance(self.term, float):
            return View.of_constant(np.array(self.term)).broadcast(self.shape)
        if isinstance(self.term, Formula):
            self.term = self.recorder.store(self.term, self.shape, kind_of(self.dtype))
        return self.term

    def dense(self, order: Sequence[int] | None = None) -> View:
        """Its values side by side in their own type, outside the file."""
        order, kind = range(self.ndim) if order is None else order, kind_of(self.dtype)
        view = self.term
        if isinstance(view, View) and view.kind == kind and view.is_dense(order):  # noqa: SIM102
            if view.buffer.constant is None:
                return view
        return self.recorder.store(self.term, self.shape, kind, order)

    def _moved(self, move: Callable[[View], View]) -> Value:
        return self.of(move(self.view()), self.dtype)

    def apply(self, function: str, *operands: Any, table: Array | None = None) -> Value:
        """A function of `enum loom_function`, for each value of some operands."""
        values = [self.like(each) for each in operands]
        formula = Formula(function, tuple(each.term for each in values), table)
        return Value(self.recorder, formula, np.broadcast_shapes(*(each.shape for each in values)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Value:
        name = _NAMES.get(ufunc.__name__, ufunc.__name__.upper())
        if name == "MATMUL":
            return _matmul(*map(self.like, inputs))
        if name == "SQUARE" or (name == "POWER" and self.like(inputs[1]).term == 2.0):
            return self.apply("MULTIPLY", inputs[0], inputs[0])._spread(*map(self.like, inputs))
        if method != "__call__" or name not in CODES:
            raise UnsupportedError(f"NumPy's {ufunc.__name__}")
        return self.apply(name, *inputs)

    def _spread(self, *others: Value) -> Value:
        shape = np.broadcast_shapes(self.shape, *(each.shape for each in others))
        return Value(self.recorder, self.term, shape)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise UnsupportedError(f"NumPy's {function.__name__}")
        return _FUNCTIONS[function](self, *arguments, **options)

    def erf(self) -> Value:
        """The error function."""
        return self.apply("ERF", self)

    def clip(self, low: Any, high: Any) -> Value:
        """As an array's."""
        return self.apply("MINIMUM", self.apply("MAXIMUM", self, low), high)

    def astype(self, dtype: Any) -> Value:
        """As an array's, but that integers do not wrap."""
        wanted, term = np.dtype(dtype), self.term
        is_single = isinstance(term, View) and term.kind != "FLOAT64"
        if wanted == np.float32 != self.dtype and not is_single:
            term = self.apply("SINGLE", self).term
        elif wanted.kind != "f" == self.dtype.kind:
            term = self.apply("TRUNC", self).term
        return self if wanted == self.dtype else Value(self.recorder, term, self.shape, wanted)

    def copy(self) -> Value:
        """Itself, since no value ever changes."""
        return self

    def reshape(self, *shape: Any) -> Value:
        """As an array's."""
        sizes = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return self if sizes == self.shape else self._moved(lambda view: view.reshaped(sizes))

    def ravel(self) -> Value:
        """As an array's."""
        return self.reshape(-1)

    def transpose(self, *order: Any) -> Value:
        """As an array's."""
        return self._moved(lambda view: view.transposed(np.ravel(order).tolist()))

    def moveaxis(self, source: int, destination: int) -> Value:
        """As NumPy's, for one axis."""
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def broadcast_to(self, shape: Shape) -> Value:
        """As NumPy's."""
        return self._moved(lambda view: view.broadcast(tuple(shape)))

    def take(self, indices: Any, axis: int) -> Value:
        """As an array's, for a list of indices."""
        axis, listed = axis % self.ndim, np.asarray(indices, np.int64)
        if not listed.size:
            return self.like(np.empty((*self.shape[:axis], 0, *self.shape[axis + 1 :]), self.dtype))
        return self._moved(lambda view: view.taken(listed % self.shape[axis], axis))

    def repeat(self, times: int, axis: int) -> Value:
        """As an array's."""
        return self.take(np.arange(self.shape[axis]).repeat(times), axis)

    def __getitem__(self, key: Any) -> Value:
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = [slice(None)] * (
            self.ndim - sum(each is not None and each is not ... for each in keys)
        )
        at = next((at for at, each in enumerate(keys) if each is ...), len(keys))
        keys[at : at + 1] = rest
        result, shape, axis = self, [], 0
        for each in keys:
            if each is None:
                shape.append(1)
                continue
            indices = np.arange(self.shape[axis])[each]
            if not (isinstance(each, slice) and each == slice(None)):
                result = result.take(np.ravel(indices), axis)
            shape += np.shape(indices)
            axis += 1
        return result.reshape(shape)

    def _reduce(
        self, function: str, axis: Any, dtype: Any = None, *, keepdims: bool = False
    ) -> Value:
        axes = sorted(each % self.ndim for each in np.ravel(axis).astype(int).tolist())
        kept = [each for each in range(self.ndim) if each not in axes]
        lead = tuple(self.shape[each] for each in kept)
        rows = self.transpose(kept + axes).reshape(*lead, -1).view()
        totals = self.of(self.recorder.call("REDUCE", (*lead, 1), [rows], index=CODES[function]))
        shape = [1 if at in axes else size for at, size in enumerate(self.shape)]
        return totals.reshape(shape if keepdims else lead)

    sum = partialmethod(_reduce, "ADD")
    prod = partialmethod(_reduce, "MULTIPLY")
    max = partialmethod(_reduce, "MAXIMUM")
    min = partialmethod(_reduce, "MINIMUM")

    def mean(self, axis: Any, dtype: Any = None, *, keepdims: bool = False) -> Value:
        """As an array's."""
        total = self._reduce("ADD", axis, keepdims=keepdims)
        return self.apply("DIVIDE", total, self.size // total.size)

    def best(self, count: int, axis: int) -> Value:
        """The positions of the greatest values along an axis. The first of equals comes first."""
        rows = self.moveaxis(axis, -1).view()
        return self.of(self.recorder.call("RANK", (*rows.shape[:-1], count), [rows])).moveaxis(
            -1, axis
        )

    def lookup(self, positions: Value, axis: int) -> Value:
        """As `np.take_along_axis`."""
        both = [each.moveaxis(axis, -1) for each in (self, positions)]
        lead = np.broadcast_shapes(*(each.shape[:-1] for each in both))
        views = [each.view().broadcast((*lead, each.shape[-1])) for each in both]
        return self.of(self.recorder.call("LOOKUP", views[1].shape, views)).moveaxis(-1, axis)

    def pad(self, pads: Any, mode: str = "constant", constant_values: float = 0) -> Value:
        """As NumPy's."""
        if mode != "constant":
            result = self
            for axis, (size, pair) in enumerate(zip(self.shape, pads, strict=True)):
                result = result.take(np.pad(np.arange(size), pair, mode), axis)  # type: ignore[call-overload]
            return result
        if not np.any(pads):
            return self
        shape = tuple(
            size + before + after for size, (before, after) in zip(self.shape, pads, strict=True)
        )
        parts = [
            (float(constant_values), (0,) * self.ndim, shape),
            (self.term, tuple(before for before, _ in pads), self.shape),
        ]
        return self.of(self.recorder.join(shape, kind_of(self.dtype), parts), self.dtype)


def constant(recorder: Recorder, values: Array) -> Value:
    """An array as a value."""
    term = float(values.item()) if values.size == 1 else View.of_constant(values)
    return Value(recorder, term, values.shape, values.dtype)


def _matmul(left: Value, right: Value) -> Value:
    if right.ndim == 1:
        return _matmul(left.reshape(-1, len(right)), right[:, None]).reshape(left.shape[:-1])
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    first, second = (
        each.broadcast_to((*stack, *each.shape[-2:])).reshape(-1, *each.shape[-2:]).view()
        for each in (left, right.moveaxis(-1, -2))
    )
    shape = *first.shape[:2], second.shape[1]
    return left.of(left.recorder.call("PRODUCT", shape, [first, second])).reshape(
        *stack, *shape[1:]
    )


def _concatenate(origin: Value, arrays: Sequence[Any], axis: int = 0) -> Value:
    values = [origin.like(each) for each in arrays]
    first, dtype = values[0], np.result_type(*(each.dtype for each in values))
    if len(values) == 1:
        return first
    axis %= first.ndim
    starts = [0, *accumulate(each.shape[axis] for each in values)]
    parts = [
        (each.term, tuple(start * (at == axis) for at in range(first.ndim)), each.shape)
        for each, start in zip(values, starts, strict=False)
    ]
    shape = *first.shape[:axis], starts[-1], *first.shape[axis + 1 :]
    return first.of(first.recorder.join(shape, kind_of(dtype), parts), dtype)


def _stack_along(axis: int, origin: Value, arrays: Sequence[Any]) -> Value:
    """Joins along an axis, which those that end just before it are given."""
    return _concatenate(origin, [x[..., None] if x.ndim == axis else x for x in arrays], axis)


def _split(origin: Value, whole: Value, cuts: int | Sequence[int], axis: int) -> list[Value]:
    length = whole.shape[axis]
    edges = range(0, length + 1, length // cuts) if isinstance(cuts, int) else (0, *cuts, length)
    return [whole.take(np.arange(start, stop), axis) for start, stop in pairwise(edges)]


def _method(name: str) -> Callable[..., Any]:
    return lambda origin, first, *rest, **options: getattr(origin.like(first), name)(
        *rest, **options
    )


_METHODS = "clip", "sum", "prod", "max", "min", "mean", "moveaxis", "broadcast_to", "pad"
_FUNCTIONS: dict[Any, Callable[..., Any]] = {getattr(np, name): _method(name) for name in _METHODS}
_FUNCTIONS |= {
    np.where: lambda origin, *operands: origin.apply("WHERE", *operands),
    np.take_along_axis: _method("lookup"),
    np.concatenate: _concatenate,
    np.hstack: partial(_stack_along, 1),
    np.column_stack: partial(_stack_along, 1),
    np.dstack: partial(_stack_along, 2),
    np.split: _split,
}
