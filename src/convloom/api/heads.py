"""Settles the post-processing from what the format, the graph and the user say."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from convloom.api.classifier_heads import find_classifier, row_length
from convloom.api.inputs import photo_layout
from convloom.api.probe import UndecodableError, check_decodable, describe_outputs
from convloom.api.ssd_heads import find_detections, find_ssd, read_ssd
from convloom.api.yolo_heads import anchored, find_yolo, read_yolo
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Graph
from convloom.vision.labels import read_labels
from convloom.vision.postprocess import HEADS, ULTRALYTICS_HEADS, Postprocess
from convloom.vision.scores import SCORES

_ANCHORED = ("region", "yolo", "yolov5")


def head_unknown(graph: Graph) -> UsageError:
    """The error for a graph whose outputs nobody has explained."""
    return UsageError(
        f"the model does not say what its outputs mean ({describe_outputs(graph)}). "
        f"Give --head {'|'.join(HEADS)}. In Python it is a keyword of load"
    )


def find_postprocess(
    graph: Graph, classes: int | None = None, *, end_to_end: bool = False
) -> Postprocess | None:
    """What the graph itself shows of its outputs' meaning. The rest is what its file states."""
    layout = photo_layout(graph)
    try:
        if layout is None or not graph.outputs:
            return find_classifier(graph)
        return (
            find_ssd(graph, layout[0])
            or find_classifier(graph)
            or find_yolo(graph, layout[0], classes, end_to_end=end_to_end)
        )
    except UndecodableError:
        return None


def choose_postprocess(
    graph: Graph,
    known: Postprocess | None,
    *,
    head: str | None = None,
    anchors: PathLike | None = None,
    scores: str | None = None,
    labels: PathLike | Iterable[str] | None = None,
) -> Postprocess | None:
    """What is `known`, with the flags on top."""
    if head is not None and head not in HEADS:
        raise UsageError(f"the head {head!r} is not available: --head is one of {', '.join(HEADS)}")
    stated = known.head if known else None
    head = head or stated
    if anchors is not None and head not in (*_ANCHORED, "ssd"):
        raise UsageError("--anchors goes with --head region, yolo, yolov5 or ssd")
    if scores is not None and (head != "ssd" or scores not in SCORES):
        raise UsageError(f"--scores is {' or '.join(SCORES)}, and goes with --head ssd")
    chosen = known
    if head is not None and (head != stated or anchors is not None or scores is not None):
        chosen = _read(graph, head, anchors, scores, known)
        if known and known.labels and known.classes == chosen.classes:
            chosen = with_labels(chosen, known.labels)
    if labels is None or head == "raw":
        return chosen
    if chosen is None:
        raise head_unknown(graph)
    return with_labels(chosen, labels)


def with_labels(head: Postprocess, labels: PathLike | Iterable[str]) -> Postprocess:
    """The head with these names. An SSD's class that is called background is never reported."""
    names = read_labels(labels, head.classes, head.background)
    plain = [name.strip("_ ").lower() for name in names]
    if head.head == "ssd" and head.table and "background" in plain:
        head = replace(head, background=plain.index("background"))
    return replace(head, labels=names)


def fits(graph: Graph, head: Postprocess) -> bool:
    """Whether a head that was stored in a file can decode this graph's outputs."""
    if head.head == "raw":
        return True
    if len(head.labels) not in (0, head.classes):
        return False
    if head.head == "classify":
        return row_length(graph) == head.classes
    if head.detections:
        found = find_detections(graph)
        return found == replace(head, labels=(), background=found.background if found else None)
    check_decodable([graph.types[name] for name in graph.outputs])
    zeros = {name: np.zeros(graph.types[name].shape, np.float32) for name in graph.outputs}
    try:
        head.candidates(zeros, (1, 1), 1.0)
        decoded = [grid.decode(zeros[grid.output], (1, 1)) for grid in head.grids]
        decoded += [head.table.decode(zeros, (1, 1))] if head.table else []
    except (ArithmeticError, LookupError, ValueError):
        return False
    return all(
        boxes.shape[1] == 4 and scores.shape == (len(boxes), head.classes)
        for boxes, scores in decoded
    )


def _read(
    graph: Graph, head: str, anchors: PathLike | None, scores: str | None, known: Postprocess | None
) -> Postprocess:
    if head == "raw":
        return Postprocess("raw")
    if head == "classify":
        if chosen := find_classifier(graph):
            return chosen
        raise UsageError(
            "--head classify needs a lone output of one row, with a score for each class and "
            f"before any arg max or top-k, but the model has {describe_outputs(graph)}. "
            "Choose one with --outputs, or another --head"
        )
    if head in _ANCHORED and anchors is not None:
        return anchored(graph, head, anchors, known)
    if head not in ("ssd", *ULTRALYTICS_HEADS):
        raise UsageError(
            f"--head {head} needs the anchors, which the model does not carry: give --anchors FILE"
        )
    layout = photo_layout(graph)
    if layout is None:
        raise UsageError(f"--head {head} needs a model whose one input is a photo: use --head raw")
    if head == "ssd":
        if known and known.table and known.table.objectness:
            raise UsageError(
                f"the model has an objectness before its classes: give --head {known.head}, "
                "not --head ssd"
            )
        stated = known.table.activation if known and known.head == head and known.table else None
        return read_ssd(graph, layout[0], anchors, scores or stated)
    return read_yolo(graph, head, layout[0])
