"""Lowers each head to the records of runtime/heads.h, by recording its own decoding."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convloom.graph.core import Array
from convloom.heads import classify, segment
from convloom.heads.base import Head, Size
from convloom.heads.darknet import DarknetHead, Region, Yolo
from convloom.heads.detection import detector
from convloom.heads.detection.extras import Angles, Keypoints, Masks
from convloom.heads.detection.layouts import DetectionLayout
from convloom.heads.detection.rotated import RotatedCandidates, corners
from convloom.heads.end2end import EndToEnd
from convloom.heads.mediapipe import MediaPipe
from convloom.heads.probe import read_rows
from convloom.heads.raw import Raw
from convloom.heads.ssd import Ssd
from convloom.heads.text import Text
from convloom.heads.yolov5 import Yolov5
from convloom.heads.yolov8 import Yolov8
from convloom.heads.yolox import Yolox
from convloom.native.file import Writer
from convloom.native.formulas import assemble, shared_terms
from convloom.native.gates import find_gates
from convloom.native.recorder import Recorder
from convloom.native.rows import Group, trace_rows
from convloom.native.steps import views_in
from convloom.native.values import Value
from convloom.native.views import Buffer, View, best_splits

Scaled = tuple[Value, Array, Array]
"""Integers with each channel's scale and zero point."""


@dataclass(frozen=True)
class Outputs:
    """What a head is lowered from."""

    recorder: Recorder
    values: dict[str, Any]
    integers: Mapping[str, Scaled]
    """For those that are only dequantized."""
    size: Size


@dataclass
class LoweredHead:
    """A head's records, which are written once the buffers that it reads have their places."""

    reads: set[Buffer] = field(default_factory=set)
    write: Callable[[Writer], None] = lambda file: file.words("RAW")


def _start(
    file: Writer, kind: str, head: Head, meaning: str, limits: tuple[float, float, int]
) -> None:
    file.words(kind, head.classes)
    for index in range(head.classes):
        file.text(head.label(index))
    file.words(meaning.upper().replace("-", "_"))
    file.real(limits[0])
    file.real(limits[1])
    file.words(limits[2])


def _cells(value: Any) -> View:
    """A view with three axes, each of which has a table of its own."""
    view: View = value.recorder.in_rows(
        value.reshape((1,) * (3 - value.ndim) + value.shape).view(), 1
    )
    return view


def _of_values(
    kind: str, head: Head, values: Any, meaning: str, threshold: float, top: int
) -> LoweredHead:
    view = _cells(values)

    def write(file: Writer) -> None:
        _start(file, kind, head, meaning, (threshold, 1, top))
        file.view(view, (1, 2))

    return LoweredHead({view.buffer}, write)


def _classify(head: classify.Classify, outputs: Outputs) -> LoweredHead:
    (row,), (zero, one) = outputs.values.values(), head.score_range
    values = row.ravel() if (zero, one) == (0, 1) else (row.ravel() - zero) / (one - zero)
    return _of_values("CLASSIFY", head, values, head.values, -np.inf, classify.DEFAULT_TOP)


def _segment(head: segment.Segment, outputs: Outputs) -> LoweredHead:
    cells = head.cells(outputs.values)
    return _of_values("SEGMENT", head, cells, head.values, segment.DEFAULT_THRESHOLD, 1)


def _text(head: Text, outputs: Outputs) -> LoweredHead:
    (scores,) = outputs.values.values()
    table = scores.reshape([size for size in scores.shape if size != 1])
    table = table.transpose(1, 0) if head.classes_first else table
    best = table.best(1, 1)
    peak = table.lookup(best, 1)
    # A peak that is not finite leaves NaN.
    return _of_values("TEXT", head, (best + (peak - peak)).ravel(), "indices", 0, 1)


def _scored_rows(head: detector.Detector, outputs: Outputs) -> tuple[Any, Any, Any, list[int]]:
    """Each row's box, its scores, its own class or -1, and the class of each score."""
    boxes: Any
    boxes, scores, *rest = head.layout.decode(outputs.values, outputs.size)
    if not isinstance(head.layout, DetectionLayout):
        classes = [index for index in range(head.classes) if index != head.unreported_class]
        return boxes, scores.take(classes, 1), np.full(len(boxes), -1), classes
    if isinstance(head, EndToEnd):
        rest[0] = np.rint(head.layout.classes.read(outputs.values).ravel()).clip(
            0, head.classes - 1
        )
        table = np.column_stack([boxes, scores, rest[0]])
        repeats = (table == table[:1]).min(1) * (np.arange(len(table)) > 0)
        scores = np.where(repeats, -1, scores)
    return boxes, scores[:, None], rest[0], [0]


