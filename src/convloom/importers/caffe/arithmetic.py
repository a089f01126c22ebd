"""Caffe's activations, and its arithmetic on values and between blobs."""

from __future__ import annotations

import math

import numpy as np

from convloom.errors import ModelError
from convloom.graph.ops.activation import ActivationKind
from convloom.graph.ops.elementwise import (
    Add,
    ChannelScale,
    Maximum,
    Mul,
    Softmax,
    Unary,
    UnaryKind,
)
from convloom.graph.ops.layout import Concat
from convloom.graph.ops.pool import Reduce, ReduceKind
from convloom.graph.ops.ranking import TopK
from convloom.importers.caffe.call import Call, Importer
from convloom.importers.roles import Role


def _plain(kind: ActivationKind) -> Importer:
    return lambda call: call.net.activate(call.input(), kind)


def _relu(call: Call) -> str:
    slope = call.keys.number("negative_slope", 0)
    kind = ActivationKind.LEAKY if slope else ActivationKind.RELU
    return call.net.activate(call.input(), kind, slope)


def _relu6(call: Call) -> str:
    return call.net.clip(
        call.input(), call.keys.number("min_value", 0), call.keys.number("max_value", 6)
    )


def _clip(call: Call) -> str:
    return call.net.clip(call.input(), call.keys.number("min"), call.keys.number("max"))


def _prelu(call: Call) -> str:
    if call.keys.flag("channel_shared", False):
        slope = float(call.blobs.take(Role.SCALE, 1)[0])
        return call.net.activate(call.input(), ActivationKind.LEAKY, slope)
    slopes = call.blobs.take(Role.SCALE, call.shape()[call.axis(1)])
    return call.net.activate(call.input(), ActivationKind.LEAKY, slopes)


def _elu(call: Call) -> str:
    return call.net.activate(call.input(), ActivationKind.ELU, call.keys.number("alpha", 1))


def _swish(call: Call) -> str:
    net, x, beta = call.net, call.input(), call.keys.number("beta", 1)
    if beta == 1:
        return net.activate(x, ActivationKind.SILU)
    return net.emit(Mul(), x, net.activate(net.power(x, beta), ActivationKind.SIGMOID))


def _threshold(call: Call) -> str:
    above = call.net.power(call.input(), shift=-call.keys.number("threshold", 0))
    return call.net.emit(Unary(UnaryKind.CEIL), call.net.clip(above, 0, 1))


def _affine(call: Call) -> str:
    return call.net.power(call.input(), call.keys.number("scale", 1), call.keys.number("shift", 0))


