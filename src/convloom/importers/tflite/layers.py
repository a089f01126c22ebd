"""TFLite's operators. Most are TensorFlow's under another name."""

from __future__ import annotations

from functools import partial

import numpy as np

from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Add, Maximum, Minimum, Mul, Pow, Sub, UnaryKind
from convloom.graph.ops.pool import AveragePool, MaxPool, Reduce, ReduceKind
from convloom.graph.ops.suppression import BoxSuppression
from convloom.graph.window import Window
from convloom.importers.channels_last import arithmetic, shapes, windows
from convloom.importers.channels_last.call import Call, Importer
from convloom.importers.channels_last.flow import Value

# LiteRT divides by a norm of at least 1e-6.
_LEAST_SQUARED_NORM = 1e-12

ACTIVATIONS = {
    "RELU": arithmetic.RELU,
    "RELU6": arithmetic.clip(0, 6),
    "RELU_0_TO_1": arithmetic.clip(0, 1),
    "RELU_N1_TO_1": arithmetic.clip(-1, 1),
}
"""Those that an operator may have fused, as well as stand alone."""


def _window(call: Call, kernel: tuple[int, ...]) -> Window:
    stride = call.need("stride_h", int), call.need("stride_w", int)
    dilation = call.get("dilation_h_factor", 1), call.get("dilation_w_factor", 1)
    return Window((kernel[0], kernel[1]), stride, dilation)


def _bias(call: Call, index: int) -> Array | None:
    return call.weights(index, 1) if call.has(index) else None


def _conv(axes: tuple[int, ...], call: Call) -> Value:
    weight = call.weights(1, 4).transpose(axes)
    window, padding = _window(call, weight.shape[2:]), call.need("padding", str)
    return windows.convolved(call, call.input(), weight, _bias(call, 2), window, padding)


def _transpose_conv(call: Call) -> Value:
    weight = call.weights(1, 4).transpose(0, 3, 1, 2)
    window, padding = _window(call, weight.shape[2:]), call.need("padding", str)
    return windows.deconvolved(call, weight, _bias(call, 3), window, padding)


def _pool(kind: type[AveragePool | MaxPool], call: Call) -> Value:
    window = _window(call, (call.need("filter_height", int), call.need("filter_width", int)))
    return windows.pooled(call, kind, window)


def _fully_connected(call: Call) -> Value:
    call.only("weights_format", 0)
    weight, keep = call.weights(1, 2), call.get("keep_num_dims", False)
    x = call.input() if keep else shapes.reshaped(call, (-1, weight.shape[1]))
    return arithmetic.connected(call, x, weight, _bias(call, 2))


def _softmax(call: Call) -> Value:
    x, beta = call.input(), call.need("beta", float)
    if beta != 1:
        x = arithmetic.combined(call, Mul(), x, np.array(beta, np.float32))
    return arithmetic.softmax(call, x)


def _gelu(call: Call) -> Value:
    kind = ActivationKind.GELU_TANH if call.get("approximate", False) else ActivationKind.GELU
    return call.each(Activation(kind), call.input())


def _reshape(call: Call) -> Value:
    if call.has(1) and len(call.shape(call.input(1))) == 1:
        return shapes.reshaped(call, call.integers(1))
    return shapes.reshaped(call, call.need("new_shape", list[int]))


def _cast(call: Call) -> Value:
    return arithmetic.cast(call, np.dtype(call.need("T", str)))


def _detection(call: Call) -> list[Value]:
    y, x, height, width = (call.need(f"{name}_scale", float) for name in "yxhw")
    op = BoxSuppression(
        call.need("num_classes", int),
        call.need("max_detections", int),
        call.need("nms_score_threshold", float),
        call.need("nms_iou_threshold", float),
        (y, x, height, width),
        call.get("detections_per_class", 100) if call.get("use_regular_nms", False) else 0,
        call.need("max_classes_per_detection", int),
    )
    flow = call.flow
    rows = flow.emit(op, call.input(0), call.input(1), call.constant(2))
    labels, scores, used = (
        flow.reshaped(flow.cropped(rows, 2, at, at + 1), call.shape(rows)[:2]) for at in (4, 5, 6)
    )
    count = flow.reshaped(flow.emit(Reduce(ReduceKind.SUM, (1,)), used), (1,))
    return [flow.cropped(rows, 2, 0, 4), labels, scores, count]


