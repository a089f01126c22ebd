"""The outputs of SSDs: detections, decoded boxes with scores, or offsets from priors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convloom.api.probe import Probe, describe_outputs, maker, probe
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Graph
from convloom.graph.ops.detection import DetectionOutput
from convloom.graph.ops.layout import Slice
from convloom.graph.ops.suppression import BoxSuppression
from convloom.vision.box_forms import runs_down_columns
from convloom.vision.postprocess import Postprocess
from convloom.vision.priors import read_priors
from convloom.vision.tables import Columns, Detections, Table, read_rows

_Pair = tuple[Columns, Columns]
"""The boxes and the scores of the same candidates."""

_BOX_WORDS = re.compile(r"loc|box|reg", re.IGNORECASE)
_SCORE_WORDS = re.compile(r"cls|class|conf|score|logit|prob", re.IGNORECASE)


def find_detections(graph: Graph) -> Postprocess | None:
    """The head of a model that ends in DetectionOutput or in TFLite's detection post-process."""
    for name in graph.outputs:
        node = maker(graph, name)
        if node and isinstance(op := node.op, DetectionOutput):
            background = op.background if 0 <= op.background < op.classes else None
            rows = Detections.of_rows(name, fractions=op.normalized)
            return Postprocess("ssd", op.classes, detections=rows, background=background)
    return find_suppression(graph)


def find_ssd(graph: Graph, size: tuple[int, int]) -> Postprocess | None:
    """The head of a model that ends in detections, or in decoded boxes and probabilities."""
    if found := find_detections(graph):
        return found
    shapes = [graph.types[name].shape for name in graph.outputs]
    if len(shapes) != 2 or not any(len(shape) > 2 and 4 in shape[1:] for shape in shapes):
        return None
    seen = probe(graph)
    table = _decoded(graph, seen, size)
    if table is None or seen.kind(*table.scores) == "raw" or not seen.is_even(*table.scores):
        return None
    return _head(seen, table, None)


def read_ssd(
    graph: Graph, size: tuple[int, int], anchors: PathLike | None, scores: str | None
) -> Postprocess:
    """The head of a model that the user calls an `ssd`."""
    if found := find_detections(graph):
        if anchors is not None or scores is not None:
            raise UsageError("the model makes its own detections: drop --anchors and --scores")
        return found
    seen = probe(graph)
    if table := _decoded(graph, seen, size):
        if anchors is not None:
            raise UsageError("the model decodes its boxes with priors of its own: drop --anchors")
        return _head(seen, table, scores)
    if anchors is None:
        raise UsageError(
            f"--head ssd needs the priors, since the outputs ({describe_outputs(graph)}) hold no "
            "decoded boxes: give --anchors FILE, a .npy or text file with a row of centre x, "
            "centre y, width and height for each"
        )
    priors, y_first = read_priors(anchors, size)
    pairs = _offset_pairs(graph, seen, len(priors.boxes))
    if pairs is None:
        raise UsageError(
            f"the {len(priors.boxes):,} priors of {anchors} do not fit the outputs "
            f"{describe_outputs(graph)}, which need 4 offsets and a score for each class for every "
            "prior. Check that the priors are for this model and --size, or choose the outputs "
            "with --outputs"
        )
    boxes, classes = zip(*pairs, strict=True)
    table = Table(boxes, classes, "offsets", fractions=True, y_first=y_first, priors=priors)
    return _head(seen, table, scores)


def find_suppression(graph: Graph) -> Postprocess | None:
    """TFLite's detection post-process, whose outputs are slices of one table."""
    parts: dict[int, Columns] = {}
    classes = 0
    for name in graph.outputs:
        node = maker(graph, name)
        if node and isinstance(part := node.op, Slice):
            source = maker(graph, node.inputs[0])
            if source and isinstance(source.op, BoxSuppression):
                width, classes = part.stop - part.start, source.op.classes
                parts[part.start] = Columns(name, width, 0, width)
    if not parts.keys() >= {0, 4, 5}:
        return None
    rows = Detections(corners=parts[0], classes=parts[4], scores=parts[5], y_first=True)
    return Postprocess("ssd", classes, detections=rows)


