"""Lowers the operators that choose among values at run time, whose kernels cannot be recorded."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convloom.graph.boxes import decode_offsets
from convloom.graph.ops.detection import DetectionOutput
from convloom.graph.ops.ranking import MaxPoolIndices, Unpool
from convloom.graph.ops.selection import Lookup, NonMaxSuppression, NonZero, Scatter
from convloom.graph.ops.suppression import BoxSuppression
from convloom.graph.ops.warp import EnclosingCrop, SampleCrop
from convloom.graph.window import Window
from convloom.native.codes import CODES
from convloom.native.steps import Step
from convloom.native.windows import patches


def _scattered(base: Any, positions: Any, updates: Any, *, adds: bool = False) -> Any:
    """Along the last axis. The positions broadcast to the updates."""
    recorder = base.recorder
    result = recorder.store(base.term, base.shape, "FLOAT64", range(base.ndim))
    operands = [recorder.in_rows(x.view().broadcast(updates.shape)) for x in (updates, positions)]
    recorder.add(Step("SCATTER", [result], operands, index=adds))
    return base.of(result)


def _survivors(boxes: Any, scores: Any, limit: int, **given: float) -> Any:
    """For each row of scores, the first boxes to survive NMS and then -1."""
    settings = {"AT_LEAST": 0, "TOP_K": math.inf, "ETA": 1, "BORDER": 0} | given
    settings["LEAST"] = float(np.float32(settings["LEAST"]))
    ordered = tuple(float(settings[name]) for name in sorted(settings, key=CODES.__getitem__))
    operands = boxes.view().broadcast((*scores.shape, 4)), scores[:, None].view()
    shape = len(scores), 1, limit
    return scores.of(scores.recorder.call("SUPPRESS", shape, operands, settings=ordered))[:, 0]


def _padded(x: Any, length: int, value: float = 0) -> Any:
    return np.pad(x, ((0, length - len(x)), *[(0, 0)] * (x.ndim - 1)), constant_values=value)


def _best_of_all(scores: Any, rows: Any, count: int, *, by_class: bool = False) -> tuple[Any, ...]:
    """Among each class's survivors: whether there is one, and its class, its row and its score."""
    found: Any = np.where(rows >= 0, scores.lookup(rows, 1), -np.inf).ravel()
    best = found.best(min(count, len(found)), 0)
    if by_class:
        order: Any = np.where(rows.ravel().lookup(best, 0) >= 0, -best, -np.inf)
        best = best.lookup(order.best(len(best), 0), 0)
    row = rows.ravel().lookup(best, 0)
    return row >= 0, np.floor(best / rows.shape[1]), row, found.lookup(best, 0)


def _detection_output(op: DetectionOutput, offsets: Any, scores: Any, priors: Any) -> Any:
    labels = np.array([label for label in range(op.classes) if label != op.background])
    if not len(labels):
        return scores.like(np.zeros((1, 1, op.keep_top_k, 7)))
    boxes: Any = op.decode(offsets, priors).take(labels, 1).transpose(1, 0, 2)
    scores = scores.reshape(-1, op.classes).take(labels, 1).transpose(1, 0)
    rows = _survivors(
        boxes,
        scores,
        min(op.keep_top_k, scores.shape[1]),
        OVERLAP=op.nms_threshold,
        LEAST=op.confidence_threshold,
        TOP_K=op.top_k if op.top_k > 0 else math.inf,
        ETA=op.eta,
        BORDER=not op.normalized,
    )
    used, label, row, score = _best_of_all(scores, rows, op.keep_top_k, by_class=op.group_by_class)
    places = label * scores.shape[1] + np.maximum(row, 0)
    box = boxes.reshape(-1, 4).lookup(places[:, None], 0)
    label = label.apply("ENTRY", label, table=labels)
    table = np.where(used[:, None], np.column_stack([np.zeros(len(row)), label, score, box]), 0)
    return _padded(table, op.keep_top_k).reshape(1, 1, -1, 7)


def _box_suppression(op: BoxSuppression, offsets: Any, scores: Any, anchors: Any) -> Any:
    scores = scores[0, :, -op.classes :]
    offsets = offsets[0, :, :4] / np.array(op.scales, np.float32)
    boxes: Any = decode_offsets(offsets, *np.split(anchors, 2, axis=1))
    settings = {"OVERLAP": op.iou_threshold, "LEAST": op.score_threshold, "AT_LEAST": 1}
    most = min(op.per_class or op.max_detections, op.max_detections, len(scores))
    if op.per_class:
        scores = scores.transpose(1, 0)
        rows = _survivors(boxes, scores, most, **settings)
        used, label, row, score = _best_of_all(scores, rows, op.max_detections)
    else:
        row = _survivors(boxes, scores.max(1)[None], most, **settings)[0]
        own, each = scores.lookup(row[:, None], 0), min(op.classes_per_box, op.classes)
        label, row = own.best(each, 1), row.repeat(each, 0)
        used, score, label = row >= 0, own.lookup(label, 1).ravel(), label.ravel()
    table = np.column_stack([boxes.lookup(row[:, None], 0), label, score, np.ones(len(row))])
    return _padded(np.where(used[:, None], table, 0), op.max_detections * op.classes_per_box)[None]


