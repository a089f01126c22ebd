"""Operators that work value by value, reduce, normalise or multiply matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_shape
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Linear, MatMul
from convloom.graph.ops.elementwise import (
    Add,
    Binary,
    Div,
    Maximum,
    Minimum,
    Mul,
    Softmax,
    Sub,
    Unary,
    UnaryKind,
)
from convloom.graph.ops.norm import LpNormalize
from convloom.graph.ops.pool import AveragePool, LocalResponseNorm, MaxPool, Reduce, ReduceKind
from convloom.graph.ops.ranking import TopK
from convloom.graph.window import Window
from convloom.importers.channels_last.call import Call, Importer
from convloom.importers.channels_last.flow import NHWC, Tensor, Value

RELU = Activation(ActivationKind.RELU)


def clip(low: float, high: float) -> Activation:
    """A clamp."""
    if not low <= high:
        raise ModelError(f"it clamps to {low} to {high}, which is no range")
    return Activation(ActivationKind.CLIP, low=float(low), high=float(high))


def each(op: Activation | Unary) -> Importer:
    """The importer of a function without parameters."""
    return lambda call: call.each(op, call.input())


def activation(kind: ActivationKind, slope: float = 0.0) -> Importer:
    """The importer of an activation without attributes."""
    return each(Activation(kind, slope))


def unary(kind: UnaryKind) -> Importer:
    """The importer of a function that is no activation."""
    return each(Unary(kind))


def combined(call: Call, op: Binary, left: Value, right: Value) -> Value:
    """Arithmetic on two values that broadcast."""
    rank = max(len(call.shape(left)), len(call.shape(right)))
    left, right = (
        call.flow.reshaped(value, (*[1] * (rank - len(call.shape(value))), *call.shape(value)))
        for value in (left, right)
    )
    try:
        np.broadcast_shapes(call.shape(left), call.shape(right))
    except ValueError as error:
        raise ModelError(f"cannot combine {call.shape(left)} and {call.shape(right)}") from error
    for x, limit in ((left, right), (right, left)) if isinstance(op, Maximum | Minimum) else ():
        if isinstance(x, Tensor) and not isinstance(limit, Tensor) and limit.size == 1:
            bound = float(limit.flat[0])
            bounds = (bound, math.inf) if isinstance(op, Maximum) else (-math.inf, bound)
            return call.each(clip(*bounds), x)
    return call.flow.emit(op, left, right, order=call.flow.order(left, right))


def binary(op: Binary) -> Importer:
    """The importer of arithmetic on two inputs."""
    return lambda call: combined(call, op, call.input(0), call.input(1))


def on_constants(function: Callable[..., Array], count: int = 2) -> Callable[[Call], Value]:
    """The importer of arithmetic that graphs use only to work out shapes and conditions."""

    def compute(call: Call) -> Value:
        arrays = [call.constant(index) for index in range(count)]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        check_shape(shape)
        call.flow.allowance.spend(math.prod(shape))
        return np.asarray(function(*arrays))

    return compute


def add_all(call: Call) -> Value:
    """The sum of all inputs."""
    parts = [call.input(index) for index in range(1, len(call.inputs))]
    return fold(lambda total, part: combined(call, Add(), total, part), parts, call.input())


def square(call: Call) -> Value:
    """x * x."""
    return combined(call, Mul(), call.input(), call.input())


def squared_difference(call: Call) -> Value:
    """(left - right) ** 2."""
    difference = combined(call, Sub(), call.input(0), call.input(1))
    return combined(call, Mul(), difference, difference)


def reciprocal_root(call: Call) -> Value:
    """1 / sqrt(x)."""
    return call.each(Unary(UnaryKind.RECIPROCAL), call.each(Unary(UnaryKind.SQRT), call.input()))


def divide(call: Call) -> Value:
    """The quotient. That of integers, whose type the attribute T tells, is rounded towards zero."""
    quotient = combined(call, Div(), call.input(0), call.input(1))
    whole = isinstance(quotient, Tensor) and call.get("T", "").upper() in ("INT32", "INT64")
    return _truncated(call, quotient) if whole else quotient


def floor_divide(call: Call) -> Value:
    """The quotient, rounded down."""
    if not any(isinstance(value, Tensor) for value in call.inputs):
        return on_constants(np.floor_divide)(call)
    return call.each(Unary(UnaryKind.FLOOR), combined(call, Div(), call.input(0), call.input(1)))


def leaky(call: Call) -> Value:
    """A leaky ReLU."""
    return call.each(Activation(ActivationKind.LEAKY, call.get("alpha", 0.2)), call.input())


def parametric_relu(call: Call) -> Value:
    """A leaky ReLU whose slopes broadcast."""
    x, shape, slopes = call.input(), call.shape(), call.weights(1, call.constant(1).ndim)
    if len(shape) in (2, 4) and slopes.shape[-1:] == shape[-1:] and slopes.size == shape[-1]:
        op = Activation(ActivationKind.LEAKY, slopes.reshape(-1))
        return call.flow.emit(op, x, order=NHWC if len(shape) == 4 else None)
    below = combined(call, Mul(), call.each(clip(-math.inf, 0), x), slopes)
    return combined(call, Add(), call.each(RELU, x), below)


def cast(call: Call, dtype: np.dtype[np.generic]) -> Value:
    """A value as another type. The graph holds integers as float32."""
    x = call.input()
    if not isinstance(x, Tensor):
        call.flow.allowance.spend(x.size)
        return x.astype(dtype)
    if dtype.kind == "f" or x.name in call.flow.positions:
        return x
    if dtype.kind == "b":
        raise ModelError("a cast of a tensor to bool is not supported")
    return _truncated(call, x)


def _truncated(call: Call, x: Value) -> Value:
    down = call.each(Unary(UnaryKind.FLOOR), call.each(RELU, x))
    up = call.each(Unary(UnaryKind.CEIL), call.each(clip(-math.inf, 0), x))
    return combined(call, Add(), down, up)


def softmax(call: Call, x: Value, axis: int = -1, *, log: bool = False) -> Value:
    """A softmax along one of the file's axes."""
    order = call.flow.order(x)
    return call.flow.emit(Softmax(order[call.axis(axis)], log), x, order=order)


