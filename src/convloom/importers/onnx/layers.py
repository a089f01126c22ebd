"""ONNX's convolutions, matrix products, pools and normalisations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.elementwise import (
    Add,
    ChannelScale,
    Mul,
    Unary,
    UnaryKind,
    batch_norm,
)
from convloom.graph.ops.layout import Transpose
from convloom.graph.ops.norm import LpNormalize, MeanVarianceNorm
from convloom.graph.ops.pool import (
    AveragePool,
    LocalResponseNorm,
    MaxPool,
    Reduce,
    ReduceKind,
)
from convloom.graph.ops.ranking import MaxPoolIndices, TopK
from convloom.graph.window import Window
from convloom.importers.deconvolution import deconvolution
from convloom.importers.onnx.call import Call, Importer, Value


def _pair(values: list[int] | tuple[int, ...], filler: int = 1) -> tuple[int, int]:
    """A list by spatial axis as (rows, columns). A signal is a map of one row."""
    rows, columns = (filler, *values) if len(values) == 1 else values
    return rows, columns


def _map_size(call: Call) -> tuple[int, int]:
    shape = call.shape()
    if len(shape) not in (3, 4):
        raise ModelError(f"only one or two spatial axes are supported, and its input is {shape}")
    return _pair(shape[2:])


def _as_map(call: Call) -> Value:
    return call.reshape(call.input(), (*call.shape()[:2], *_map_size(call)))


def _from_map(call: Call, y: Value) -> Value:
    batch, channels, _, width = call.shape(y)
    return y if len(call.shape()) == 4 else call.reshape(y, (batch, channels, width))


def _on_map(call: Call, op: Operator) -> Value:
    return _from_map(call, call.emit(op, _as_map(call)))


def _declared_window(call: Call, kernel: list[int] | tuple[int, ...]) -> tuple[Window, str]:
    """The window with its explicit padding, and its `auto_pad`."""
    _map_size(call)
    pads, mode = call.get("pads", [0, 0]), call.get("auto_pad", "NOTSET") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ModelError(f"auto_pad={mode} is not supported")
    before, after = _pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0)
    stride, dilation = _pair(call.get("strides", [1])), _pair(call.get("dilations", [1]))
    return Window(_pair(kernel), stride, dilation, (*before, *after)), mode


def _split(totals: list[int], mode: str) -> tuple[int, int, int, int]:
    """Each axis's padding in halves. SAME_UPPER puts the odd cell after."""
    top, left = (total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals)
    return top, left, totals[0] - top, totals[1] - left