def _non_max_suppression(op: NonMaxSuppression, boxes: Any, scores: Any) -> Any:
    first, second = boxes[:, :2], boxes[:, 2:]
    ordered = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    settings = {"OVERLAP": op.iou_threshold, "LEAST": op.score_threshold}
    return _survivors(ordered, scores[None], op.count, **settings)[0]


def _non_zero(op: NonZero, x: Any) -> Any:
    present = x.ravel() != 0
    places = present.best(x.size, 0)
    return np.where(present.lookup(places, 0), places, -1)


def _scatter(op: Scatter, base: Any, rows: Any, updates: Any) -> Any:
    result = _scattered(base.moveaxis(0, -1), rows, updates.moveaxis(0, -1), adds=op.adds)
    return result.moveaxis(-1, 0)


def _winners(window: Window, maps: Any) -> tuple[Any, Any]:
    under = patches(window, maps, -math.inf)
    rows, columns = under.shape[-2:]
    best = under.reshape(*maps.shape[:2], -1, rows, columns).best(1, 2)[:, :, 0]
    down = np.floor(best / window.kernel[1])
    row = np.arange(rows)[:, None] * window.stride[0] + down * window.dilation[0]
    column = (
        np.arange(columns) * window.stride[1]
        + (best - down * window.kernel[1]) * window.dilation[1]
    )
    return row - window.pads[0], column - window.pads[1]


def _max_pool_indices(op: MaxPoolIndices, maps: Any) -> Any:
    (batch, channels, height, width), (row, column) = maps.shape, _winners(op.window, maps)
    within = column * height + row if op.by_columns else row * width + column
    starts = np.arange(batch * channels).reshape(batch, channels, 1, 1) * height * width
    inside = (row == row.clip(0, height - 1)) * (column == column.clip(0, width - 1))
    return np.where(inside, starts + within, -np.inf)


def _unpool(op: Unpool, values: Any, pooled: Any) -> Any:
    (row, column), cells, lead = _winners(op.window, pooled), math.prod(op.size), values.shape[:2]
    places = (row * pooled.shape[3] + column).clip(0, cells).reshape(*lead, -1)
    zeros = values.like(0.0).broadcast_to((*lead, cells + 1))
    return _scattered(zeros, places, values.reshape(*lead, -1))[..., :cells].reshape(
        *lead, *op.size
    )


def _enclosing_crop(op: EnclosingCrop, points: Any) -> Any:
    points = points[0, :, :2]
    line = points[op.ends[1]] - points[op.ends[0]]
    angle = np.arctan2(line[1:], line[:1]) - op.angle_radians
    cos, sin = np.cos(angle), np.sin(angle)
    rotation: Any = np.concatenate([cos, -sin, sin, cos]).reshape(2, 2)
    upright = points[list(op.points)] @ rotation
    low, high = upright.min(0), upright.max(0)
    extent = (high - low) * op.margin[::-1]
    shift = rotation @ (low + high - extent) / 2
    top = np.column_stack([rotation * extent / op.size[::-1], np.zeros(2), shift])
    return np.concatenate([top, np.eye(4)[2:]])[None]


def _sample_crop(op: SampleCrop, source: Any, matrix: Any) -> Any:
    height, width = source.shape[2:]
    down, across = np.indices(op.size).reshape(2, 1, 1, -1) + 0.5
    x, y = (
        matrix[0, at, 0] * across + matrix[0, at, 1] * down + matrix[0, at, 3] - 0.5
        for at in (0, 1)
    )
    inside = (x == x.clip(0, width - 1)) * (y == y.clip(0, height - 1))

    def neighbours(positions: Any, length: int) -> list[tuple[Any, Any]]:
        positions = np.where(inside, positions, 0)
        before = np.floor(positions)
        share = positions - before
        return [(before, 1 - share), (np.minimum(before + 1, length - 1), share)]

    flat = source.reshape(*source.shape[:2], -1)
    total: Any = sum(
        flat.lookup(row * width + column, 2) * (row_share * column_share * inside)
        for row, row_share in neighbours(y, height)
        for column, column_share in neighbours(x, width)
    )
    return total.reshape(*source.shape[:2], *op.size)


LOWERINGS: dict[type, Callable[..., Any]] = {
    Lookup: lambda op, values, positions: values.lookup(positions, op.axis),
    Scatter: _scatter,
    NonZero: _non_zero,
    NonMaxSuppression: _non_max_suppression,
    DetectionOutput: _detection_output,
    BoxSuppression: _box_suppression,
    MaxPoolIndices: _max_pool_indices,
    Unpool: _unpool,
    EnclosingCrop: _enclosing_crop,
    SampleCrop: _sample_crop,
}
