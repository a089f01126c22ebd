"""The outputs of YOLOs that no cfg describes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convloom.api.probe import Probe, describe_outputs, probe
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Array, Graph
from convloom.graph.execute import execute
from convloom.vision.labels import read_anchors
from convloom.vision.postprocess import ULTRALYTICS_HEADS, Grid, Postprocess
from convloom.vision.tables import Columns, Priors, Table, read_rows

_BOX_PLANES = 5
"""x, y, width, height and objectness."""
_BIN_PLANES = 4 * 16
_LAYOUTS = (("yolov5", False), ("yolov8", True), ("yolov8", False), ("yolov5", True))
"""Each head, and whether axis 1 runs over a box's values: the usual layouts, then transposed."""
_ROUNDING = 1e-3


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
    logits = stated.keys() >= shapes.keys() or _are_logits(graph, head)
    if head == "yolov5":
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


def _are_logits(graph: Graph, head: str) -> bool:
    """Whether the maps have had no sigmoid. Only `yolov5` also takes them with all of theirs."""
    seen = probe(graph)
    squashed = np.concatenate([_squashed_channels(seen, name) for name in graph.outputs])
    if squashed.any() and not (head == "yolov5" and squashed.all()):
        also = ", or give --head yolov5 to a YOLOv5, YOLOv7 or Scaled-YOLOv4" * bool(squashed.all())
        raise UsageError(
            f"--head {head} would apply sigmoids that the model has applied already: "
            f"cut it at its last convolutions with --outputs{also}"
        )
    return not squashed.any()


def _squashed_channels(seen: Probe, name: str) -> Array:
    """Which channels of a map are probabilities: within 0 and 1, and not 0 at rest."""
    both = np.concatenate([seen.at_rest[name], seen.stirred[name]])
    return np.asarray(((both > 0) & (both < 1)).all(axis=(0, 2, 3)))


def find_yolo(
    graph: Graph, size: tuple[int, int], classes: int | None = None, *, end_to_end: bool = False
) -> Postprocess | None:
    """A YOLOv5's or a YOLOv8's head, if the first output is decoded just as theirs is.

    `classes` and `end_to_end` are what the model's file states. With them, fewer signs will do.
    """
    name = graph.outputs[0]
    shapes = [graph.types[each].shape for each in graph.outputs]
    # Older YOLOv5 exports hand out each scale's logits too, in five dimensions.
    if len(shapes[0]) != 3 or any(len(shape) != 5 for shape in shapes[1:]):
        return None
    seen = probe(graph)
    for head, planes in _LAYOUTS:
        table = _decoded(seen, name, size, planes, head)
        if table is None or table.scores[0].stop < table.scores[0].width:
            continue
        # Transposed, a YOLOv8's table looks like one that has an objectness and a class less.
        usual = planes == (head == "yolov8") or (end_to_end and classes is None)
        typical = usual and table.activation is None and _family(seen, table, size) == head
        if typical or table.classes == classes:
            return Postprocess(head, table.classes, table=table)
    for head in ULTRALYTICS_HEADS if classes and len(shapes) == 1 and not end_to_end else ():
        table = _whole_table(graph, head)
        if table and table.classes == classes and _holds_boxes(graph, seen, table, size):
            return Postprocess(head, table.classes, table=table)
    return None


def read_yolo(graph: Graph, head: str, size: tuple[int, int]) -> Postprocess:
    """The head of a model that the user calls a `yolov5` or a `yolov8`."""
    seen = probe(graph)
    for name in graph.outputs:
        for planes in (head == "yolov8", head != "yolov8"):
            if table := _decoded(seen, name, size, planes, head):
                _check_family(head, _family(seen, table, size), planes)
                return Postprocess(head, table.classes, table=table)
    if head == "yolov8" and (table := _binned(graph, seen, size)):
        return Postprocess(head, table.classes, table=table)
    if table := _whole_table(graph, head):
        if _holds_boxes(graph, seen, table, size):
            return Postprocess(head, table.classes, table=table)
        raise UsageError(
            f"--head {head} needs decoded boxes and then probabilities, and the output "
            f"({describe_outputs(graph)}) holds other values, such as offsets within cells. "
            "Export the model with its decoding and without suppression, or use --head raw. "
            "YOLOX's exporter needs --decode_in_inference, and its model --std 1 --bgr"
        )
    wanted = (
        "1 x boxes x (5 + classes), or with --anchors FILE a map for each scale"
        if head == "yolov5"
        else f"1 x (4 + classes) x boxes, or a map of {_BIN_PLANES} + classes for each scale"
    )
    raise UsageError(
        f"--head {head} needs an output of {wanted}, but the model has {describe_outputs(graph)}. "
        "Export it without suppression, or choose another --head"
    )


