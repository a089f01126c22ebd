"""ONNX's activations and other operators that work value by value."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Operator
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import (
    Add,
    Div,
    Maximum,
    Minimum,
    Mul,
    Pow,
    Softmax,
    Sub,
    Unary,
    UnaryKind,
)
from convloom.importers.onnx.call import Call, Importer, Value

FLOAT_TYPES = ("float", "float16", "bfloat16", "double")
"""The element types that are imported as float32."""


def _plain(op: Operator, call: Call) -> Value:
    return call.emit(op, call.input())


def _chain(op: Operator, call: Call) -> Value:
    operands = [call.input(index) for index in range(len(call.inputs))]
    return reduce(lambda left, right: call.emit(op, left, right), operands)


def _mean(call: Call) -> Value:
    return call.emit(Div(), _chain(Add(), call), np.array(len(call.inputs)))


def _leaky_relu(call: Call) -> Value:
    return _plain(Activation(ActivationKind.LEAKY, slope=call.get("alpha", 0.01)), call)


def _elu(call: Call) -> Value:
    return _plain(Activation(ActivationKind.ELU, slope=call.get("alpha", 1.0)), call)


def _selu(call: Call) -> Value:
    elu = Activation(ActivationKind.ELU, slope=call.get("alpha", 1.6732632423543772))
    return call.emit(Mul(), _plain(elu, call), np.array(call.get("gamma", 1.0507009873554805)))


def _celu(call: Call) -> Value:
    alpha, elu = np.array(call.get("alpha", 1.0)), Activation(ActivationKind.ELU, slope=1.0)
    if alpha <= 0:
        raise ModelError(f"it needs a positive alpha, not {alpha}")
    return call.emit(Mul(), call.emit(elu, call.emit(Div(), call.input(), alpha)), alpha)


def _softsign(call: Call) -> Value:
    divisor = call.emit(Add(), _plain(Unary(UnaryKind.ABS), call), np.array(1))
    return call.emit(Div(), call.input(), divisor)


def _hard_sigmoid(call: Call) -> Value:
    slope, offset = call.get("alpha", 0.2), call.get("beta", 0.5)
    return _plain(Activation(ActivationKind.HARD_SIGMOID, slope=slope, offset=offset), call)


def _gelu(call: Call) -> Value:
    exact = call.get("approximate", "none") == "none"
    return _plain(Activation(ActivationKind.GELU if exact else ActivationKind.GELU_TANH), call)


def _swish(call: Call) -> Value:
    call.only("alpha", 1.0)
    return _plain(Activation(ActivationKind.SILU), call)


def _prelu(call: Call) -> Value:
    slope, shape = call.weights(1), call.shape()
    if slope.size == 1:
        return _plain(Activation(ActivationKind.LEAKY, slope=float(slope.item())), call)
    spread = (1,) * (len(shape) - slope.ndim) + slope.shape
    if spread[1:2] == (slope.size,):
        return _plain(Activation(ActivationKind.LEAKY, slope=slope.reshape(-1)), call)
    below = call.emit(Mul(), _plain(Activation(ActivationKind.CLIP, high=0.0), call), slope)
    return call.emit(Add(), _plain(Activation(ActivationKind.RELU), call), below)


def _clip(call: Call) -> Value:
    low = float(call.constant(1).item()) if call.has(1) else call.get("min", -math.inf)
    high = float(call.constant(2).item()) if call.has(2) else call.get("max", math.inf)
    if low == 0 and high >= np.finfo(np.float32).max:
        return _plain(Activation(ActivationKind.RELU), call)
    return _plain(Activation(ActivationKind.CLIP, low=min(low, high), high=high), call)


def _softmax(call: Call, log: bool = False) -> Value:
    if call.opset >= 13:
        return _plain(Softmax(call.axis(call.get("axis", -1)), log), call)
    # Older opsets work on everything from the axis on, as one row.
    shape, axis = call.shape(), call.axis(call.get("axis", 1))
    rows = call.reshape(call.input(), (*shape[:axis], math.prod(shape[axis:])))
    return call.reshape(call.emit(Softmax(axis, log), rows), shape)


def _dropout(call: Call) -> list[Value]:
    if call.has(2) and call.constant(2).any():
        raise ModelError("it is in training mode: export the network after model.eval()")
    if not call.wants(1):
        return [call.input()]
    call.reserve(call.shape())
    return [call.input(), np.ones(call.shape(), bool)]


def _cast(call: Call) -> Value:
    target = call.file.type_name(call.need("to"))
    if target not in FLOAT_TYPES:
        raise ModelError(f"only a cast to a float type is supported, not to {target}")
    return call.input()


def _cast_like(call: Call) -> Value:
    x, like = call.input(0), call.input(1)
    if not isinstance(like, str) and like.dtype.kind != "f":
        raise ModelError(f"only a cast to a float type is supported, not to {like.dtype}")
    return x if isinstance(x, str) else x.astype(np.float32)


IMPORTERS: dict[str, Importer] = {
    "Abs": partial(_plain, Unary(UnaryKind.ABS)),
    "Add": partial(_chain, Add()),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Ceil": partial(_plain, Unary(UnaryKind.CEIL)),
    "Celu": _celu,
    "Clip": _clip,
    "Div": partial(_chain, Div()),
    "Dropout": _dropout,
    "Elu": _elu,
    "Erf": partial(_plain, Unary(UnaryKind.ERF)),
    "Exp": partial(_plain, Unary(UnaryKind.EXP)),
    "Floor": partial(_plain, Unary(UnaryKind.FLOOR)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": partial(_plain, Activation(ActivationKind.HARD_SWISH)),
    "Identity": Call.input,
    "LeakyRelu": _leaky_relu,
    "Log": partial(_plain, Unary(UnaryKind.LOG)),
    "LogSoftmax": partial(_softmax, log=True),
    "Max": partial(_chain, Maximum()),
    "Mean": _mean,
    "Min": partial(_chain, Minimum()),
    "Mish": partial(_plain, Activation(ActivationKind.MISH)),
    "Mul": partial(_chain, Mul()),
    "Neg": partial(_plain, Unary(UnaryKind.NEGATIVE)),
    "PRelu": _prelu,
    "Pow": partial(_chain, Pow()),
    "Reciprocal": partial(_plain, Unary(UnaryKind.RECIPROCAL)),
    "Relu": partial(_plain, Activation(ActivationKind.RELU)),
    "Selu": _selu,
    "Sigmoid": partial(_plain, Activation(ActivationKind.SIGMOID)),
    "Softmax": _softmax,
    "Softplus": partial(_plain, Activation(ActivationKind.SOFTPLUS)),
    "Softsign": _softsign,
    "Sqrt": partial(_plain, Unary(UnaryKind.SQRT)),
    "Sub": partial(_chain, Sub()),
    "Sum": partial(_chain, Add()),
    "Swish": _swish,
    "Tanh": partial(_plain, Activation(ActivationKind.TANH)),
}
