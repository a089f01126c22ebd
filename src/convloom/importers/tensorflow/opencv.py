"""The operators and attributes that only OpenCV's text graphs have."""

from __future__ import annotations

import math

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array
from convloom.graph.ops.detection import DetectionOutput, prior_boxes, prior_sizes
from convloom.importers.channels_last import arithmetic, shapes
from convloom.importers.channels_last.call import Call, Importer
from convloom.importers.channels_last.flow import NHWC, Value
from convloom.limits import LIST_LENGTH

Y_FIRST = "loc_pred_transposed"
"""Marks a convolution whose boxes are (y, x, height, width)."""
_LEAST_SQUARED_NORM = 1e-12


def x_first(call: Call, values: Array) -> Array:
    """Filters or biases, with each pair of outputs swapped if the node is marked."""
    if not call.get(Y_FIRST, False):
        return values
    if len(values) % 4:
        raise ModelError(f"{Y_FIRST} needs four outputs a box, and it has {len(values)}")
    return values.take(np.arange(len(values)) ^ 1, axis=0)


def softmax(call: Call) -> Value:
    """Along the last axis, unless it names one, which counts the axes of a map as NCHW."""
    axis, is_map = call.get("axis", -1), call.flow.order(call.input()) == NHWC
    if is_map and "axis" in call.node.attributes:
        axis = NHWC.index(call.axis(axis))
    return arithmetic.softmax(call, call.input(), axis)


def _numbers(call: Call, name: str) -> list[float]:
    """An attribute that is a number, a list or a tensor."""
    values = np.array(call.node.attributes.get(name, ()), np.float64).reshape(-1)
    if len(values) > LIST_LENGTH or not np.isfinite(values).all():
        raise ModelError(f"its attribute {name} must be a few finite numbers")
    return [float(value) for value in values]


def _prior_box(call: Call) -> Value:
    widths, heights, step = _numbers(call, "width"), _numbers(call, "height"), call.get("step", 0.0)
    if len(widths) != len(heights):
        raise ModelError(f"it has {len(widths)} widths and {len(heights)} heights")
    sizes = list(zip(widths, heights, strict=True)) or prior_sizes(
        _numbers(call, "min_size"),
        _numbers(call, "max_size"),
        _numbers(call, "aspect_ratio"),
        flip=call.get("flip", True),
    )
    cells, image = (call.map_shape(call.input(index))[2:] for index in (0, 1))
    offset = call.get("offset", 0.5)
    call.flow.allowance.spend(8 * math.prod(cells) * len(sizes))
    return prior_boxes(
        cells,
        image,
        sizes,
        _numbers(call, "variance") or (0.1,),
        steps=(step, step) if step else None,
        offsets=((offset, offset),),
        clip=call.get("clip", False),
    ).value


def _detection_output(call: Call) -> Value:
    coding = call.get("code_type", "CORNER").upper()
    if coding not in ("CORNER", "CENTER_SIZE"):
        raise ModelError(f"code_type={coding} is not supported")
    call.only("normalized_bbox", True)
    op = DetectionOutput(
        classes=call.need("num_classes", int),
        keep_top_k=call.need("keep_top_k", int),
        nms_threshold=call.need("nms_threshold", float),
        confidence_threshold=call.get("confidence_threshold", 0.0),
        top_k=call.get("top_k", -1),
        background=call.need("background_label_id", int),
        share_location=call.need("share_location", bool),
        centre_size=coding == "CENTER_SIZE",
        variance_in_offsets=call.get("variance_encoded_in_target", False),
        y_first=call.get(Y_FIRST, False),
        clip_to=(1.0, 1.0) if call.get("clip", False) else None,
        group_by_class=call.get("group_by_classes", False),
    )
    return call.flow.emit(op, call.input(0), call.input(1), call.input(2))


LAYERS: dict[str, Importer] = {
    "DetectionOutput": _detection_output,
    "Dropout": shapes.identity,
    "Flatten": lambda call: shapes.reshaped(call, (call.shape()[0], -1)),
    "L2Normalize": lambda call: arithmetic.l2_normalized(
        call, call.integers(1), _LEAST_SQUARED_NORM
    ),
    "PReLU": arithmetic.parametric_relu,
    "PriorBox": _prior_box,
}
