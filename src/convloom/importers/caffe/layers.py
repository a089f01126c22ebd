"""Caffe's convolutions, pools and normalisations."""

from __future__ import annotations

import math

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import ChannelScale, Mul, batch_norm
from convloom.graph.ops.layout import Concat, map_shape
from convloom.graph.ops.norm import LpNormalize, MeanVarianceNorm
from convloom.graph.ops.pool import LocalResponseNorm
from convloom.graph.window import Window
from convloom.importers.caffe.call import Call, Importer, Mask
from convloom.importers.roles import Role


def _map(call: Call) -> tuple[int, ...]:
    return map_shape(call.net.type(call.input()))


def _pair(call: Call, key: str, default: int | None, least: int = 1) -> tuple[int, int]:
    """(rows, columns) from `key`, given once or twice, or from its `_h` and `_w` forms."""
    keys, stem = call.keys, key.removesuffix("_size")
    both = keys.integers(key, least)
    if f"{stem}_h" in keys or f"{stem}_w" in keys:
        if both:
            raise keys.fault(key, f"cannot stand beside {stem}_h and {stem}_w")
        return keys.integer(f"{stem}_h", default, least), keys.integer(f"{stem}_w", default, least)
    if len(both) > 2:
        raise keys.fault(key, f"is given {len(both)} times: only two spatial axes are supported")
    both = both or [keys.integer(key, default, least)]
    return both[0], both[-1]


def _window(call: Call, dilation: tuple[int, int] = (1, 1)) -> Window:
    kernel, stride = _pair(call, "kernel_size", None), _pair(call, "stride", 1)
    pads = _pair(call, "pad", 0, least=0)
    return Window(kernel, stride, dilation, (*pads, *pads))


def _bias(call: Call, count: int) -> Array:
    wanted = call.keys.flag("bias_term", True)
    if wanted and call.blobs.waiting() == [] and "bias_term" not in call.keys:
        # Caffe refuses this, but converters write it and OpenCV takes it.
        call.notes.append(f"The weights have no bias for {call.keys.owner}, so it has none")
        wanted = False
    return call.blobs.take(Role.BIAS, count) if wanted else np.zeros(count, np.float32)


def _filter_keys(call: Call, depthwise: bool = False) -> tuple[int, int, int, Window]:
    """The input channels, output channels, groups and window."""
    channels, outputs = _map(call)[1], call.keys.integer("num_output")
    groups = call.keys.integer("group", channels if depthwise else 1)
    if channels % groups or outputs % groups:
        raise call.keys.fault("group", f"must divide its {channels} inputs and {outputs} outputs")
    if call.axis(1) != 1:
        raise call.keys.fault("axis", "must be 1, the channels")
    return channels, outputs, groups, _window(call, _pair(call, "dilation", 1))


