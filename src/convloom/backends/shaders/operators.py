"""The kernels of everything but convolutions. An item is one value of the result, or one row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convloom.backends.arena import Layout
from convloom.backends.indexing import (
    MOVES,
    around,
    broadcast_rows,
    matrix_starts,
    reduction,
    sources,
)
from convloom.backends.shaders import functions
from convloom.backends.shaders.launch import Launch
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import MatMul
from convloom.graph.ops.elementwise import (
    Add,
    Binary,
    ChannelScale,
    Div,
    Maximum,
    Minimum,
    Mul,
    Pow,
    Softmax,
    Sub,
    Unary,
)
from convloom.graph.ops.layout import Concat
from convloom.graph.ops.norm import LpNormalize, MeanVarianceNorm
from convloom.graph.ops.pool import (
    AveragePool,
    Interpolate,
    LocalResponseNorm,
    MaxPool,
    Reduce,
    ReduceKind,
)
from convloom.graph.ops.rounding import FakeQuantize
from convloom.graph.window import Window

Numbers = dict[str, int | float | Array]


def _each_value(
    layout: Layout, node: Node, body: str, numbers: Numbers, **rest: Any
) -> list[Launch]:
    return [Launch(body, layout.count(node.output), node.output, node.inputs, numbers, **rest)]


def window_numbers(window: Window, height: int, width: int) -> Numbers:
    """A window's geometry on a map, under the names that the kernels use."""
    names = "height width out_height out_width kernel_rows kernel_columns stride_down stride_across"
    names += " dilation_down dilation_across top left"
    values = height, width, *window.output_size(height, width), *window.kernel, *window.stride
    return dict(zip(names.split(), (*values, *window.dilation, *window.pads[:2]), strict=True))


_POINTWISE = f"""
int channel = i / inner % channels;
float value = X(i) * FLOAT(scales + channel) + FLOAT(offsets + channel);
PUT(i, {functions.call("then", "value", "channel")});
"""


def _pointwise(op: Activation | Unary | ChannelScale, node: Node, layout: Layout) -> list[Launch]:
    channels, inner = around(layout.shape(node.output), 1)
    scale = op if isinstance(op, ChannelScale) else None
    function = op.kind if isinstance(op, Unary) else op if isinstance(op, Activation) else None
    numbers: Numbers = {
        "channels": channels,
        "inner": inner,
        "scales": scale.scale if scale else np.ones(channels),
        "offsets": scale.offset if scale else np.full(channels, -0.0),  # Keeps a zero's sign.
        **functions.numbers("then", function, channels),
    }
    return _each_value(layout, node, _POINTWISE, numbers, functions=functions.source())


_ROUND = """
int at = i / inner % count;
float scale = FLOAT(scales + at), zero = FLOAT(zeros + at);
PUT(i, (clamp(rint(X(i) / scale) + zero, least, most) - zero) * scale);
"""


def _round(op: FakeQuantize, node: Node, layout: Layout) -> list[Launch]:
    _, inner = around(layout.shape(node.output), op.axis)
    numbers: Numbers = {"inner": inner, "count": op.scale.size}
    numbers |= {"scales": op.scale.astype(np.float32), "zeros": op.zero.astype(np.float32)}
    numbers |= {"least": float(op.limits[0]), "most": float(op.limits[1])}
    return _each_value(layout, node, _ROUND, numbers)


_ARITHMETIC: dict[type[Operator], str] = {
    Add: "a + b",
    Sub: "a - b",
    Mul: "a * b",
    Div: "a / b",
    Pow: "power(a, b)",
    Maximum: "(a > b || isnan(a)) ? a : b",
    Minimum: "(a < b || isnan(a)) ? a : b",
}
_CHOICES = "\n".join(
    f"if (kind == {code}) value = {text};" for code, text in enumerate(_ARITHMETIC.values())
)
_BINARY = f"""
int row = i / run, column = i - row * run;
float a = X(INT(x_rows + row) + column * x_step), b = Y(INT(y_rows + row) + column * y_step);
float value = 0.0f;
{_CHOICES}
PUT(i, {functions.call("then", "value", "i / inner % channels")});
"""


def _binary(op: Binary, node: Node, layout: Layout) -> list[Launch]:
    rows = broadcast_rows(*map(layout.shape, node.inputs))
    channels, inner = around(layout.shape(node.output), 1)
    numbers: Numbers = {
        "kind": list(_ARITHMETIC).index(type(op)),
        "run": rows.length,
        "x_rows": rows.starts[0],
        "y_rows": rows.starts[1],
        "x_step": rows.steps[0],
        "y_step": rows.steps[1],
        "channels": channels,
        "inner": inner,
        **functions.numbers("then", op.activation if isinstance(op, Add) else None, channels),
    }
    return _each_value(layout, node, _BINARY, numbers, functions=functions.source())


