"""ONNX's Resize and Upsample, as the taps that each output position takes along each axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_resize, check_shape
from convloom.graph.core import Array
from convloom.graph.ops.elementwise import Add, Mul
from convloom.graph.ops.layout import Gather, Upsample
from convloom.graph.ops.pool import Interpolate
from convloom.importers.onnx.call import Call, Importer, Value

_CROP = "tf_crop_and_resize"
_ONNX_PRODUCER = "backend-test"
_WHOLE_LENGTH_PRODUCERS = ("pytorch", "onnx.quantize")

# A position this near to a half is a tie, as it is for ONNX Runtime.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.floor(x) + (x - np.floor(x) > 0.5 + _TIE),
    "round_prefer_ceil": lambda x: np.floor(x) + (x - np.floor(x) >= 0.5 - _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    axis: int
    source: int
    target: int
    scale: float
    region: tuple[float, float]
    """The part of the source that `tf_crop_and_resize` shows, from 0 to 1."""


def _axes(call: Call, mode: str) -> list[_Axis]:
    """The axes that change."""
    shape, policy = call.shape(), call.get("keep_aspect_ratio_policy", "stretch")
    axes = [call.axis(axis) for axis in call.get("axes", list(range(len(shape))))]
    sources, targets = [shape[axis] for axis in axes], call.integers(3)
    regions = [(0.0, 1.0)] * len(axes)
    if mode == _CROP:
        if targets is None:
            raise ModelError(f"runtimes disagree on the size of {_CROP} with scales: give sizes")
        regions = list(zip(*call.weights(1).reshape(2, len(axes)).tolist(), strict=True))
    if targets is None:
        scales = call.get("scales", list[float]()) or list(
            call.constant(2 if call.opset > 10 else 1)
        )
        targets = [
            int(np.float32(scale) * size) for scale, size in zip(scales, sources, strict=True)
        ]
    else:
        scales = [target / size for target, size in zip(targets, sources, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            targets = [math.floor(scales[0] * size + 0.5) for size in sources]
    check_resize(targets)
    check_shape([dict(zip(axes, targets, strict=True)).get(at, n) for at, n in enumerate(shape)])
    every = map(_Axis, axes, sources, targets, map(float, scales), regions)
    return [axis for axis in every if axis.scale != 1 or axis.region != (0, 1)]


def _aligned_length(call: Call, axis: _Axis) -> float:
    """The length whose corners `align_corners` aligns. A scale may give one that is not whole.

    ONNX's own generator of test cases keeps the fraction, since opset 19. PyTorch and ONNX Runtime
    drop it, so only a file's producer can tell which is meant.
    """
    length, producer = axis.scale * axis.source, call.file.producer
    whole = math.isclose(length, axis.target, rel_tol=1e-6) or call.has(3)
    if whole or call.opset < 19 or producer in _WHOLE_LENGTH_PRODUCERS:
        return axis.target
    if producer == _ONNX_PRODUCER:
        return length
    raise ModelError(
        f"its scale gives a length of {length:.4g}, and runtimes disagree on whether to align the "
        f"corners of that or of {axis.target}: give it sizes in place of scales"
    )


def _positions(call: Call, axis: _Axis, mode: str) -> Array:
    """Where in the source each output lies. In float32, since nearest must break ties alike."""
    x, scale = np.arange(axis.target, dtype=np.float32), np.float32(axis.scale)
    if mode == "align_corners":
        return x * (axis.source - 1) / max(_aligned_length(call, axis) - 1, 1)
    if mode == _CROP:
        (start, stop), last = axis.region, axis.source - 1
        if axis.target == 1:
            return x + (start + stop) / 2 * last
        return x * (stop - start) * last / (axis.target - 1) + start * last
    if mode == "asymmetric":
        return x / scale
    if mode == "tf_half_pixel_for_nn":
        return (x + 0.5) / scale
    if mode == "pytorch_half_pixel" and axis.target == 1:
        return x
    centred: Array = (x + 0.5) / scale - 0.5
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return centred
    if mode == "half_pixel_symmetric":
        return centred + (axis.source - axis.target / axis.scale) / 2
    raise ModelError(f"coordinate_transformation_mode={mode} is not supported")


def _nearest(call: Call, axes: list[_Axis], mode: str) -> Value:
    x, named = call.input(), call.get("nearest_mode", "round_prefer_floor")
    if named not in _ROUNDINGS:
        raise ModelError(f"nearest_mode={named} is not supported")
    repeats = {2: 1, 3: 1}
    for axis in axes:
        rounding = named if call.opset > 10 else "floor" if axis.scale > 1 else "ceil"
        call.reserve([axis.target], np.int64)
        positions = _ROUNDINGS[rounding](_positions(call, axis, mode))
        indices = np.clip(positions, 0, axis.source - 1).astype(np.int64)
        repeated = np.arange(min(axis.source, axis.target + 1)).repeat(axis.target // axis.source)
        if len(call.shape()) == 4 and axis.axis in repeats and np.array_equal(indices, repeated):
            repeats[axis.axis] = axis.target // axis.source
        else:
            x = call.emit(Gather(axis.axis, indices), x)
    return call.emit(Upsample((repeats[2], repeats[3])), x) if max(repeats.values()) > 1 else x


def _cubic(distance: Array, a: float) -> Array:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _resize(call: Call) -> Value:
    default = "half_pixel" if call.opset > 10 else "asymmetric"
    mode = call.get("coordinate_transformation_mode", default)
    axes, outside = _axes(call, mode), call.get("extrapolation_value", 0.0)
    y = _sampled(call, axes, mode)
    for axis in axes if mode == _CROP else ():
        positions = _positions(call, axis, mode).reshape(
            -1, *[1] * len(call.shape()[axis.axis + 1 :])
        )
        if not (inside := (positions >= 0) & (positions <= axis.source - 1)).all():
            y = call.emit(Add(), call.emit(Mul(), y, inside), ~inside * outside)
    return y


def _sampled(call: Call, axes: list[_Axis], mode: str) -> Value:
    method, a = call.get("mode", "nearest"), call.get("cubic_coeff_a", -0.75)
    antialias, inside_only = call.get("antialias", 0), call.get("exclude_outside", 0)
    if method == "nearest":
        return _nearest(call, axes, mode)
    if method not in ("linear", "bilinear", "cubic"):
        raise ModelError(f"mode={method} is not supported")
    x = call.input()
    for axis in axes:
        stretch = min(axis.scale, 1) if antialias else 1
        reach = math.ceil((2 if method == "cubic" else 1) / stretch)
        call.reserve([axis.target, 2 * reach], np.int64)
        positions = _positions(call, axis, mode)[:, None]
        indices = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)
        distance = np.abs(indices - positions) * stretch
        weights = _cubic(distance, a) if method == "cubic" else np.maximum(1 - distance, 0)
        clamped = np.clip(indices, 0, axis.source - 1)
        if inside_only:
            weights = np.where(clamped == indices, weights, 0)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        x = call.emit(Interpolate(axis.axis, clamped, weights), x)
    return x


IMPORTERS: dict[str, Importer] = {"Resize": _resize, "Upsample": _resize}