def _without(call: Call, value: Value, axes: Sequence[int]) -> Value:
    shape = call.shape(value)
    return call.flow.reshaped(value, [size for at, size in enumerate(shape) if at not in axes])


def reduction(kind: ReduceKind) -> Importer:
    """The importer of a reduction. It is a pool where there is one that does it."""

    def reduce(call: Call) -> Value:
        x, shape, order = call.input(), call.shape(), call.flow.order(call.input())
        axes = sorted({call.axis(axis) for axis in call.integers(1)})
        if not axes:
            return x
        if isinstance(x, Tensor) and len(shape) == 4 and axes == [1, 2]:
            order = NHWC
        held = tuple(sorted(order[axis] for axis in axes))
        pools = isinstance(x, Tensor) and kind in (ReduceKind.MEAN, ReduceKind.MAX)
        if pools and len(shape) == 4 and set(held) <= {2, 3} and (order == NHWC or len(held) == 2):
            rows, columns = (shape[order.index(axis)] if axis in held else 1 for axis in (2, 3))
            window = Window((rows, columns))
            pool = AveragePool(window) if kind is ReduceKind.MEAN else MaxPool(window)
            y = call.flow.emit(pool, x, order=order)
        else:
            y = call.flow.emit(Reduce(kind, held), x, order=order)
        keep = call.get("keep_dims", False) or call.get("keepdims", False)
        return y if keep else _without(call, y, axes)

    return reduce


def arg_extreme(*, largest: bool) -> Importer:
    """The importer of an arg max or an arg min."""

    def find(call: Call) -> Value:
        (listed,), order = call.integers(1), call.flow.order(call.input())
        axis = call.axis(listed)
        y = call.flow.emit(TopK(order[axis], largest=largest), call.input(), order=order)
        return _without(call, y if isinstance(y, Tensor) else y.astype(np.int64), [axis])

    return find


def l2_normalized(call: Call, axes: Sequence[int], floor: float) -> Value:
    """x / sqrt(max(sum of squares, floor))."""
    order = call.flow.order(call.input())
    held = tuple(sorted({order[call.axis(axis)] for axis in axes}))
    return call.flow.emit(LpNormalize(held, floor=floor), call.input(), order=order)


def local_response_norm(call: Call, radius: int) -> Value:
    """Its alpha scales the sum of squares, and the graph's scales their mean."""
    size = 2 * min(radius, call.map_shape(call.input())[1]) + 1
    alpha, beta, bias = call.get("alpha", 1.0), call.get("beta", 0.5), call.get("bias", 1.0)
    return call.on_map(LocalResponseNorm(size, alpha * size, beta, bias), call.input())


def connected(call: Call, x: Value, weight: Array, bias: Array | None = None) -> Value:
    """A fully connected layer, of (outputs, inputs), on the last axis."""
    shape = call.shape(x)
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    rows = call.flow.reshaped(x, (math.prod(shape[:-1]), shape[-1]))
    y = call.flow.emit(Linear(np.ascontiguousarray(weight), bias), rows)
    return call.flow.reshaped(y, (*shape[:-1], len(weight)))


def product(call: Call, turn_left: bool, turn_right: bool) -> Value:
    """The product of the two inputs' matrices, either of which may be transposed first."""

    def turned(value: Value, turn: bool) -> Value:
        rank = len(call.shape(value))
        if rank < 2:
            raise ModelError(f"it multiplies matrices, not a tensor of {call.shape(value)}")
        return (
            call.flow.transposed(value, (*range(rank - 2), rank - 1, rank - 2)) if turn else value
        )

    left, right = turned(call.input(0), turn_left), turned(call.input(1), turn_right)
    if isinstance(right, Tensor) or right.ndim > 2:
        return call.flow.emit(MatMul(), left, right)
    weight = call.weights(1, 2)
    return connected(call, left, weight if turn_right else weight.T)


def batch_product(call: Call) -> Value:
    """A product of stacks of matrices."""
    return product(call, call.get("adj_x", False), call.get("adj_y", False))
