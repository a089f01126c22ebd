"""Pools, reductions, norms and matrix products. A work item makes one value or one row."""

from __future__ import annotations

import math

import numpy as np

from convloom.backends.arena import Layout
from convloom.backends.indexing import (
    axis_geometry,
    matrix_starts,
    reduction,
)
from convloom.backends.shaders.launch import (
    Kernel,
    Launch,
    Uniforms,
    per_element,
    picked,
    window_uniforms,
)
from convloom.graph.core import Node, Operator
from convloom.graph.ops.conv import MatMul
from convloom.graph.ops.elementwise import (
    Softmax,
)
from convloom.graph.ops.norm import LpNormalize, MeanVarianceNorm
from convloom.graph.ops.pool import (
    AveragePool,
    LocalResponseNorm,
    MaxPool,
    Reduce,
    ReduceKind,
)
from convloom.graph.ops.resize import Interpolate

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
    uniforms = window_uniforms(op.window, *size)
    uniforms |= {"average": isinstance(op, AveragePool), "divisors": divisors.astype(np.float32)}
    return per_element(layout, node, _POOL, uniforms, iterations=(rows + 1) * (columns + 2))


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
    uniforms: Uniforms = {
        "kind": _REDUCTIONS.index(op.kind),
        "starts": starts,
        "offsets": offsets,
        "count": len(offsets),
        "divisor": float(len(offsets) if op.kind is ReduceKind.MEAN else 1),
    }
    return per_element(layout, node, _REDUCE, uniforms, iterations=len(offsets) + 1)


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
    uniforms: Uniforms = {name: float(value) for name, value in zip(names, values, strict=True)}
    uniforms |= {"starts": starts, "offsets": offsets, "count": count, "centre": centre}
    tensors = node.output, node.inputs
    return [Launch(_NORMALIZE, len(starts), *tensors, uniforms, iterations=3 * count + 3)]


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
    count, inner = axis_geometry(layout.shape(node.output), op.axis)
    uniforms: Uniforms = {"count": count, "inner": inner, "logarithm": op.log}
    rows = layout.count(node.output) // count
    return [Launch(_SOFTMAX, rows, node.output, node.inputs, uniforms, iterations=3 * count + 3)]


_INTERPOLATE = """
int line = i / inner, position = line % out_count;
int start = line / out_count * count * inner + i % inner;
float value = 0.0f;
for (int at = position * taps; at < (position + 1) * taps; at++)
    value += FLOAT(shares + at) * X(start + INT(indices + at) * inner);
PUT(i, value);
"""


def _interpolate(op: Interpolate, node: Node, layout: Layout) -> list[Launch]:
    count, inner = axis_geometry(layout.shape(node.inputs[0]), op.axis)
    out_count, taps = op.indices.shape
    uniforms: Uniforms = {"count": count, "inner": inner, "out_count": out_count, "taps": taps}
    uniforms |= {"indices": op.indices % count, "shares": op.weights.astype(np.float32)}
    return per_element(layout, node, _INTERPOLATE, uniforms, iterations=taps + 1)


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
    channels, inner = axis_geometry(layout.shape(node.output), 1)
    uniforms: Uniforms = {"channels": channels, "inner": inner}
    uniforms |= {"before": (op.size - 1) // 2, "after": op.size // 2}
    uniforms |= {"bias": float(op.bias), "scale": op.alpha / op.size, "beta": float(op.beta)}
    return per_element(layout, node, _RESPONSE_NORM, uniforms, iterations=op.size + 1)


_MATMUL_ROWS, _MATMUL_COLUMNS = 8, 4


def _matmul_body() -> str:
    """A tile in registers. Its columns lie `tiles` apart, so that neighbouring items coalesce."""
    rows, columns = range(_MATMUL_ROWS), range(_MATMUL_COLUMNS)
    sums = {f"sum{r}_{c}": f"a{r} * b{c}" for r in rows for c in columns}
    loads = [f"float a{r} = X(a + min(top + {r}, rows - 1) * depth + at);" for r in rows]
    loads += (
        f"float b{c} = Y(b + at * columns + min(tile + {c} * tiles, columns - 1));" for c in columns
    )
    return f"""
int tile = i % tiles, top = i / tiles % strips * {_MATMUL_ROWS}, stack = i / tiles / strips;
int a = INT(x_starts + stack), b = INT(y_starts + stack);
float {", ".join(f"{name} = 0.0f" for name in sums)};
for (int at = 0; at < depth; at++) {{
    {" ".join(loads)}
    {" ".join(f"{name} += {product};" for name, product in sums.items())}
}}
for (int at = 0; at < min({_MATMUL_ROWS}, rows - top) * {_MATMUL_COLUMNS}; at++) {{
    int row = top + at / {_MATMUL_COLUMNS}, column = tile + at % {_MATMUL_COLUMNS} * tiles;
    {picked("value", "at", list(sums))}
    if (column < columns) PUT((stack * rows + row) * columns + column, value);
}}
"""


def _matmul(op: MatMul, node: Node, layout: Layout) -> list[Launch]:
    *stack, rows, columns = layout.shape(node.output)
    depth = layout.shape(node.inputs[0])[-1]
    strips, tiles = -(-rows // _MATMUL_ROWS), -(-columns // _MATMUL_COLUMNS)
    uniforms: Uniforms = {"rows": rows, "columns": columns, "depth": depth}
    uniforms |= {"strips": strips, "tiles": tiles}
    for table, name in zip(("x_starts", "y_starts"), node.inputs, strict=True):
        uniforms[table] = matrix_starts(layout.shape(name), layout.shape(node.output))
    items, passes = math.prod(stack) * strips * tiles, depth + _MATMUL_ROWS * _MATMUL_COLUMNS + 2
    return [Launch(_matmul_body(), items, node.output, node.inputs, uniforms, iterations=passes)]


KERNELS: dict[type[Operator], Kernel] = {
    **dict.fromkeys((MaxPool, AveragePool), _pool),
    **dict.fromkeys((LpNormalize, MeanVarianceNorm), _normalize),
    Interpolate: _interpolate,
    LocalResponseNorm: _response_norm,
    MatMul: _matmul,
    Reduce: _reduce,
    Softmax: _softmax,
}
