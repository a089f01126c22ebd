"""Torch7's modules that compute: convolutions, pools, normalisations and activations."""

from __future__ import annotations

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator
from convloom.graph.ops.activation import ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import (
    Add,
    ChannelScale,
    Div,
    Maximum,
    Minimum,
    Mul,
    Softmax,
    Sub,
    Unary,
    UnaryKind,
    batch_norm,
)
from convloom.graph.ops.layout import map_shape
from convloom.graph.ops.norm import LpNormalize, MeanVarianceNorm
from convloom.graph.ops.pool import LocalResponseNorm
from convloom.graph.ops.ranking import Unpool
from convloom.graph.window import Window
from convloom.importers.torch7.call import Call, Importer
from convloom.importers.torch7.reader import Table, Tensor


def _window(call: Call) -> Window:
    old = call.integer("padding", 0, least=0)
    pads = call.integer("padH", old, least=0), call.integer("padW", old, least=0)
    kernel = call.integer("kH"), call.integer("kW")
    stride = call.integer("dH", 1), call.integer("dW", 1)
    dilation = call.integer("dilationH", 1), call.integer("dilationW", 1)
    return Window(kernel, stride, dilation, (*pads, *pads))


def _bias(call: Call, count: int) -> Array:
    return call.array("bias", count) if call.has("bias") else np.zeros(count, np.float32)


def _planes(call: Call) -> tuple[int, int, int]:
    """The input channels, output channels and groups."""
    inputs, outputs = map_shape(call.net.type(call.input()))[1], call.integer("nOutputPlane")
    groups = call.integer("groups", 1)
    if inputs % groups or outputs % groups:
        raise ModelError(f"{groups} groups do not divide {inputs} inputs and {outputs} outputs")
    return inputs, outputs, groups