POINTWISE: dict[str, Importer] = {
    **{name: arithmetic.each(op) for name, op in ACTIVATIONS.items()},
    "ABS": arithmetic.unary(UnaryKind.ABS),
    "ADD": arithmetic.binary(Add()),
    "CEIL": arithmetic.unary(UnaryKind.CEIL),
    "DEQUANTIZE": shapes.identity,
    "DIV": arithmetic.divide,
    "ELU": arithmetic.activation(ActivationKind.ELU, 1.0),
    "EXP": arithmetic.unary(UnaryKind.EXP),
    "FLOOR": arithmetic.unary(UnaryKind.FLOOR),
    "GELU": _gelu,
    "HARD_SWISH": arithmetic.activation(ActivationKind.HARD_SWISH),
    "LEAKY_RELU": arithmetic.leaky,
    "LOG": arithmetic.unary(UnaryKind.LOG),
    "LOGISTIC": arithmetic.activation(ActivationKind.SIGMOID),
    "MAXIMUM": arithmetic.binary(Maximum()),
    "MINIMUM": arithmetic.binary(Minimum()),
    "MUL": arithmetic.binary(Mul()),
    "NEG": arithmetic.unary(UnaryKind.NEGATIVE),
    "POW": arithmetic.binary(Pow()),
    "QUANTIZE": shapes.identity,
    "RSQRT": arithmetic.reciprocal_root,
    "SQRT": arithmetic.unary(UnaryKind.SQRT),
    "SQUARE": arithmetic.square,
    "SQUARED_DIFFERENCE": arithmetic.squared_difference,
    "SUB": arithmetic.binary(Sub()),
    "TANH": arithmetic.activation(ActivationKind.TANH),
}
CHANNELWISE: dict[str, Importer] = {
    "BATCH_TO_SPACE_ND": windows.batch_to_space,
    "CONV_2D": partial(_conv, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(_conv, (3, 0, 1, 2)),
    "SHAPE": shapes.shape,
}
MOVES: dict[str, Importer] = {
    "BROADCAST_TO": shapes.broadcast,
    "DEPTH_TO_SPACE": shapes.depth_to_space,
    "EXPAND_DIMS": shapes.expand_dims,
    "GATHER": lambda call: shapes.gathered(call, call.get("axis", 0)),
    "MAX_POOL_2D": partial(_pool, MaxPool),
    "MIRROR_PAD": lambda call: shapes.mirror_pad(call, symmetric=call.get("mode", 0) == 1),
    "PAD": shapes.pad,
    "RESHAPE": _reshape,
    "RESIZE_NEAREST_NEIGHBOR": windows.resize_nearest,
    "REVERSE_V2": shapes.reverse,
    "SLICE": shapes.slice_sizes,
    "SPACE_TO_BATCH_ND": windows.space_to_batch,
    "SPACE_TO_DEPTH": shapes.space_to_depth,
    "SPLIT": shapes.split,
    "SPLIT_V": shapes.split_sizes,
    "SQUEEZE": shapes.squeeze,
    "STRIDED_SLICE": shapes.strided_slice,
    "TILE": shapes.tile,
    "TRANSPOSE": shapes.transpose,
    "UNPACK": shapes.unpack,
    "BATCH_TO_SPACE_ND": windows.batch_to_space,
    "CONCATENATION": lambda call: shapes.joined(call, range(len(call.inputs)), call.get("axis", 0)),
    "PACK": shapes.pack,
    "PADV2": shapes.pad,
}
"""The operators whose results are among their inputs' values."""
LAYERS: dict[str, Importer] = {
    **POINTWISE,
    **CHANNELWISE,
    **MOVES,
    "ADD_N": arithmetic.add_all,
    "ARG_MAX": arithmetic.arg_extreme(largest=True),
    "ARG_MIN": arithmetic.arg_extreme(largest=False),
    "AVERAGE_POOL_2D": partial(_pool, AveragePool),
    "BATCH_MATMUL": arithmetic.batch_product,
    "CAST": _cast,
    "FILL": shapes.fill,
    "FLOOR_DIV": arithmetic.floor_divide,
    "FLOOR_MOD": arithmetic.on_constants(np.mod),
    "FULLY_CONNECTED": _fully_connected,
    "L2_NORMALIZATION": lambda call: arithmetic.l2_normalized(call, [-1], _LEAST_SQUARED_NORM),
    "LOCAL_RESPONSE_NORMALIZATION": lambda call: arithmetic.local_response_norm(
        call, call.need("radius", int)
    ),
    "LOG_SOFTMAX": lambda call: arithmetic.softmax(call, call.input(), log=True),
    "MEAN": arithmetic.reduction(ReduceKind.MEAN),
    "PRELU": arithmetic.parametric_relu,
    "RANGE": shapes.count_up,
    "RANK": shapes.rank,
    "REDUCE_MAX": arithmetic.reduction(ReduceKind.MAX),
    "REDUCE_MIN": arithmetic.reduction(ReduceKind.MIN),
    "REDUCE_PROD": arithmetic.reduction(ReduceKind.PRODUCT),
    "RESIZE_BILINEAR": windows.resize_bilinear,
    "SOFTMAX": _softmax,
    "SUM": arithmetic.reduction(ReduceKind.SUM),
    "TFLite_Detection_PostProcess": _detection,
    "TRANSPOSE_CONV": _transpose_conv,
    "ZEROS_LIKE": shapes.zeros_like,
}