def _log_of_base(call: Call) -> float:
    base = call.keys.number("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise call.keys.fault("base", "must be -1, for e, or positive and other than 1")
    return 1 if base == -1 else math.log(base)


def _exp(call: Call) -> str:
    return call.net.emit(Unary(UnaryKind.EXP), call.net.power(_affine(call), _log_of_base(call)))


def _log(call: Call) -> str:
    natural = call.net.emit(Unary(UnaryKind.LOG), _affine(call))
    return call.net.power(natural, 1 / _log_of_base(call))


def _dropout(call: Call) -> str:
    ratio = call.keys.number("dropout_ratio", 0.5)
    return call.net.power(call.input(), 1 if call.keys.flag("scale_train", True) else 1 - ratio)


def _softmax(call: Call) -> str:
    return call.net.emit(Softmax(call.axis(1), call.keys.flag("log_softmax", False)), call.input())


def _eltwise(call: Call) -> str:
    inputs, factors = call.inputs(), call.keys.numbers("coeff")
    operation = call.keys.choice("operation", "PROD", "SUM", "MAX")
    if operation != "SUM" and "operation" in call.keys:
        if any(factor != 1 for factor in factors):
            raise call.keys.fault("coeff", "applies only to a SUM")
        return call.net.combine(Mul() if operation == "PROD" else Maximum(), inputs)
    if factors and len(factors) != len(inputs):
        raise call.keys.fault("coeff", f"must be given for each of its {len(inputs)} bottoms")
    terms = list(map(call.net.power, inputs, factors)) if factors else inputs
    return call.net.combine(Add(), terms)


def _spread(call: Call, other: str, shape: tuple[int, ...], axis: int) -> str:
    """`other`, shaped to broadcast over the axes of `shape` that it covers from `axis` on."""
    size = math.prod(call.net.shape(other))
    for end in range(axis, len(shape) + 1):
        if math.prod(shape[axis:end]) == size:
            return call.net.reshape(other, (1,) * axis + shape[axis:end] + (1,) * len(shape[end:]))
    raise ModelError(f"{call.net.type(other)} does not fit {shape} from axis {axis} on")


def _learned_shape(call: Call) -> tuple[int, ...]:
    shape, axis, count = call.shape(), call.axis(1), call.keys.integer("num_axes", 1, least=-1)
    if len(call.bottoms) > 1:
        return call.shape(1)
    if axis + count > len(shape):
        raise call.keys.fault("num_axes", f"reaches past the last axis of {shape}")
    return (shape[axis:] if count == -1 else shape[axis : axis + count]) or (1,)


def _operand(call: Call, role: Role, bottom: bool) -> str:
    """A second bottom or else the next blob, shaped to broadcast over the first bottom."""
    shape = _learned_shape(call)
    other = call.input(1) if bottom else call.net.constant(call.blobs.take(role, *shape))
    return _spread(call, other, call.shape(), call.axis(1))


def _scale(call: Call) -> str:
    net, biased, shape = call.net, call.keys.flag("bias_term", False), _learned_shape(call)
    if len(call.bottoms) == 1 and call.axis(1) == 1 and shape == call.shape()[1:2]:
        scale = call.blobs.take(Role.SCALE, *shape)
        bias = call.blobs.take(Role.BIAS, *shape) if biased else np.zeros_like(scale)
        return net.emit(ChannelScale(scale, bias), call.input())
    y = net.emit(Mul(), call.input(), _operand(call, Role.SCALE, len(call.bottoms) > 1))
    return net.emit(Add(), y, _operand(call, Role.BIAS, False)) if biased else y


def _bias(call: Call) -> str:
    return call.net.emit(Add(), call.input(), _operand(call, Role.BIAS, len(call.bottoms) > 1))


def _axpy(call: Call) -> str:
    scaled = call.net.emit(Mul(), call.input(1), _spread(call, call.input(0), call.shape(1), 0))
    return call.net.combine(Add(), (scaled, call.input(2)))


def _reduction(call: Call) -> str:
    net, x, shape, axis = call.net, call.input(), call.shape(), call.axis(0)
    operation = call.keys.choice("operation", "SUM", "ASUM", "SUMSQ", "MEAN", first=1)
    if operation == "ASUM":
        x = net.emit(Unary(UnaryKind.ABS), x)
    elif operation == "SUMSQ":
        x = net.emit(Mul(), x, x)
    kind = ReduceKind.MEAN if operation == "MEAN" else ReduceKind.SUM
    y = net.emit(Reduce(kind, tuple(range(axis, len(shape)))), x)
    return net.reshape(net.power(y, call.keys.number("coeff", 1)), shape[:axis] or (1,))


def _argmax(call: Call) -> str:
    net, count = call.net, call.keys.integer("top_k", 1)
    values, shape = call.keys.flag("out_max_val", False), call.shape()
    if "axis" in call.keys:
        return net.emit(TopK(call.axis(0), count, last=True, positions=not values), call.input())
    flat = net.reshape(call.input(), (shape[0], 1, -1))
    y = net.emit(TopK(2, count, last=True), flat)
    if values:
        y = net.emit(Concat(1), y, net.emit(TopK(2, count, last=True, positions=False), flat))
    return net.reshape(y, net.shape(y) + (1,) * (len(shape) - 3))


IMPORTERS: dict[str, Importer] = {
    "AbsVal": lambda call: call.net.emit(Unary(UnaryKind.ABS), call.input()),
    "ArgMax": _argmax,
    "Axpy": _axpy,
    "Bias": _bias,
    "BNLL": _plain(ActivationKind.SOFTPLUS),
    "ChannelsPReLU": _prelu,
    "Clip": _clip,
    "Dropout": _dropout,
    "Eltwise": _eltwise,
    "ELU": _elu,
    "Exp": _exp,
    "Log": _log,
    "Mish": _plain(ActivationKind.MISH),
    "Power": lambda call: call.net.power(_affine(call), power=call.keys.number("power", 1)),
    "PReLU": _prelu,
    "Reduction": _reduction,
    "ReLU": _relu,
    "ReLU6": _relu6,
    "Scale": _scale,
    "Sigmoid": _plain(ActivationKind.SIGMOID),
    "Softmax": _softmax,
    "Swish": _swish,
    "TanH": _plain(ActivationKind.TANH),
    "Threshold": _threshold,
}