def _convolution(call: Call) -> str:
    (inputs, outputs, groups), window = _planes(call), _window(call)
    weight = call.array("weight", outputs, inputs // groups, *window.kernel)
    return call.net.emit(Conv(weight, _bias(call, outputs), window, groups), call.input())


def _full_convolution(call: Call) -> str:
    (inputs, outputs, groups), window = _planes(call), _window(call)
    weight = call.array("weight", inputs, outputs // groups, *window.kernel)
    extra = call.integer("adjH", 0, least=0), call.integer("adjW", 0, least=0)
    return call.net.deconvolve(call.input(), weight, _bias(call, outputs), window, groups, extra)


def _linear(call: Call) -> str:
    outputs, rows = len(call.array("weight")), call.net.reshape(call.input(), (call.shape()[0], -1))
    weight = call.array("weight", outputs, call.net.shape(rows)[1])
    return call.net.emit(Linear(weight, _bias(call, outputs)), rows)


def _pool_window(call: Call) -> tuple[Window, bool]:
    window = _window(call)
    if window.dilation != (1, 1):
        raise ModelError("a dilated pool is not supported")
    return window, call.flag("ceil_mode", False)


def _max_pool(call: Call) -> str:
    x, (window, round_up) = call.input(), _pool_window(call)
    call.pools[call.module] = x, call.net.pool_window(x, window, round_up)[0]
    if isinstance(indices := call.module.fields.get("indices"), Tensor):
        call.pools[indices] = call.pools[call.module]
    return call.net.pool(x, window, average=False, round_up=round_up)


def _average_pool(call: Call) -> str:
    window, round_up = _pool_window(call)
    by_cudnn = "EXCLUDE_PADDING" not in str(call.module.fields.get("mode"))
    counts = call.flag("count_include_pad", by_cudnn)
    y = call.net.pool(call.input(), window, average=True, round_up=round_up, count_pads=counts)
    return (
        y if call.flag("divide", True) else call.net.power(y, window.kernel[0] * window.kernel[1])
    )


def _unpool(call: Call) -> str:
    for key in ("pooling", "indices"):
        link = call.module.fields.get(key)
        if isinstance(link, Table | Tensor) and link in call.pools:
            pooled, window = call.pools[link]
            _, _, height, width = call.net.shape(pooled)
            return call.net.emit(Unpool(window, (height, width)), call.input(), pooled)
    raise ModelError("its max pool does not come before it")


def _channels(call: Call) -> int:
    if len(call.shape()) < 2:
        raise ModelError("its input has no channels")
    return call.shape()[1]


def _affine(call: Call, channels: int) -> tuple[Array, Array]:
    gamma = call.array("weight", channels) if call.has("weight") else np.ones(channels, np.float32)
    return gamma, _bias(call, channels)


def _batch_norm(call: Call) -> str:
    """Always with the running statistics, even if the file was saved in training mode."""
    channels, epsilon = _channels(call), call.number("eps", 1e-5)
    mean = call.array("running_mean", channels)
    if call.has("running_var") or not call.has("running_std"):
        variance = call.array("running_var", channels)
    else:
        # Older files keep 1 / sqrt(variance + epsilon) under this name.
        with np.errstate(divide="ignore"):
            variance, epsilon = call.array("running_std", channels).astype(np.float64) ** -2, 0
    norm = batch_norm(*_affine(call, channels), mean, variance, epsilon)
    return call.net.emit(norm, call.input())


def _instance_norm(call: Call) -> str:
    x = call.net.emit(MeanVarianceNorm((2, 3), call.number("eps", 1e-5)), call.input())
    return (
        call.net.emit(ChannelScale(*_affine(call, _channels(call))), x) if call.has("weight") else x
    )


def _lrn(call: Call) -> str:
    alpha, beta, k = call.number("alpha"), call.number("beta"), call.number("k")
    return call.net.emit(LocalResponseNorm(call.integer("size"), alpha, beta, k), call.input())


def _normalize(call: Call) -> str:
    axes = tuple(range(len(call.shape()) > 1, len(call.shape())))
    norm = LpNormalize(axes, call.number("p"), call.number("eps", 1e-10))
    return call.net.emit(norm, call.input())


def _softmax(log: bool) -> Importer:
    return lambda call: call.net.emit(Softmax(1 - len(call.shape()) % 2, log), call.input())


def _activation(kind: ActivationKind, key: str = "") -> Importer:
    return lambda call: call.net.activate(call.input(), kind, call.number(key) if key else 0.0)


def _unary(kind: UnaryKind) -> Importer:
    return lambda call: call.net.emit(Unary(kind), call.input())


def _prelu(call: Call) -> str:
    shared = call.integer("nOutputPlane", 0, least=0) == 0
    slopes = call.array("weight", 1 if shared else _channels(call))
    slope = float(slopes[0]) if shared else slopes
    return call.net.activate(call.input(), ActivationKind.LEAKY, slope)


def _threshold(call: Call) -> str:
    # The default threshold is 1e-6, with a value of zero.
    threshold, value = call.number("threshold"), call.number("val")
    if abs(threshold - value) > 1e-6:
        raise ModelError("it is supported only where val equals threshold")
    if value == 0:
        return call.net.activate(call.input(), ActivationKind.RELU)
    return call.net.clip(call.input(), value, np.inf)


def _hard_tanh(call: Call) -> str:
    return call.net.clip(call.input(), call.number("min_val", -1), call.number("max_val", 1))


def _softplus(call: Call) -> str:
    net, beta = call.net, call.number("beta", 1)
    if beta == 0:
        raise ModelError("its beta must not be zero")
    return net.power(net.activate(net.power(call.input(), beta), ActivationKind.SOFTPLUS), 1 / beta)


def _dropout(call: Call) -> str:
    if call.flag("stochastic_inference", False):
        raise ModelError("stochastic_inference is not supported")
    return call.net.power(call.input(), 1 if call.flag("v2", False) else 1 - call.number("p"))


def _learned(op: Operator, key: str) -> Importer:
    """Arithmetic with a tensor of the module's, which is a frame's size or broadcasts."""

    def add(call: Call) -> str:
        values, frame = call.array(key), call.shape()[1:]
        if values.size == np.prod(frame):
            values = values.reshape(frame)
        return call.net.emit(op, call.input(), call.net.constant(values))

    return add


def _between(op: Operator) -> Importer:
    return lambda call: call.net.combine(op, call.inputs())


# By class: the word in the layer's name, which is OpenCV's where it has one, and the importer.
IMPORTERS: dict[str, tuple[str, Importer]] = {
    "Abs": ("Abs", _unary(UnaryKind.ABS)),
    "Add": ("Add", _learned(Add(), "bias")),
    "AddConstant": ("Power", lambda c: c.net.power(c.input(), shift=c.number("constant_scalar"))),
    "BatchNormalization": ("BatchNorm", _batch_norm),
    "CAdd": ("CAdd", _learned(Add(), "bias")),
    "CAddTable": ("torchCAddTable", _between(Add())),
    "CDivTable": ("CDivTable", _between(Div())),
    "Clamp": ("Clamp", _hard_tanh),
    "CMaxTable": ("CMaxTable", _between(Maximum())),
    "CMinTable": ("CMinTable", _between(Minimum())),
    "CMul": ("CMul", _learned(Mul(), "weight")),
    "CMulTable": ("CMulTable", _between(Mul())),
    "CSubTable": ("CSubTable", _between(Sub())),
    "Dropout": ("Power", _dropout),
    "ELU": ("ELU", _activation(ActivationKind.ELU, "alpha")),
    "Exp": ("Exp", _unary(UnaryKind.EXP)),
    "HardTanh": ("HardTanh", _hard_tanh),
    "InstanceNormalization": ("BatchNorm", _instance_norm),
    "LeakyReLU": ("LeakyReLU", _activation(ActivationKind.LEAKY, "negval")),
    "Linear": ("InnerProduct", _linear),
    "Log": ("Log", _unary(UnaryKind.LOG)),
    "LogSoftMax": ("Softmax", _softmax(log=True)),
    "Mul": ("Mul", _learned(Mul(), "weight")),
    "MulConstant": ("Power", lambda c: c.net.power(c.input(), c.number("constant_scalar"))),
    "Normalize": ("Normalize", _normalize),
    "Power": ("Power", lambda call: call.net.power(call.input(), power=call.number("pow"))),
    "PReLU": ("ChannelsPReLU", _prelu),
    "ReLU": ("ReLU", _activation(ActivationKind.RELU)),
    "ReLU6": ("ReLU6", lambda call: call.net.clip(call.input(), 0, 6)),
    "Sigmoid": ("Sigmoid", _activation(ActivationKind.SIGMOID)),
    "SoftMax": ("Softmax", _softmax(log=False)),
    "SoftPlus": ("SoftPlus", _softplus),
    "SpatialAveragePooling": ("Pooling", _average_pool),
    "SpatialBatchNormalization": ("BatchNorm", _batch_norm),
    "SpatialConvolution": ("Convolution", _convolution),
    "SpatialConvolutionMM": ("Convolution", _convolution),
    "SpatialCrossMapLRN": ("LRN", _lrn),
    "SpatialDilatedConvolution": ("Convolution", _convolution),
    "SpatialDropout": ("Power", _dropout),
    "SpatialFullConvolution": ("Deconvolution", _full_convolution),
    "SpatialLogSoftMax": ("Softmax", _softmax(log=True)),
    "SpatialMaxPooling": ("Pooling", _max_pool),
    "SpatialMaxUnpooling": ("torchMaxUnpooling", _unpool),
    "SpatialSoftMax": ("Softmax", _softmax(log=False)),
    "Sqrt": ("Power", _unary(UnaryKind.SQRT)),
    "Square": ("Power", lambda call: call.net.emit(Mul(), call.input(), call.input())),
    "Tanh": ("TanH", _activation(ActivationKind.TANH)),
    "Threshold": ("Threshold", _threshold),
}
