"""Lowers each operator to steps. Most need nothing here: their reference kernels are recorded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convloom.contract.arithmetic import (
    FRACTION_BITS,
    HEADROOM_BITS,
    OPERAND_BITS,
    SCALED_TABLE_SHIFT,
    TABLE_ENTRIES,
    WEIGHT_LIMIT,
    OutputStage,
    dropped_bits,
    input_offset,
)
from convloom.graph.core import Graph, Node
from convloom.graph.ops import (
    conv,
    elementwise,
    integer,
    layout,
    norm,
    pool,
    products,
    ranking,
    resize,
    rounding,
    selection,
)
from convloom.graph.ops.activation import Activation, activate
from convloom.graph.window import Window
from convloom.native import choosing
from convloom.native.codes import UnsupportedError
from convloom.native.recorder import Recorder
from convloom.native.values import Value, constant
from convloom.native.windows import patches, window_sums

_RECORDED = {
    *(kind for kind in layout.DATA_MOVEMENTS if kind is not layout.Spread),
    *(layout.Concat, Activation, conv.Linear, conv.MatMul, pool.Reduce, pool.LocalResponseNorm),
    *(elementwise.Add, elementwise.Sub, elementwise.Mul, elementwise.Div, elementwise.Pow),
    *(elementwise.Maximum, elementwise.Minimum, elementwise.Unary, elementwise.Softmax),
    *(elementwise.ChannelScale, integer.Quantize, integer.Dequantize, rounding.FakeQuantize),
    *(norm.MeanVarianceNorm, norm.LpNormalize, resize.Interpolate, resize.Resize),
    *(selection.Compare, selection.Remainder, selection.Quotient, selection.Where),
}


def _spread(op: layout.Spread, x: Any) -> Any:
    result = np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1)))
    for axis, stride in zip((2, 3), op.stride, strict=True):
        places = np.arange((x.shape[axis] - 1) * stride + 1)
        result = result.take(np.where(places % stride, -1, places // stride), axis)
    return result


def _conv(op: conv.Conv, x: Any, *residual: Any) -> Any:
    sums = window_sums(op.weight, x, op.window, op.groups) + op.bias.reshape(-1, 1, 1)
    return activate(op.post_activation, sum(residual, activate(op.activation, sums)))


def _max_pool(op: pool.MaxPool, x: Any) -> Any:
    least = (np.finfo(np.float32) if x.dtype.kind == "f" else np.iinfo(x.dtype)).min
    return patches(op.window, x, float(least)).max((2, 3))


def _average_pool(op: pool.AveragePool, x: Any) -> Any:
    return patches(op.window, x, 0).sum((2, 3)) / op.divisors(*x.shape[2:])


def _saturated(x: Any, bits: int) -> Any:
    return x.clip(-(1 << bits - 1), (1 << bits - 1) - 1)


def _shifted(x: Any, bits: int) -> Any:
    return np.floor(x * 2.0**-bits) if bits else x


def _interpolated(stage: OutputStage, argument: Any) -> Any:
    assert stage.table is not None
    argument = _saturated(argument, 16)
    piece, knots = _shifted(argument, 8), stage.table.astype(np.float64)
    index = piece + TABLE_ENTRIES // 2
    start, rise = (index.apply("ENTRY", index, table=each) for each in (knots, np.diff(knots)))
    return start + _shifted(rise * (argument - 256 * piece), 8)


def _output_stage(stage: OutputStage, sums: Any, *residuals: Any) -> Any:
    """`OutputStage.apply` for a map, in doubles, which hold each of its products exactly."""

    def own(name: str) -> Any:
        values = getattr(stage, name).astype(np.float64).reshape(-1, 1, 1)
        return values[:1] if (values == values[0]).all() else values

    def activated(x: Any) -> Any:
        if stage.table is not None and not stage.scaled_table:
            return _interpolated(stage, x)
        x = _saturated(x, OPERAND_BITS)
        if stage.table is None:
            return np.maximum(x, 0) + _shifted(np.minimum(x, 0) * own("slope"), FRACTION_BITS)
        argument = 4 * _shifted(x, SCALED_TABLE_SHIFT + 2)
        curve = _interpolated(stage, argument) * (1 << SCALED_TABLE_SHIFT)
        x = np.where(argument == _saturated(argument, 16), curve, np.maximum(x, 0))
        return _shifted(x * own("slope"), FRACTION_BITS)

    value = np.floor((sums + own("bias")) * 2.0 ** (HEADROOM_BITS - own("shift")))
    value = _shifted(_saturated(value, OPERAND_BITS) * own("multiplier"), FRACTION_BITS)
    for residual in residuals:
        addend = residual * (256 if residual.dtype == np.int8 else 1) - 256 * own(
            "residual_zero_point"
        )
        addend = _shifted(addend * own("residual_multiplier"), FRACTION_BITS)
        if stage.residual_multiplies:
            value = _shifted(_saturated(value, OPERAND_BITS) * addend, FRACTION_BITS)
        else:
            value = activated(value + addend) if stage.residual_first else activated(value) + addend
    value = value if residuals else activated(value)
    value = (value + (256 * own("zero_point") + 128 * (stage.bits == 8))).clip(
        own("low"), own("high")
    )
    return _shifted(value, 16 - stage.bits)


def _integer_sums(weight: Any, x: Any, window: Window, groups: int, pad_value: Any) -> Any:
    bits = 8 * x.dtype.itemsize
    pads = pad_value.astype(np.float64).reshape(-1, 1, 1)
    per_group = weight.reshape(groups, -1, *weight.shape[1:]).sum((3, 4), dtype=np.float64)
    of_pads = (per_group @ (pads - input_offset(bits)).reshape(groups, -1, 1)).reshape(-1, 1, 1)
    sums = window_sums(weight, x - pads, window, groups) + of_pads
    return _shifted(sums, dropped_bits(8 * weight.itemsize, bits))


def _int_conv(op: integer.IntConv, x: Any, *residual: Any) -> Any:
    sums = _integer_sums(op.weight, x, op.window, op.groups, op.pad_value)
    return _output_stage(op.stage, sums, *residual)


def _int_average_pool(op: integer.IntAveragePool, x: Any) -> Any:
    first = op.as_conv(op.regions[0])
    sums = _integer_sums(first.weight, x, op.window, first.groups, op.pad_value)
    parts = []
    for region in op.regions:
        part = _output_stage(region.stage, sums[:, :, slice(*region.rows), slice(*region.columns)])
        parts.append((part.term, (0, 0, region.rows[0], region.columns[0]), part.shape))
    return x.of(x.recorder.join(sums.shape, "FLOAT64", parts))


def _int_interpolate(op: integer.IntInterpolate, x: Any) -> Any:
    bits, along = 8 * x.dtype.itemsize, (-1, 1)[: 4 - op.axis]
    taps = zip(op.indices.T, op.weights.T, strict=True)
    sums = sum((x.take(at, op.axis) - input_offset(bits)) * w.reshape(along) for at, w in taps)
    return _output_stage(op.stage, _shifted(sums, dropped_bits(8, bits)))


def _int_transpose(op: products.IntTranspose, x: Any) -> Any:
    return np.maximum(
        x.reshape(x.shape[1], -1).transpose(1, 0).reshape(1, -1, *op.size), -WEIGHT_LIMIT
    )


def _int_matmul(op: products.IntMatMul, x: Any, weights: Any) -> Any:
    bits, matrix = 8 * x.dtype.itemsize, np.maximum(weights, -WEIGHT_LIMIT).reshape(x.shape[1], -1)
    sums = matrix.transpose(1, 0) @ (x - input_offset(bits)).reshape(x.shape[1], -1)
    return _output_stage(
        op.stage, _shifted(sums.reshape(1, -1, *x.shape[2:]), dropped_bits(8, bits))
    )


def _channel_max(op: products.ChannelMax, x: Any) -> Any:
    return _shifted(x.max(1, keepdims=True), 8 * (x.dtype.itemsize - 1))


def _top_k(op: ranking.TopK, x: Any) -> Any:
    length = x.shape[op.axis]
    x = x.take(np.arange(length)[::-1], op.axis) if op.last else x
    best = (x if op.largest else -x).best(op.count, op.axis)
    if not op.positions:
        return x.lookup(best, op.axis)
    return length - 1 - best if op.last else best


_LOWERINGS: dict[type, Callable[..., Any]] = {
    layout.Spread: _spread,
    conv.Conv: _conv,
    pool.MaxPool: _max_pool,
    pool.AveragePool: _average_pool,
    integer.IntConv: _int_conv,
    integer.IntAveragePool: _int_average_pool,
    integer.IntInterpolate: _int_interpolate,
    products.IntTranspose: _int_transpose,
    products.IntMatMul: _int_matmul,
    products.ChannelMax: _channel_max,
    ranking.TopK: _top_k,
    **choosing.LOWERINGS,
}
OPERATORS = frozenset({*_RECORDED, *_LOWERINGS, elementwise.Constant})


def lower(graph: Graph, node: Node, recorder: Recorder, inputs: list[Value]) -> Value:
    """A node's result, as `Graph.run` gives it for a program. It is stored, or is a constant."""
    op, result = node.op, graph.types[node.output]
    if isinstance(op, elementwise.Constant):
        return constant(recorder, op.value)
    if type(op) not in OPERATORS:
        raise UnsupportedError(getattr(op, "kind", None) or type(op).__name__)
    if not math.prod(result.shape):
        return constant(recorder, np.empty(result.shape, result.dtype))
    if not op.keeps_values:
        inputs = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
    first = len(recorder.steps)
    made: Any = _LOWERINGS.get(type(op), type(op).run)(op, *inputs)
    value: Value = made.astype(result.dtype)
    assert value.shape == result.shape, node.name
    if not isinstance(value.term, float):
        value.view()
    for step in recorder.steps[first:]:
        step.scales_channels = isinstance(op, integer.Dequantize)
    return value