def _head(seen: Probe, table: Table, scores: str | None) -> Postprocess:
    """Classes that exclude each other include the background. Those with a sigmoid do not."""
    kind = seen.kind(*table.scores)
    if kind == "raw":
        if scores is None and table.classes > 1:
            raise UsageError(
                "the model's scores are logits, and nothing shows how they were trained. Give "
                "--scores softmax if the classes exclude each other and class 0 is the background, "
                "or --scores sigmoid if each class stands alone. In Python it is a keyword of load"
            )
        kind = scores or "sigmoid"
        table = replace(table, activation=kind)
    elif scores not in (None, kind):
        raise UsageError(f"the model's scores have been through a {kind} already: drop --scores")
    background = 0 if kind == "softmax" else None
    return Postprocess("ssd", table.classes, table=table, background=background)


def _decoded(graph: Graph, seen: Probe, size: tuple[int, int]) -> Table | None:
    """Decoded boxes with scores. At rest they are the priors, which cover the input row by row."""
    for outputs in (graph.outputs, graph.outputs[::-1]):
        for planes in (False, True):
            pair = _pair(graph, outputs, dict.fromkeys(outputs, planes))
            if pair and (found := seen.box_form(size, pair[0])):
                boxes, scores = pair
                at_rest = scores.read(seen.at_rest)
                if seen.kind(scores) == "raw" and not np.allclose(at_rest, at_rest[:1]):
                    continue  # Logits do not follow the grid: these are coordinates too.
                if graph.types[boxes.output].shape[1 if planes else -1] == boxes.width:
                    y_first = runs_down_columns(found.centres)
                    return Table((boxes,), (scores,), found.form, found.fractions, y_first)
    return None


def _offset_pairs(graph: Graph, seen: Probe, count: int) -> list[_Pair] | None:
    """Each scale's offsets and scores, from the finest map to the coarsest as priors are."""
    planes = {name: name in seen.planes for name in graph.outputs}
    scales = [
        sorted(
            (name for name in graph.outputs if seen.cells[name] == cells),
            key=lambda name: (graph.types[name].size_bytes, _scores_by_name(name), name),
        )
        for cells in sorted({seen.cells[name] for name in graph.outputs}, reverse=True)
    ]
    readings = []
    for order in (1, -1):
        pairs = [pair for names in scales if (pair := _pair(graph, names[::order], planes))]
        if len(pairs) == len(scales) and len({each.width for _, each in pairs}) == 1:
            boxes = [each for each, _ in pairs]
            fits = len(read_rows(boxes, seen.at_rest)) == count
            if fits and seen.kind(*boxes) == "raw" and pairs not in readings:
                readings.append(pairs)
    if len(readings) > 1 and any(len(set(map(_scores_by_name, names))) < 2 for names in scales):
        raise UsageError(
            f"nothing tells the offsets from the scores of four classes in "
            f"{describe_outputs(graph)}: export the model with 'boxes' and 'scores' in their names"
        )
    return readings[0] if readings else None


def _scores_by_name(name: str) -> int:
    """1 for a name that speaks of scores, -1 of boxes, and otherwise 0."""
    return 1 if _SCORE_WORDS.search(name) else -bool(_BOX_WORDS.search(name))


def _pair(graph: Graph, names: Sequence[str], planes: dict[str, bool]) -> _Pair | None:
    """Two outputs as boxes and scores, or a lone one whose rows start with the box."""
    shapes = [graph.types[name].shape for name in names]
    if len(names) == 1 and len(shapes[0]) == 3:
        width = shapes[0][1 if planes[names[0]] else 2]
        whole = Columns(names[0], width, 0, width, planes[names[0]])
        return (replace(whole, stop=4), replace(whole, start=4)) if width > 4 else None
    if len(names) != 2:
        return None
    boxes, scores = (int(np.prod(shape)) for shape in shapes)
    if not boxes or not scores or boxes % 4 or scores % (boxes // 4):
        return None
    first, second = (
        Columns(name, width, 0, width, planes[name] or _is_transposed(shape, width))
        for name, shape, width in zip(names, shapes, (4, 4 * scores // boxes), strict=True)
    )
    return first, second


def _is_transposed(shape: tuple[int, ...], width: int) -> bool:
    """Whether a table is 1 x width x candidates, as NVIDIA's SSD300 has it."""
    return len(shape) == 3 and shape[1] == width != shape[2]