_MOVE = """
int source = INT(sources + i);
PUT(i, source < 0 ? fill : X(max(source, 0)));
"""


def _move(op: Operator, node: Node, layout: Layout) -> list[Launch]:
    table, fill = sources(op, layout.shape(node.inputs[0]))
    return _each_value(layout, node, _MOVE, {"sources": table, "fill": fill})


_COPY = "PUT(start + i / run * pitch + i % run, X(i));"


def _concat(op: Concat, node: Node, layout: Layout) -> list[Launch]:
    length, inner = around(layout.shape(node.output), op.axis)
    launches = []
    for name, start in layout.parts_to_copy(node, op.axis):
        run = layout.shape(name)[op.axis] * inner
        numbers: Numbers = {"start": start * inner, "run": run, "pitch": length * inner}
        launches.append(Launch(_COPY, layout.count(name), node.output, [name], numbers))
    return launches


_POOL = """
int line = i / out_width, column = i - line * out_width;
int plane = line / out_height, row = line - plane * out_height;
float value = average != 0 ? 0.0f : -3.402823466e38f;
for (int down = 0; down < kernel_rows; down++) {
    int r = row * stride_down - top + down * dilation_down;
    for (int across = 0; across < kernel_columns; across++) {
        int c = column * stride_across - left + across * dilation_across;
        if (r >= 0 && r < height && c >= 0 && c < width) {
            float cell = X((plane * height + r) * width + c);
            float larger = isnan(cell) ? cell : (cell > value ? cell : value);
            value = average != 0 ? value + cell : larger;
        }
    }
}
if (average != 0) value /= FLOAT(divisors + row * out_width + column);
PUT(i, value);
"""


def _pool(op: MaxPool | AveragePool, node: Node, layout: Layout) -> list[Launch]:
    size, (rows, columns) = layout.shape(node.inputs[0])[2:], op.window.kernel
    divisors = op.divisors(*size) if isinstance(op, AveragePool) else np.ones(1)
    numbers = window_numbers(op.window, *size)
    numbers |= {"average": isinstance(op, AveragePool), "divisors": divisors.astype(np.float32)}
    return _each_value(layout, node, _POOL, numbers, iterations=(rows + 1) * (columns + 2))


_REDUCTIONS = (ReduceKind.MEAN, ReduceKind.SUM, ReduceKind.MAX, ReduceKind.MIN, ReduceKind.PRODUCT)
# Sums are compensated, since a row may have millions of values.
_REDUCE = """
int start = INT(starts + i);
float value = X(start), lost = 0.0f;
for (int at = 1; at < count; at++) {
    float cell = X(start + INT(offsets + at));
    if (kind < 2) {
        float term = cell - lost, total = value + term;
        lost = isinf(total) ? 0.0f : (total - value) - term;
        value = total;
    }
    if (kind == 2) value = (cell > value || isnan(cell)) ? cell : value;
    if (kind == 3) value = (cell < value || isnan(cell)) ? cell : value;
    if (kind == 4) value *= cell;
}
PUT(i, value / divisor);
"""


def _reduce(op: Reduce, node: Node, layout: Layout) -> list[Launch]:
    starts, offsets = reduction(layout.shape(node.inputs[0]), op.axes)
    numbers: Numbers = {
        "kind": _REDUCTIONS.index(op.kind),
        "starts": starts,
        "offsets": offsets,
        "count": len(offsets),
        "divisor": float(len(offsets) if op.kind is ReduceKind.MEAN else 1),
    }
    return _each_value(layout, node, _REDUCE, numbers, iterations=len(offsets) + 1)


_NORMALIZE = """
int start = INT(starts + i);
float mean = 0.0f, total = 0.0f;
if (centre != 0) {
    float first = X(start);
    for (int at = 0; at < count; at++) mean += X(start + INT(offsets + at)) - first;
    mean = first + mean * share;
}
for (int at = 0; at < count; at++) {
    float size = fabs(X(start + INT(offsets + at)) - mean);
    total += order == 2.0f ? size * size : power(size, order);
}
float norm = power(max(total * share + inner_epsilon, least), root) + outer_epsilon;
if (centre == 0 && norm == 0.0f) norm = 1.0f;
for (int at = 0; at < count; at++) {
    int place = start + INT(offsets + at);
    PUT(place, (X(place) - mean) / norm);
}
"""


