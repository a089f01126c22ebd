"""TensorFlow's operators."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import (
    Add,
    ChannelScale,
    Div,
    Maximum,
    Minimum,
    Mul,
    Pow,
    Sub,
    UnaryKind,
    batch_norm,
)
from convloom.graph.ops.norm import MeanVarianceNorm
from convloom.graph.ops.pool import AveragePool, MaxPool, ReduceKind
from convloom.graph.ops.rounding import FakeQuantize
from convloom.graph.window import Window
from convloom.importers.channels_last import arithmetic, shapes, windows
from convloom.importers.channels_last.call import Call, Importer
from convloom.importers.channels_last.flow import NCHW, Tensor, Value, inverse
from convloom.importers.tensorflow import opencv
from convloom.importers.tensorflow.messages import numpy_type

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _spatial(call: Call, name: str, listed: list[int]) -> tuple[int, int]:
    """The rows and columns of a list that has a number for each axis."""
    held = [listed[axis] for axis in inverse(call.layout)] if len(listed) == 4 else []
    if held[:2] != [1, 1]:
        raise ModelError(f"{name}={listed[:8]} is not supported: only rows and columns may vary")
    return int(held[2]), int(held[3])


def _window(call: Call, kernel: tuple[int, ...]) -> Window:
    stride = _spatial(call, "strides", call.need("strides", list[int]))
    dilation = _spatial(call, "dilations", call.get("dilations", [1] * 4))
    window = Window((kernel[0], kernel[1]), stride, dilation)
    if call.need("padding", str) != "EXPLICIT":
        return window
    edges = [int(size) + 1 for size in call.need("explicit_paddings", list[int])]
    (top, left), (bottom, right) = (_spatial(call, "its padding", edges[at::2]) for at in (0, 1))
    return replace(window, pads=(top - 1, left - 1, bottom - 1, right - 1))


def _conv(call: Call) -> Value:
    weight = opencv.x_first(call, call.weights(1, 4).transpose(3, 2, 0, 1))
    window, padding = _window(call, weight.shape[2:]), call.need("padding", str)
    return windows.convolved(call, call.input(), weight, None, window, padding)


def _depthwise(call: Call) -> Value:
    filters = call.weights(1, 4)
    if filters.shape[2] != call.map_shape(call.input())[1]:
        raise ModelError(f"filters of {filters.shape} do not fit a map of {call.shape()}")
    weight = filters.transpose(2, 3, 0, 1).reshape(-1, 1, *filters.shape[:2])
    window, padding = _window(call, filters.shape[:2]), call.need("padding", str)
    return windows.convolved(call, call.input(), weight, None, window, padding)


def _deconv(call: Call) -> Value:
    weight = call.weights(1, 4).transpose(2, 3, 0, 1)
    window, padding = _window(call, weight.shape[2:]), call.need("padding", str)
    return windows.deconvolved(call, weight, None, window, padding)


def _pool(kind: type[AveragePool | MaxPool], call: Call) -> Value:
    window = _window(call, _spatial(call, "ksize", call.need("ksize", list[int])))
    return windows.pooled(call, kind, window)


def _bias_add(call: Call) -> Value:
    bias = call.input(1)
    if not isinstance(bias, Tensor):
        bias = opencv.x_first(call, bias)
    if call.layout == NCHW:
        bias = call.flow.reshaped(bias, (*call.shape(bias), *[1] * (len(call.shape()) - 2)))
    return arithmetic.combined(call, Add(), call.input(), bias)


def _batch_norm(call: Call) -> Value:
    x, epsilon = call.input(), call.get("epsilon", 1e-4)
    channels = call.map_shape(x)[1]

    def given(index: int, default: float) -> Array:
        if not call.has(index) or not call.constant(index).size:
            return np.full(channels, default, np.float32)
        return call.weights(index, 1)

    call.flow.allowance.spend(4 * channels)
    gamma, beta = given(1, 1), given(2, 0)
    # OpenCV's tools delete is_training. Only training does without statistics, or averages them.
    bare = not call.has(3) or not call.constant(3).size
    if not call.get("is_training", bare or call.get("exponential_avg_factor", 1.0) != 1):
        op = batch_norm(gamma, beta, call.weights(3, 1), call.weights(4, 1), epsilon)
        return call.on_map(op, x)
    # Generative networks are frozen so, and use the frame's own statistics.
    x = call.on_map(MeanVarianceNorm((0, 2, 3), epsilon), call.flow.dealt(x))
    return call.on_map(ChannelScale(gamma, beta), x)


def _selu(call: Call) -> Value:
    x = call.each(Activation(ActivationKind.ELU, _SELU_ALPHA), call.input())
    return arithmetic.combined(call, Mul(), x, np.array(_SELU_SCALE, np.float32))


def _clip(call: Call) -> Value:
    x = arithmetic.combined(call, Minimum(), call.input(), call.input(2))
    return arithmetic.combined(call, Maximum(), x, call.input(1))


def _reshape(call: Call) -> Value:
    # In OpenCV's text graphs a zero keeps the input's length.
    own = call.shape()
    sizes = [size or math.prod(own[at : at + 1]) for at, size in enumerate(call.integers(1))]
    return shapes.reshaped(call, sizes)


def _mirror_pad(call: Call) -> Value:
    if (mode := call.get("mode", "REFLECT")) not in ("REFLECT", "SYMMETRIC"):
        raise ModelError(f"mode={mode} is not supported")
    return shapes.mirror_pad(call, symmetric=mode == "SYMMETRIC")


def _switch(call: Call) -> list[Value | None]:
    return [None, call.input()] if call.number(1) else [call.input(), None]


def _merge(call: Call) -> Value:
    taken = [value for value in call.inputs if value is not None]
    if len(taken) != 1:
        raise ModelError("more than one of its branches is taken")
    return taken[0]


def _dequantize(call: Call) -> Value:
    """Weights that the graph transform tool has stored as bytes."""
    call.only("axis", -1)
    stored, low, high = call.constant(0), call.number(1), call.number(2)
    limits, mode = np.iinfo(stored.dtype), call.get("mode", "MIN_COMBINED")
    if mode not in ("MIN_COMBINED", "MIN_FIRST"):
        raise ModelError(f"mode={mode} is not supported")
    call.flow.allowance.spend(stored.size)
    step = (high - low) / (limits.max - limits.min)
    if mode == "MIN_FIRST" and step:
        low = round(low / step) * step
    return np.asarray((stored.astype(np.float64) - limits.min) * step + low, np.float32)


def _fake_quantize(call: Call) -> Value:
    """The rounding that training for quantization leaves, with zero moved onto a step."""
    low, high = call.get("min", -6.0), call.get("max", 6.0)
    if call.has(1):
        low, high = call.number(1), call.number(2)
    bits, least = call.get("num_bits", 8), int(call.get("narrow_range", False))
    if not (2 <= bits <= 16 and low < high):
        raise ModelError(f"{bits} bits from {low} to {high} are no range")
    most = (1 << bits) - 1
    scale = np.array([(high - low) / (most - least)], np.float32)
    zero = np.clip(np.floor(least - np.float32(low) / scale + 0.5), least, most)
    return call.each(FakeQuantize(scale, zero, (least, most)), call.input())


POINTWISE: dict[str, Importer] = {
    "Abs": arithmetic.unary(UnaryKind.ABS),
    "Add": arithmetic.binary(Add()),
    "AddV2": arithmetic.binary(Add()),
    "Ceil": arithmetic.unary(UnaryKind.CEIL),
    "CheckNumerics": shapes.identity,
    "ClipByValue": _clip,
    "Div": arithmetic.divide,
    "Elu": arithmetic.activation(ActivationKind.ELU, 1.0),
    "Erf": arithmetic.unary(UnaryKind.ERF),
    "Exp": arithmetic.unary(UnaryKind.EXP),
    "FakeQuantWithMinMaxArgs": _fake_quantize,
    "FakeQuantWithMinMaxVars": _fake_quantize,
    "Floor": arithmetic.unary(UnaryKind.FLOOR),
    "Identity": shapes.identity,
    "LeakyRelu": arithmetic.leaky,
    "Log": arithmetic.unary(UnaryKind.LOG),
    "Maximum": arithmetic.binary(Maximum()),
    "Minimum": arithmetic.binary(Minimum()),
    "Mul": arithmetic.binary(Mul()),
    "Neg": arithmetic.unary(UnaryKind.NEGATIVE),
    "PlaceholderWithDefault": shapes.identity,
    "Pow": arithmetic.binary(Pow()),
    "RealDiv": arithmetic.binary(Div()),
    "Reciprocal": arithmetic.unary(UnaryKind.RECIPROCAL),
    "Relu": arithmetic.each(arithmetic.RELU),
    "Relu6": arithmetic.each(arithmetic.clip(0, 6)),
    "Rsqrt": arithmetic.reciprocal_root,
    "Selu": _selu,
    "Sigmoid": arithmetic.activation(ActivationKind.SIGMOID),
    "Softplus": arithmetic.activation(ActivationKind.SOFTPLUS),
    "Sqrt": arithmetic.unary(UnaryKind.SQRT),
    "Square": arithmetic.square,
    "SquaredDifference": arithmetic.squared_difference,
    "StopGradient": shapes.identity,
    "Sub": arithmetic.binary(Sub()),
    "Tanh": arithmetic.activation(ActivationKind.TANH),
}
CHANNELWISE: dict[str, Importer] = {
    "BatchToSpaceND": windows.batch_to_space,
    "BiasAdd": _bias_add,
    "Conv2D": _conv,
    "DepthwiseConv2dNative": _depthwise,
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "Shape": shapes.shape,
}
LAYERS: dict[str, Importer] = {
    **POINTWISE,
    **CHANNELWISE,
    **opencv.LAYERS,
    "AddN": arithmetic.add_all,
    "ArgMax": arithmetic.arg_extreme(largest=True),
    "ArgMin": arithmetic.arg_extreme(largest=False),
    "AvgPool": partial(_pool, AveragePool),
    "BatchMatMul": arithmetic.batch_product,
    "BatchMatMulV2": arithmetic.batch_product,
    "BroadcastTo": shapes.broadcast,
    "Cast": lambda call: arithmetic.cast(call, numpy_type(call.need("DstT", str))),
    "Concat": lambda call: shapes.joined(call, range(1, len(call.inputs)), int(call.number(0))),
    "ConcatV2": lambda call: shapes.joined(call, range(len(call.inputs) - 1), int(call.number(-1))),
    "Conv2DBackpropInput": _deconv,
    "DepthToSpace": shapes.depth_to_space,
    "Dequantize": _dequantize,
    "Equal": arithmetic.on_constants(np.equal),
    "ExpandDims": shapes.expand_dims,
    "Fill": shapes.fill,
    "FloorDiv": arithmetic.floor_divide,
    "FloorMod": arithmetic.on_constants(np.mod),
    "GatherV2": lambda call: shapes.gathered(call, int(call.number(2))),
    "Greater": arithmetic.on_constants(np.greater),
    "GreaterEqual": arithmetic.on_constants(np.greater_equal),
    "IdentityN": lambda call: call.inputs,
    "LRN": lambda call: arithmetic.local_response_norm(call, call.get("depth_radius", 5)),
    "Less": arithmetic.on_constants(np.less),
    "LessEqual": arithmetic.on_constants(np.less_equal),
    "LogSoftmax": lambda call: arithmetic.softmax(call, call.input(), log=True),
    "LogicalAnd": arithmetic.on_constants(np.logical_and),
    "LogicalNot": arithmetic.on_constants(np.logical_not, 1),
    "MatMul": lambda call: arithmetic.product(
        call, call.get("transpose_a", False), call.get("transpose_b", False)
    ),
    "Max": arithmetic.reduction(ReduceKind.MAX),
    "MaxPool": partial(_pool, MaxPool),
    "Mean": arithmetic.reduction(ReduceKind.MEAN),
    "Merge": _merge,
    "Min": arithmetic.reduction(ReduceKind.MIN),
    "MirrorPad": _mirror_pad,
    "Pack": shapes.pack,
    "Pad": shapes.pad,
    "PadV2": shapes.pad,
    "Prod": arithmetic.reduction(ReduceKind.PRODUCT),
    "Range": shapes.count_up,
    "Rank": shapes.rank,
    "Reshape": _reshape,
    "ResizeBilinear": windows.resize_bilinear,
    "ResizeNearestNeighbor": windows.resize_nearest,
    "ReverseV2": shapes.reverse,
    "Slice": shapes.slice_sizes,
    "Softmax": opencv.softmax,
    "SpaceToBatchND": windows.space_to_batch,
    "SpaceToDepth": shapes.space_to_depth,
    "Split": shapes.split,
    "SplitV": shapes.split_sizes,
    "Squeeze": shapes.squeeze,
    "StridedSlice": shapes.strided_slice,
    "Sum": arithmetic.reduction(ReduceKind.SUM),
    "Switch": _switch,
    "Tile": shapes.tile,
    "Transpose": shapes.transpose,
    "Unpack": shapes.unpack,
    "ZerosLike": shapes.zeros_like,
}
