"""Activations and other unary functions: their source, and the uniforms that select one."""

from __future__ import annotations

from convloom.backends.filters import PIECEWISE_LINEAR, parameters
from convloom.backends.shaders.launch import Uniforms
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import UnaryKind

# Comparisons stand where `max` could, since they let a NaN through as NumPy does.
_PIECEWISE_LINEAR = """
TYPE clip_to(TYPE v, float low, float high) {
    TYPE least = SPLAT(TYPE, low), most = SPLAT(TYPE, high);
    return v < least ? least : (v > most ? most : v);
}
TYPE piecewise_linear(TYPE v, float slope, float low, float high) {
    return clip_to(v < 0.0f ? v * slope : v, low, high);
}
"""
# GLSL has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
_HELPERS = """
TYPE error_function(TYPE v) {
    TYPE t = 1.0f / (1.0f + 0.3275911f * fabs(v));
    TYPE rest = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f
        + t * (-1.453152027f + t * 1.061405429f)))) * exp(-v * v);
    return v < 0.0f ? rest - 1.0f : 1.0f - rest;
}
TYPE logistic(TYPE v) {
    TYPE small = exp(-fabs(v));
    return (v < 0.0f ? small : SPLAT(TYPE, 1.0f)) / (1.0f + small);
}
TYPE softplus(TYPE v) {
    return piecewise_linear(v, 1.0f, 0.0f, 3.4e38f) + log(1.0f + exp(-fabs(v)));
}
TYPE safe_tanh(TYPE v) {
    return tanh(clip_to(v, -10.0f, 10.0f));
}
"""
_NONLINEAR: dict[ActivationKind | UnaryKind, str] = {
    ActivationKind.SIGMOID: "logistic(v)",
    ActivationKind.SILU: "v * logistic(v)",
    ActivationKind.HARD_SWISH: "v * clip_to(v / 6.0f + 0.5f, 0.0f, 1.0f)",
    ActivationKind.HARD_SIGMOID: "clip_to(v * slope + low, 0.0f, 1.0f)",
    ActivationKind.MISH: "v * safe_tanh(softplus(v))",
    ActivationKind.TANH: "safe_tanh(v)",
    ActivationKind.SOFTPLUS: "softplus(v)",
    ActivationKind.ELU: "v < 0.0f ? slope * (exp(v) - 1.0f) : v",
    ActivationKind.GELU: "0.5f * v * (1.0f + error_function(v * 0.70710678f))",
    ActivationKind.GELU_TANH: "v * logistic(1.59576912f * (v + 0.044715f * v * v * v))",
    UnaryKind.ABS: "fabs(v)",
    UnaryKind.CEIL: "ceil(v)",
    UnaryKind.COS: "cos(v)",
    UnaryKind.ERF: "error_function(v)",
    UnaryKind.EXP: "exp(v)",
    UnaryKind.FLOOR: "floor(v)",
    UnaryKind.LOG: "log(v)",
    UnaryKind.NEGATIVE: "-v",
    UnaryKind.RECIPROCAL: "1.0f / v",
    UnaryKind.SIN: "sin(v)",
    UnaryKind.SQRT: "sqrt(v)",
}
_CODES = dict.fromkeys(PIECEWISE_LINEAR, 0) | {
    kind: code for code, kind in enumerate(_NONLINEAR, 1)
}


def source(value_type: str = "float", *, nonlinear: bool = True) -> str:
    """Source for `apply(v, kind, slope, low, high)`: ReLU, leaky and clip, and the `nonlinear`."""
    lines = [_PIECEWISE_LINEAR, _HELPERS] if nonlinear else [_PIECEWISE_LINEAR]
    lines.append("TYPE apply(TYPE v, int kind, float slope, float low, float high) {")
    if nonlinear:
        lines += [
            f"if (kind == {_CODES[kind]}) return {text};" for kind, text in _NONLINEAR.items()
        ]
    lines.append("return piecewise_linear(v, slope, low, high);\n}\n")
    return "\n".join(lines).replace("TYPE", value_type)


def _slope(prefix: str, channel: str) -> str:
    """The expression for a channel's slope. Memory is read only if the slopes differ."""
    return f"({prefix}_by_channel != 0 ? FLOAT({prefix}_slopes + {channel}) : {prefix}_slope)"


def call(prefix: str, value: str, channel: str) -> str:
    """The expression that applies the function whose `uniforms` have this prefix."""
    return f"apply({value}, {prefix}_kind, {_slope(prefix, channel)}, {prefix}_low, {prefix}_high)"


def uniforms(prefix: str, function: Activation | UnaryKind | None, channels: int) -> Uniforms:
    """The uniforms that select a function. None selects the identity."""
    activation = function if isinstance(function, Activation) else None
    kind = function.kind if isinstance(function, Activation) else function
    slopes, low, high = parameters(activation, channels)
    values: Uniforms = {"kind": 0 if kind is None else _CODES[kind], "low": low, "high": high}
    values |= {"slopes": slopes, "slope": float(slopes[0])}
    values["by_channel"] = bool((slopes != slopes[0]).any())
    return {f"{prefix}_{name}": value for name, value in values.items()}
