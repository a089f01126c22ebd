"""The outputs of YOLOs that no cfg describes."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from convloom.api.probe import Probe, describe_outputs, in_fractions, probe
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Graph
from convloom.vision.boxes import Floats
from convloom.vision.labels import read_anchors
from convloom.vision.postprocess import ULTRALYTICS_HEADS, Grid, Postprocess
from convloom.vision.tables import Columns, Priors, Table

_BOX_PLANES = 5
"""x, y, width, height and objectness."""
_BIN_PLANES = 4 * 16
_log = logging.getLogger("convloom")


def anchored(graph: Graph, head: str, file: PathLike, known: Postprocess | None) -> Postprocess:
    """Deals the anchors out evenly, the first to the finest grid, as every YOLO does."""
    anchors = read_anchors(file)
    shapes = {name: graph.types[name].shape for name in graph.outputs}
    each, spare = divmod(len(anchors), len(shapes))
    depths = {shape[1] if len(shape) == 4 else 0 for shape in shapes.values()}
    depth = depths.pop()
    if spare or depths or depth % each or depth // each <= _BOX_PLANES:
        raise UsageError(
            f"the {len(anchors)} anchors of {file} do not fit the outputs "
            f"{describe_outputs(graph)}. "
            "Each needs the shape 1 x (its anchors * (5 + classes)) x rows x columns: "
            "check the anchors, or cut the model before its decoding with --outputs"
        )
    stated = {grid.output: grid for grid in known.grids} if known and known.head == head else {}
    usual = Grid("", (), anchors_in_cells=head == "region", softmax=head == "region")
    if head == "yolov5":
        logits = not probe(graph).at_rest[graph.outputs[0]].any()
        usual = replace(usual, scale_x_y=2.0, new_coords=True, logits=logits)
    grids = tuple(
        replace(
            stated.get(name, usual), output=name, anchors=anchors[rank * each : (rank + 1) * each]
        )
        for rank, name in enumerate(sorted(shapes, key=lambda name: -shapes[name][2]))
    )
    classes = depth // each - _BOX_PLANES
    labels = known.labels if known and known.classes == classes else ()
    return Postprocess(head, classes, labels, grids=grids)


def find_yolo(graph: Graph, size: tuple[int, int]) -> Postprocess | None:
    """A YOLOv5's or a YOLOv8's head, if the first output is decoded just as theirs is."""
    name = graph.outputs[0]
    shapes = [graph.types[each].shape for each in graph.outputs]
    # Older YOLOv5 exports hand out each scale's logits too, in five dimensions.
    if len(shapes[0]) != 3 or any(len(shape) != 5 for shape in shapes[1:]):
        return None
    seen = probe(graph)
    for head, planes in (("yolov5", False), ("yolov8", True)):
        table = _decoded(seen, name, planes, objectness=head == "yolov5")
        if table and table.scores[0].stop == table.scores[0].width:
            boxes = table.boxes[0].read(seen.at_rest) * (size[::-1] * 2 if table.fractions else 1)
            has_anchors = np.isclose(boxes[:, :2], boxes[0, :2]).all(axis=1).sum() > 1
            if has_anchors == (head == "yolov5") and _starts_in_cell_centres(boxes):
                return Postprocess(head, table.classes, table=table)
    return None


def read_yolo(graph: Graph, head: str, size: tuple[int, int]) -> Postprocess:
    """The head of a model that the user calls a `yolov5` or a `yolov8`."""
    seen, objectness = probe(graph), head == "yolov5"
    tables = [
        _decoded(seen, name, planes, objectness)
        for name in graph.outputs
        for planes in (not objectness, objectness)
    ]
    if not objectness:
        tables.append(_binned(graph, seen, size))
    if table := next(filter(None, tables), None):
        return Postprocess(head, table.classes, table=table)
    if table := _by_shape(graph, objectness):
        _log.warning(
            "the model does not end in the usual box decoding of --head %s. Its output is taken as "
            "centres and sizes in the input's pixels, and then probabilities",
            head,
        )
        return Postprocess(head, table.classes, table=table)
    wanted = (
        "1 x boxes x (5 + classes), or with --anchors FILE a map for each scale"
        if objectness
        else f"1 x (4 + classes) x boxes, or a map of {_BIN_PLANES} + classes for each scale"
    )
    raise UsageError(
        f"--head {head} needs an output of {wanted}, but the model has {describe_outputs(graph)}. "
        "Export it without suppression, or choose another --head"
    )


def named_yolo(graph: Graph, classes: int) -> Postprocess | None:
    """The head of an export whose metadata names as many classes as its lone table has."""
    for head in ULTRALYTICS_HEADS if len(graph.outputs) == 1 else ():
        table = _by_shape(graph, objectness=head == "yolov5")
        if table and table.classes == classes:
            return Postprocess(head, classes, table=table)
    return None


def _by_shape(graph: Graph, objectness: bool) -> Table | None:
    name, planes = graph.outputs[0], not objectness
    shape = graph.types[name].shape
    if len(shape) != 3 or shape[0] != 1 or (width := shape[1 if planes else 2]) <= 4 + objectness:
        return None
    boxes, scores = (Columns(name, width, *span, planes) for span in ((0, 4), (4, width)))
    return Table((boxes,), (scores,), "centres", objectness=objectness)


def _decoded(seen: Probe, name: str, planes: bool, objectness: bool) -> Table | None:
    """An output's boxes and the scores after them. Masks or key points may follow those."""
    shape = seen.at_rest[name].shape
    if len(shape) != 3 or shape[0] != 1 or 0 in shape:
        return None
    whole = Columns(name, shape[1 if planes else 2], 0, shape[1 if planes else 2], planes)
    rows = whole.read(seen.at_rest)
    is_score = np.asarray(np.isclose(rows[:, 4:], 0.5).all(axis=0))
    # Some descendants keep YOLOv5's layout with an objectness of one.
    is_score[:1] |= objectness and np.allclose(rows[:, 4:5], 1)
    scores = int(np.cumprod(is_score).sum())
    if scores <= objectness or not seen.has_sizes(replace(whole, stop=4)):
        return None
    return Table(
        (replace(whole, stop=4),),
        (replace(whole, start=4, stop=4 + scores),),
        "centres",
        fractions=in_fractions(rows[:, :4]),
        objectness=objectness,
    )