def _normalize(op: MeanVarianceNorm | LpNormalize, node: Node, layout: Layout) -> list[Launch]:
    starts, offsets = reduction(layout.shape(node.output), op.axes)
    count, centre = len(offsets), isinstance(op, MeanVarianceNorm)
    values: tuple[float, ...]
    if isinstance(op, LpNormalize):
        values = op.power, 1, op.epsilon, op.floor, 1 / op.power, 0
    elif op.divide:
        values = 2, 1 / count, op.inner_epsilon, 0, 0.5, op.outer_epsilon
    else:
        values = 2, 1 / count, 0, 0, 0, 0
    names = "order", "share", "inner_epsilon", "least", "root", "outer_epsilon"
    numbers: Numbers = {name: float(value) for name, value in zip(names, values, strict=True)}
    numbers |= {"starts": starts, "offsets": offsets, "count": count, "centre": centre}
    tensors = node.output, node.inputs
    return [Launch(_NORMALIZE, len(starts), *tensors, numbers, iterations=3 * count + 3)]


_SOFTMAX = """
int start = i / inner * count * inner + i % inner;
float most = X(start), total = 0.0f;
for (int at = 1; at < count; at++) most = max(most, X(start + at * inner));
for (int at = 0; at < count; at++) total += exp(X(start + at * inner) - most);
for (int at = 0; at < count; at++) {
    float shifted = X(start + at * inner) - most;
    PUT(start + at * inner, logarithm != 0 ? shifted - log(total) : exp(shifted) / total);
}
"""


def _softmax(op: Softmax, node: Node, layout: Layout) -> list[Launch]:
    count, inner = around(layout.shape(node.output), op.axis)
    numbers: Numbers = {"count": count, "inner": inner, "logarithm": op.log}
    rows = layout.count(node.output) // count
    return [Launch(_SOFTMAX, rows, node.output, node.inputs, numbers, iterations=3 * count + 3)]


_INTERPOLATE = """
int line = i / inner, position = line % out_count;
int start = line / out_count * count * inner + i % inner;
float value = 0.0f;
for (int at = position * taps; at < (position + 1) * taps; at++)
    value += FLOAT(shares + at) * X(start + INT(indices + at) * inner);
PUT(i, value);
"""


def _interpolate(op: Interpolate, node: Node, layout: Layout) -> list[Launch]:
    count, inner = around(layout.shape(node.inputs[0]), op.axis)
    out_count, taps = op.indices.shape
    numbers: Numbers = {"count": count, "inner": inner, "out_count": out_count, "taps": taps}
    numbers |= {"indices": op.indices % count, "shares": op.weights.astype(np.float32)}
    return _each_value(layout, node, _INTERPOLATE, numbers, iterations=taps + 1)


_RESPONSE_NORM = """
int channel = i / inner % channels;
float total = 0.0f;
for (int c = max(channel - before, 0); c <= min(channel + after, channels - 1); c++) {
    float cell = X(i + (c - channel) * inner);
    total += cell * cell;
}
PUT(i, X(i) / power(bias + scale * total, beta));
"""


def _response_norm(op: LocalResponseNorm, node: Node, layout: Layout) -> list[Launch]:
    channels, inner = around(layout.shape(node.output), 1)
    numbers: Numbers = {"channels": channels, "inner": inner}
    numbers |= {"before": (op.size - 1) // 2, "after": op.size // 2}
    numbers |= {"bias": float(op.bias), "scale": op.alpha / op.size, "beta": float(op.beta)}
    return _each_value(layout, node, _RESPONSE_NORM, numbers, iterations=op.size + 1)


_MATMUL = """
int line = i / columns, stack = line / rows;
int a = INT(x_starts + stack) + line % rows * depth, b = INT(y_starts + stack) + i % columns;
float value = 0.0f;
for (int at = 0; at < depth; at++) value += X(a + at) * Y(b + at * columns);
PUT(i, value);
"""


def _matmul(op: MatMul, node: Node, layout: Layout) -> list[Launch]:
    rows, columns = layout.shape(node.output)[-2:]
    depth = layout.shape(node.inputs[0])[-1]
    numbers: Numbers = {"rows": rows, "columns": columns, "depth": depth}
    for table, name in zip(("x_starts", "y_starts"), node.inputs, strict=True):
        numbers[table] = matrix_starts(layout.shape(name), layout.shape(node.output))
    return _each_value(layout, node, _MATMUL, numbers, iterations=depth + 1)


KERNELS: dict[type[Operator], Callable[[Any, Node, Layout], list[Launch]]] = {
    **dict.fromkeys((Activation, ChannelScale, Unary), _pointwise),
    **dict.fromkeys(_ARITHMETIC, _binary),
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys((MaxPool, AveragePool), _pool),
    **dict.fromkeys((LpNormalize, MeanVarianceNorm), _normalize),
    Concat: _concat,
    FakeQuantize: _round,
    Interpolate: _interpolate,
    LocalResponseNorm: _response_norm,
    MatMul: _matmul,
    Reduce: _reduce,
    Softmax: _softmax,
}