def _decoded(
    seen: Probe, name: str, size: tuple[int, int], planes: bool, head: str
) -> Table | None:
    """An output's boxes and the scores after them. Masks or key points may follow those."""
    shape = seen.at_rest[name].shape
    if len(shape) != 3 or shape[0] != 1 or 0 in shape:
        return None
    objectness, width = head == "yolov5", shape[1 if planes else 2]
    whole, first = Columns(name, width, 0, width, planes), 4 + objectness
    if width <= first:
        return None
    rows, boxes = whole.read(seen.at_rest), replace(whole, stop=4)
    # At rest all classes score alike: 0 for logits, a half after a sigmoid, and so on.
    level = rows[0, first]
    classes = int(np.cumprod(np.isclose(rows[:, first:], level).all(axis=0)).sum())
    scores = replace(whole, start=4, stop=first + classes)
    if not classes or not seen.is_even(replace(whole, start=4, stop=5)):
        return None
    logits = not rows[:, 4 : scores.stop].any()
    # Some descendants keep YOLOv5's layout with an objectness of one, which is no class's score.
    if not (logits or (0 < level < 1 + objectness and seen.kind(scores) != "raw")):
        return None
    if (found := seen.box_form(size, boxes)) is None:
        return None
    after = replace(scores, start=5)
    if objectness and np.isclose(level, 0.25) and seen.kind(after) == "sigmoid":
        scores, objectness = after, False  # The model has multiplied each class by it.
    return Table(
        (boxes,),
        (scores,),
        found.form,
        fractions=found.fractions,
        activation="sigmoid" if logits else None,
        objectness=objectness,
    )


def _family(seen: Probe, table: Table, size: tuple[int, int]) -> str | None:
    """The head whose priors these are: at the cells' centres, and several in each for YOLOv5."""
    found = seen.box_form(size, *table.boxes)
    assert found is not None
    centres = found.centres * (size[::-1] if found.fractions else 1)
    half_cell = centres[0, 0]
    if not (
        half_cell > 0
        and np.isclose(centres[0, 1], half_cell, rtol=_ROUNDING)
        and np.isclose(centres[:, 0], 3 * half_cell, rtol=_ROUNDING).any()
    ):
        return None
    return "yolov5" if np.isclose(centres, centres[0]).all(axis=1).sum() > 1 else "yolov8"


def _check_family(head: str, family: str | None, planes: bool) -> None:
    """Refuses a table that is laid out as the other head's is, and has that head's priors."""
    if family not in (None, head) and planes == (family == "yolov8"):
        has = "an objectness" if family == "yolov5" else "no objectness"
        raise UsageError(
            f"the model decodes its boxes as a {family} does, which has {has} before its "
            f"classes: give --head {family}, not --head {head}"
        )


def _whole_table(graph: Graph, head: str) -> Table | None:
    """The first output as the head's usual table, if it has such a shape."""
    name, objectness = graph.outputs[0], head == "yolov5"
    shape, planes = graph.types[name].shape, not objectness
    if len(shape) != 3 or shape[0] != 1 or (width := shape[1 if planes else 2]) <= 4 + objectness:
        return None
    boxes, scores = (Columns(name, width, *span, planes) for span in ((0, 4), (4, width)))
    return Table((boxes,), (scores,), "centres", objectness=objectness)


def _holds_boxes(graph: Graph, seen: Probe, table: Table, size: tuple[int, int]) -> bool:
    """Whether layers give centres and sizes in pixels themselves, and then probabilities.

    With no decoding to show it, the whole network is run on noise.
    """
    priors = read_rows(table.boxes, seen.at_rest)
    if not np.allclose(priors, priors[:1]):
        return False  # It has a decoding, of another kind.
    ((name, kind),) = graph.inputs.items()
    with np.errstate(all="ignore"):
        outputs = execute(graph, {name: np.random.default_rng(0).random(kind.shape, np.float32)})
    boxes, scores = read_rows(table.boxes, outputs), read_rows(table.scores, outputs)
    if not boxes.size or not ((scores >= 0) & (scores <= 1)).all():
        return False
    middle = np.median(boxes[:, :2], axis=0) / size[::-1]
    could_be_corners = (boxes[:, 2:] >= boxes[:, :2]).all()
    in_pixels = ((middle > 0.1) & (middle < 1)).all() and np.median(boxes[:, 2:]) > 1
    return bool(in_pixels and not could_be_corners)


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