def _starts_in_cell_centres(boxes: Floats) -> bool:
    """Whether the first box is in the middle of the first cell, and another in the next."""
    half_cell = boxes[0, 0]
    return bool(
        half_cell > 0
        and np.isclose(boxes[0, 1], half_cell)
        and np.isclose(boxes[:, 0], 3 * half_cell).any()
    )


def _binned(graph: Graph, seen: Probe, size: tuple[int, int]) -> Table | None:
    """A YOLOv8 that is cut before its decoding, with one map for each scale or two."""
    shapes = {name: graph.types[name].shape for name in graph.outputs}
    if not seen.planes >= set(shapes):
        return None
    boxes, scores, cells = [], [], []
    for rows, columns in sorted({shape[2:] for shape in shapes.values()}, reverse=True):
        maps = [
            Columns(name, shape[1], 0, shape[1], planes=True)
            for name, shape in shapes.items()
            if shape[2:] == (rows, columns)
        ]
        if len(maps) == 1 and maps[0].width > _BIN_PLANES:
            maps = [replace(maps[0], stop=_BIN_PLANES), replace(maps[0], start=_BIN_PLANES)]
        maps.sort(key=lambda part: part.stop != _BIN_PLANES or seen.kind(part) != "raw")
        if len(maps) != 2 or maps[0].stop != _BIN_PLANES or seen.kind(maps[0]) != "raw":
            return None
        boxes.append(maps[0])
        scores.append(maps[1])
        y, x = np.indices((rows, columns)).reshape(2, -1) + 0.5
        in_cells = np.stack([x, y, np.ones_like(x), np.ones_like(x)], axis=1)
        cells.append(in_cells * ((size[1] / columns, size[0] / rows) * 2))
    if len({part.stop - part.start for part in scores}) != 1:
        return None
    return Table(
        tuple(boxes),
        tuple(scores),
        "bins",
        priors=Priors(np.concatenate(cells).astype(np.float32)),
        activation="sigmoid" if seen.kind(*scores) == "raw" else None,
    )