def _window(call: Call, kernel: list[int] | tuple[int, ...]) -> Window:
    window, mode = _declared_window(call, kernel)
    if not mode.startswith("SAME"):
        return window
    axes = zip(_map_size(call), window.stride, window.extent, strict=True)
    totals = [max((size - 1) // step * step + extent - size, 0) for size, step, extent in axes]
    return replace(window, pads=_split(totals, mode))


def _rounded_up(call: Call, window: Window) -> Window:
    """The window with the padding that `ceil_mode` implies. None starts in the end's padding."""
    pads = list(window.pads)
    for axis, size in enumerate(_map_size(call) if call.get("ceil_mode", 0) else ()):
        spare = size + pads[axis] + pads[axis + 2] - window.extent[axis]
        last_start = math.ceil(spare / window.stride[axis]) * window.stride[axis]
        if last_start < size + pads[axis]:
            pads[axis + 2] += last_start - spare
    return replace(window, pads=(pads[0], pads[1], pads[2], pads[3]))


def _filters(call: Call) -> Array:
    _map_size(call)
    weight = call.weights(1)
    call.only("kernel_shape", list(weight.shape[2:]))
    return weight.reshape(*weight.shape[:2], *_pair(weight.shape[2:]))


def _bias(call: Call, channels: int) -> Array:
    if call.has(2):
        return call.weights(2)
    call.reserve([channels])
    return np.zeros(channels, np.float32)


def _conv(call: Call) -> Value:
    weight = _filters(call)
    window = _window(call, weight.shape[2:])
    return _on_map(call, Conv(weight, _bias(call, len(weight)), window, call.get("group", 1)))


def _conv_transpose(call: Call) -> Value:
    weight, groups = _filters(call), call.get("group", 1)
    window, mode = _declared_window(call, weight.shape[2:])
    extra, sizes = _pair(call.get("output_padding", [0]), 0), _map_size(call)
    full = [(sizes[at] - 1) * window.stride[at] + window.extent[at] + extra[at] for at in (0, 1)]
    crops, asked = window.pads, call.get("output_shape", list[int]())
    if asked or mode.startswith("SAME"):
        scaled = sizes[0] * window.stride[0], sizes[1] * window.stride[1]
        wanted = _pair(asked[2 - len(call.shape()) :]) if asked else scaled
        top, left, _, _ = _split([max(full[at] - wanted[at], 0) for at in (0, 1)], mode)
        crops = top, left, full[0] - wanted[0] - top, full[1] - wanted[1] - left
    crops = crops[0], crops[1], crops[2] - extra[0], crops[3] - extra[1]
    y, bias = _as_map(call), _bias(call, weight.shape[1] * groups)
    for op in deconvolution(sizes, weight, bias, window, groups, crops):
        y = call.emit(op, y)
    return _from_map(call, y)


def _pool_volume(call: Call, pool: Callable[[Call], Value]) -> Value:
    """A pool of three axes, as one of the last two and then one of the first."""
    batch, channels, depth, height, width = call.shape()
    lists = {name: call.get(name, [1] * 3) for name in ("strides", "dilations")}
    lists["kernel_shape"], pads = call.need("kernel_shape"), call.get("pads", [0] * 6)
    maps = call.reshape(call.input(), (batch, channels * depth, height, width))
    inner = {name: values[1:] for name, values in lists.items()}
    y = pool(call.with_inputs([maps], pads=[*pads[1:3], *pads[4:]], **inner))
    size = call.shape(y)[2:]
    stacks = call.reshape(y, (batch, channels, depth, math.prod(size)))
    outer = {name: [values[0], 1] for name, values in lists.items()}
    y = pool(call.with_inputs([stacks], pads=[pads[0], 0, pads[3], 0], **outer))
    return call.reshape(y, (*call.shape(y)[:3], *size))


def _max_pool(call: Call) -> list[Value]:
    if len(call.shape()) == 5 and not call.wants(1):
        return [_pool_volume(call, lambda part: _max_pool(part)[0])]
    window = _rounded_up(call, _window(call, call.need("kernel_shape")))
    indices = MaxPoolIndices(window, bool(call.get("storage_order", 0)))
    return [_on_map(call, op) for op in (MaxPool(window), indices)[: 1 + call.wants(1)]]


def _average_pool(call: Call) -> Value:
    if len(call.shape()) == 5:
        if call.get("ceil_mode", 0) and call.get("count_include_pad", 0):
            raise ModelError("runtimes disagree on ceil_mode with count_include_pad in a volume")
        return _pool_volume(call, _average_pool)
    window = _window(call, call.need("kernel_shape"))
    counted = window.pads if call.get("count_include_pad", 0) else (0, 0, 0, 0)
    return _on_map(call, AveragePool(_rounded_up(call, window), counted))


def _reduced(call: Call, kind: ReduceKind, axes: tuple[int, ...]) -> Value:
    """The first input reduced, by a pool where there is one that does it."""
    shape = call.shape()
    if len(shape) == 4 and set(axes) <= {2, 3} and kind in (ReduceKind.MEAN, ReduceKind.MAX):
        window = Window((shape[2] if 2 in axes else 1, shape[3] if 3 in axes else 1))
        pool = AveragePool(window) if kind is ReduceKind.MEAN else MaxPool(window)
        return call.emit(pool, call.input())
    return call.emit(Reduce(kind, axes), call.input())


def _global_pool(kind: ReduceKind, call: Call) -> Value:
    return _reduced(call, kind, tuple(range(2, len(call.shape()))))


def _reduce(kind: ReduceKind, call: Call) -> Value:
    shape, listed, keep = call.shape(), call.integers(1, "axes"), call.get("keepdims", 1)
    if call.get("noop_with_empty_axes", 0) and not listed:
        return call.input()
    axes = tuple(sorted({call.axis(axis) for axis in listed or range(len(shape))}))
    y = _reduced(call, kind, axes)
    return y if keep else call.reshape(y, [size for at, size in enumerate(shape) if at not in axes])


def _arg_extreme(call: Call, *, largest: bool) -> Value:
    shape, axis = call.shape(), call.axis(call.get("axis", 0))
    last = bool(call.get("select_last_index", 0))
    y = call.emit(TopK(axis, largest=largest, last=last), call.input())
    return y if call.get("keepdims", 1) else call.reshape(y, shape[:axis] + shape[axis + 1 :])


def _gemm(call: Call) -> Value:
    x, transposed = call.input(), call.get("transB", 0)
    alpha, beta = call.get("alpha", 1.0), call.get("beta", 1.0)
    x = call.emit(Transpose((1, 0)), x) if call.get("transA", 0) else x
    weight = np.ascontiguousarray(call.weights(1) if transposed else call.weights(1).T)
    weight *= alpha
    bias = _bias(call, len(weight)) * beta
    if math.prod(bias.shape[:-1]) == 1:
        return call.emit(Linear(weight, np.broadcast_to(bias.reshape(-1), len(weight)).copy()), x)
    return call.emit(Add(), call.emit(Linear(weight, np.zeros(len(weight), np.float32)), x), bias)


def _matmul(call: Call) -> Value:
    left, right = call.input(0), call.input(1)
    if isinstance(right, str) or len(call.shape(left)) != 2 or right.ndim != 2:
        return call.emit(MatMul(), left, right)
    weight = np.ascontiguousarray(call.weights(1).T)
    return call.emit(Linear(weight, np.zeros(len(weight), np.float32)), left)


def _batch_norm(call: Call) -> list[Value]:
    call.only("spatial", 1)
    gamma, beta, mean, variance = (call.weights(index) for index in range(1, 5))
    x, epsilon, kept = call.input(), call.get("epsilon", 1e-5), call.get("momentum", 0.9)
    # Before opset 14, it is the outputs for the statistics that ask for training.
    if not call.get("training_mode", call.opset < 14 and any(call.node.outputs[1:])):
        return [call.emit(batch_norm(gamma, beta, mean, variance, epsilon), x)]
    if not (call.wants(1) or call.wants(2)):
        raise ModelError(
            "it is in training mode, and would leave its trained statistics unused: export the "
            "network after model.eval(), or with InstanceNorm if each image is to use its own"
        )
    axes = (0, *range(2, len(call.shape())))
    y = call.emit(ChannelScale(gamma, beta), call.emit(MeanVarianceNorm(axes, epsilon), x))
    centred = call.emit(MeanVarianceNorm(axes, divide=False), x)

    def running(before: Array, values: Value) -> Value:
        seen = call.reshape(call.emit(Reduce(ReduceKind.MEAN, axes), values), before.shape)
        return call.emit(Add(), call.emit(Mul(), seen, np.array(1 - kept)), before * kept)

    return [y, running(mean, x), running(variance, call.emit(Mul(), centred, centred))]


def _standardised(call: Call, first_axis: int) -> Value:
    axes = tuple(range(first_axis, len(call.shape())))
    return call.emit(MeanVarianceNorm(axes, call.get("epsilon", 1e-5)), call.input())


def _group_norm(call: Call) -> Value:
    shape, groups = call.shape(), call.need("num_groups")
    grouped = call.reshape(call.input(), (shape[0], groups, math.prod(shape[1:]) // groups))
    y = call.reshape(_standardised(call.with_inputs([grouped]), 2), shape)
    call.reserve([2, shape[1]])
    # Before opset 21 they are given by group.
    gamma, beta = (call.weights(at).repeat(shape[1] // call.weights(at).size) for at in (1, 2))
    return call.emit(ChannelScale(gamma, beta), y)


def _mean_variance_norm(call: Call) -> Value:
    axes = tuple(sorted({call.axis(axis) for axis in call.get("axes", [0, 2, 3])}))
    return call.emit(MeanVarianceNorm(axes, outer_epsilon=1e-9), call.input())


def _lp_norm(call: Call) -> Value:
    norm = LpNormalize((call.axis(call.get("axis", -1)),), float(call.get("p", 2)))
    return call.emit(norm, call.input())


def _reduce_l1(call: Call) -> Value:
    sizes = call.emit(Unary(UnaryKind.ABS), call.input())
    return _reduce(ReduceKind.SUM, call.with_inputs([sizes, *call.inputs[1:]]))


def _reduce_squares(call: Call) -> Value:
    squares = call.emit(Mul(), call.input(), call.input())
    return _reduce(ReduceKind.SUM, call.with_inputs([squares, *call.inputs[1:]]))


def _reduce_l2(call: Call) -> Value:
    return call.emit(Unary(UnaryKind.SQRT), _reduce_squares(call))


def _instance_norm(call: Call) -> Value:
    return call.emit(ChannelScale(call.weights(1), call.weights(2)), _standardised(call, 2))


def _layer_norm(call: Call) -> Value:
    y = call.emit(Mul(), _standardised(call, call.axis(call.get("axis", -1))), call.input(1))
    return call.emit(Add(), y, call.input(2)) if call.has(2) else y


def _lrn(call: Call) -> Value:
    alpha, beta, bias = call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    return _on_map(call, LocalResponseNorm(call.need("size"), alpha, beta, bias))


IMPORTERS: dict[str, Importer] = {
    "ArgMax": partial(_arg_extreme, largest=True),
    "ArgMin": partial(_arg_extreme, largest=False),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, ReduceKind.MEAN),
    "GlobalMaxPool": partial(_global_pool, ReduceKind.MAX),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    "MeanVarianceNormalization": _mean_variance_norm,
    "ReduceL1": _reduce_l1,
    "ReduceL2": _reduce_l2,
    "ReduceMax": partial(_reduce, ReduceKind.MAX),
    "ReduceMean": partial(_reduce, ReduceKind.MEAN),
    "ReduceMin": partial(_reduce, ReduceKind.MIN),
    "ReduceProd": partial(_reduce, ReduceKind.PRODUCT),
    "ReduceSum": partial(_reduce, ReduceKind.SUM),
    "ReduceSumSquare": _reduce_squares,
}