def _convolution(call: Call, depthwise: bool = False) -> list[str]:
    channels, outputs, groups, window = _filter_keys(call, depthwise)
    weight = call.blobs.take(Role.WEIGHT, outputs, channels // groups, *window.kernel)
    conv = Conv(weight, _bias(call, outputs), window, groups)
    return [call.net.emit(conv, x) for x in call.inputs()]


def _deconvolution(call: Call) -> list[str]:
    channels, outputs, groups, window = _filter_keys(call)
    weight = call.blobs.take(Role.WEIGHT, channels, outputs // groups, *window.kernel)
    bias, extra = _bias(call, outputs), _pair(call, "adj", 0, least=0)
    return [call.net.deconvolve(x, weight, bias, window, groups, extra) for x in call.inputs()]


def _inner_product(call: Call) -> str:
    net, shape, axis = call.net, call.shape(), call.axis(1)
    inputs, outputs = math.prod(shape[axis:]), call.keys.integer("num_output")
    if call.keys.flag("transpose", False):
        weight = np.ascontiguousarray(call.blobs.take(Role.WEIGHT, inputs, outputs).T)
    else:
        weight = call.blobs.take(Role.WEIGHT, outputs, inputs)
    rows = net.emit(Linear(weight, _bias(call, outputs)), net.reshape(call.input(), (-1, inputs)))
    return net.reshape(rows, (*shape[:axis], outputs))


def _pooling(call: Call) -> list[str | Mask]:
    keys, x, (_, _, height, width) = call.keys, call.input(), _map(call)
    average = keys.choice("pool", "MAX", "AVE") == "AVE"
    round_up = keys.flag("ceil_mode", True) & (keys.choice("round_mode", "CEIL", "FLOOR") == "CEIL")
    for key in ("kernel_size", "stride", "pad"):
        keys.text(key, "")  # Only a convolution may give one for each axis.
    if not keys.flag("global_pooling", False):
        window = _window(call)
    elif _pair(call, "stride", 1) == (1, 1) and _pair(call, "pad", 0, least=0) == (0, 0):
        window = Window((height, width))
    else:
        raise keys.fault("global_pooling", "allows no stride and no padding")
    count_pads = keys.flag("ave_pool_padded_area", True)
    y = call.net.pool(x, window, average=average, round_up=round_up, count_pads=count_pads)
    if call.top_count == 2 and not average:
        return [y, Mask(x, call.net.pool_window(x, window, round_up)[0])]
    return [y]


def _pyramid(call: Call) -> str:
    net, (_, _, height, width) = call.net, _map(call)
    average, levels = call.keys.choice("pool", "MAX", "AVE") == "AVE", []
    for level in range(call.keys.integer("pyramid_height")):
        bins = 2**level
        rows, columns = -(-height // bins), -(-width // bins)
        pads = (rows * bins - height + 1) // 2, (columns * bins - width + 1) // 2
        window = Window((rows, columns), (rows, columns), pads=(*pads, *pads))
        levels.append(net.pool(call.input(), window, average=average, round_up=True))
    if len(levels) == 1:
        return levels[0]
    return net.emit(Concat(1), *(net.reshape(level, (1, -1)) for level in levels))


def _lrn(call: Call) -> str:
    net, keys, x = call.net, call.keys, call.input()
    size, alpha = keys.integer("local_size", 5), keys.number("alpha", 1)
    beta, k = keys.number("beta", 0.75), keys.number("k", 1)
    if size % 2 == 0:
        raise keys.fault("local_size", "must be odd")
    if keys.choice("norm_region", "ACROSS_CHANNELS", "WITHIN_CHANNEL") == "ACROSS_CHANNELS":
        return net.emit(LocalResponseNorm(size, alpha, beta, k), x)
    # Within a channel Caffe adds one, whatever k is.
    window = Window((size, size), pads=(size // 2,) * 4)
    means = net.pool(net.emit(Mul(), x, x), window, average=True, round_up=False)
    return net.emit(Mul(), x, net.power(means, alpha, 1, -beta))


def _axes_from(call: Call, first: int) -> tuple[int, ...]:
    return tuple(range(first, len(call.shape())))


def _mvn(call: Call) -> str:
    axes = _axes_from(call, 1 if call.keys.flag("across_channels", False) else 2)
    epsilon, divide = call.keys.number("eps", 1e-9), call.keys.flag("normalize_variance", True)
    return call.net.emit(MeanVarianceNorm(axes, 0.0, epsilon, divide), call.input())


def _batch_norm(call: Call) -> str:
    blobs, x, channels = call.blobs, call.input(), call.shape()[call.axis(1)]
    mean, variance = blobs.take(Role.MEAN, channels), blobs.take(Role.VARIANCE, channels)
    count = 1.0 if blobs.waiting() == [] else float(blobs.take(Role.SCALE, 1)[0])
    factor, epsilon = 1 / count if count else 0.0, call.keys.number("eps", 1e-5)
    gamma, beta = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    if call.keys.flag("scale_bias", False):
        gamma, beta = blobs.take(Role.SCALE, channels), blobs.take(Role.BIAS, channels)
    if call.keys.flag("use_global_stats", True):
        mean, variance = mean.astype(np.float64) * factor, variance.astype(np.float64) * factor
        return call.net.emit(batch_norm(gamma, beta, mean, variance, epsilon), x)
    x = call.net.emit(MeanVarianceNorm(_axes_from(call, 2), epsilon), x)
    return call.net.emit(ChannelScale(gamma, beta), x)


def _normalize(call: Call) -> str:
    keys, shape = call.keys, call.shape()
    if len(shape) < 2:
        raise ModelError("its bottom has no channels")
    axes = _axes_from(call, 1) if keys.flag("across_spatial", True) else (1,)
    norm = LpNormalize(axes, keys.number("p", 2), keys.number("eps", 1e-10))
    y, shared = call.net.emit(norm, call.input()), keys.flag("channel_shared", True)
    # Several forks have a Normalize with no scale.
    if call.blobs.waiting() == [] and "scale_filler" not in keys and "channel_shared" not in keys:
        return y
    scale = call.blobs.take(Role.SCALE, 1 if shared else shape[1])
    return call.net.emit(Mul(), y, call.net.constant(scale.reshape(-1, *[1] * (len(shape) - 2))))


IMPORTERS: dict[str, Importer] = {
    "BatchNorm": _batch_norm,
    "Convolution": _convolution,
    "ConvolutionDepthwise": lambda call: _convolution(call, depthwise=True),
    "Deconvolution": _deconvolution,
    "DepthwiseConvolution": lambda call: _convolution(call, depthwise=True),
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "MVN": _mvn,
    "Normalize": _normalize,
    "NormalizeBBox": _normalize,
    "Pooling": _pooling,
    "SPP": _pyramid,
}