def _extras(head: detector.Detector, outputs: Outputs, turned: Any) -> tuple[str, Any]:
    """What each row carries besides."""
    extra = getattr(head, "extra", None)
    if isinstance(head, MediaPipe):
        points = head.layout.points(outputs.values, outputs.size)[:, 2:]
        return "BLENDED", np.pad(points, ((0, 0), (0, 0), (0, 1)))
    if isinstance(extra, Keypoints):
        return "KEYPOINTS", np.dstack(extra.decode(outputs.values, outputs.size, slice(None)))
    if isinstance(extra, Masks):
        return "MASK", read_rows(extra.coefficients, outputs.values)
    return ("CORNERS", corners(turned)) if isinstance(extra, Angles) else ("PLAIN", None)


def _prototypes(masks: Masks, outputs: Outputs) -> tuple[View, Array, Array]:
    """Rows x columns x channels. Integers stay so, since a mask needs few of them."""
    maps = outputs.values[masks.prototypes]
    if masks.channels_last:
        return _cells(maps[0]), np.ones(maps.shape[3]), np.zeros(maps.shape[3])
    plain = maps, np.ones(maps.shape[1]), np.zeros(maps.shape[1])
    maps, scale, zero_point = outputs.integers.get(masks.prototypes, plain)
    return _cells(maps[0].moveaxis(0, -1)), scale, zero_point


def _write_group(file: Writer, group: Group) -> None:
    scores, shape, extras = (*group.tables, [])[:3]
    own = [[score] for score in scores]
    formula = assemble([shared_terms([*own, [*shape, *extras]]), *own, shape, extras])
    file.array(group.rows, np.uint32)
    file.formula(formula, formula.views, (0, 0))
    file.array(formula.ends, np.uint32)
    file.array([register for part in formula.results[1:] for register in part], np.uint32)
    gates = find_gates(scores)
    file.words(len(gates))
    for gate in gates:
        file.view(gate.values, (0, 0))
        file.words(gate.limits.shape[1], gate.scanned)
        file.array(gate.scores, np.uint32)
        file.array(gate.limits, gate.limits.dtype)


def _detector(head: detector.Detector, outputs: Outputs) -> LoweredHead:
    steps, extra = outputs.recorder.steps, getattr(head, "extra", None)
    first = len(steps)
    boxes, scores, own_class, classes = _scored_rows(head, outputs)
    shape, turned = [boxes, own_class], None
    if isinstance(extra, Angles):
        upright = detector.Candidates(boxes, scores, own_class, own_class)
        found = RotatedCandidates.turned(upright, extra.angles.read(outputs.values)[:, 0])
        shape, turned = [found.boxes, own_class, found.rotated], found.rotated
    kind, extras = _extras(head, outputs, turned)
    values: list[Any] = [scores, np.column_stack(shape), *([] if extras is None else [extras])]
    tables = [each.reshape(len(boxes), -1).view() for each in values]
    groups = trace_rows(tables, steps, steps[first:])
    terms = (term for group in groups for table in group.tables for term in table)
    reads = dict.fromkeys(view.buffer for view in views_in(*terms))
    floats = [
        b.whole for b in reads if b.whole and b.whole.kind == "FLOAT32" and b.constant is None
    ]
    prototypes = _prototypes(extra, outputs) if isinstance(extra, Masks) else None
    beta = head.layout.grids[-1].nms_beta if isinstance(head, DarknetHead) else None
    overlap = (
        "PROBABILISTIC_IOU" if turned is not None else "IOU" if beta is None else "DISTANCE_IOU"
    )

    def write(file: Writer) -> None:
        limits = head.default_threshold, head.default_nms, detector.DEFAULT_TOP
        _start(file, "DETECT", head, "probabilities", limits)
        file.words(overlap, head.fast_nms)
        file.real(beta or 0)
        widths = [*(table.shape[1] for table in tables), 0]
        file.words(kind, len(boxes), *widths[1:3], head.best_class_only)
        file.array(classes, np.uint32)
        file.words(len(floats))
        for view in (each.transposed(each.order) for each in floats):
            file.view(view, best_splits([view]))
        file.words(len(groups))
        for group in groups:
            _write_group(file, group)
        if prototypes:
            file.view(prototypes[0], (1, 2))
            file.array(prototypes[1], np.float64)
            file.array(prototypes[2], np.float64)

    return LoweredHead({*reads, *([prototypes[0].buffer] if prototypes else [])}, write)


LOWERINGS: dict[type[Head], Callable[[Any, Outputs], LoweredHead]] = {
    Raw: lambda head, outputs: LoweredHead(),
    classify.Classify: _classify,
    segment.Segment: _segment,
    Text: _text,
    **dict.fromkeys((Region, Yolo, Ssd, MediaPipe, EndToEnd, Yolov5, Yolov8, Yolox), _detector),
}
"""By a head's own class, since a subclass may decode in another way."""
