"""Settles the post-processing from what the format, the graph and the user say."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.graph.core import Graph
from convloom.graph.ops.activation import ActivationKind
from convloom.graph.ops.elementwise import Softmax
from convloom.graph.ops.layout import Reshape, Transpose
from convloom.vision.labels import read_anchors, read_labels
from convloom.vision.postprocess import HEADS, Grid, Postprocess

_BOX_PLANES = 5
"""x, y, width, height and objectness."""


def head_unknown(graph: Graph) -> UsageError:
    """The error for a graph whose outputs nobody has explained."""
    return UsageError(
        f"the model does not say what its outputs mean ({_outputs(graph)}). "
        f"Give --head {'|'.join(HEADS)}. In Python it is a keyword of load"
    )


def choose_postprocess(
    graph: Graph,
    known: Postprocess | None,
    *,
    head: str | None = None,
    anchors: PathLike | None = None,
    labels: PathLike | Iterable[str] | None = None,
) -> Postprocess | None:
    """What is `known` or what the graph shows, with the flags on top."""
    if head is not None and head not in HEADS:
        raise UsageError(f"the head {head!r} is not available: --head is one of {', '.join(HEADS)}")
    chosen = known or _classifier(graph)
    head = head or (chosen.head if chosen else None)
    if anchors is not None:
        if head not in ("region", "yolo"):
            raise UsageError("--anchors goes with --head region or --head yolo")
        chosen = _detector(graph, head, anchors, known)
    elif head == "raw":
        chosen = Postprocess("raw")
    elif head == "classify" and (chosen is None or chosen.head != head):
        chosen = _classifier(graph)
        if chosen is None:
            raise UsageError(
                f"--head classify needs a lone output of one row, but the model has "
                f"{_outputs(graph)}. Choose one with --outputs, or another --head"
            )
    elif head is not None and (chosen is None or chosen.head != head):
        raise UsageError(
            f"--head {head} needs the anchors, which the model does not carry: give --anchors FILE"
        )
    if labels is None or head == "raw":
        return chosen
    if chosen is None:
        raise head_unknown(graph)
    return replace(chosen, labels=read_labels(labels, chosen.classes))


def _outputs(graph: Graph) -> str:
    return ", ".join(f"{name} {graph.types[name]}" for name in graph.outputs)


def _classifier(graph: Graph) -> Postprocess | None:
    if len(graph.outputs) != 1:
        return None
    tensor = graph.types[graph.outputs[0]]
    classes = math.prod(tensor.shape)
    if classes != max(tensor.shape, default=1) or not tensor.dtype.startswith("float"):
        return None
    return Postprocess("classify", classes, probabilities=_gives_probabilities(graph))


def _gives_probabilities(graph: Graph) -> bool:
    node = graph.producers.get(graph.outputs[0])
    while node and isinstance(node.op, Reshape | Transpose):
        node = graph.producers.get(node.inputs[0])
    if node is None:
        return False
    if isinstance(node.op, Softmax):
        return not node.op.log
    fused = getattr(node.op, "post_activation", None) or getattr(node.op, "activation", None)
    return getattr(fused or node.op, "kind", None) is ActivationKind.SIGMOID


def _detector(graph: Graph, head: str, file: PathLike, known: Postprocess | None) -> Postprocess:
    """Deals the anchors out evenly, the first to the finest grid, as every YOLO does."""
    anchors = read_anchors(file)
    shapes = {name: graph.types[name].shape for name in graph.outputs}
    each, spare = divmod(len(anchors), len(shapes))
    depths = {shape[1] if len(shape) == 4 else 0 for shape in shapes.values()}
    depth = depths.pop()
    if spare or depths or depth % each or depth // each <= _BOX_PLANES:
        raise UsageError(
            f"the {len(anchors)} anchors of {file} do not fit the outputs {_outputs(graph)}. "
            "Each needs the shape 1 x (its anchors * (5 + classes)) x rows x columns: "
            "check the anchors, or cut the model before its decoding with --outputs"
        )
    stated = {grid.output: grid for grid in known.grids} if known and known.head == head else {}
    region = head == "region"
    grids = tuple(
        replace(
            stated.get(name) or Grid(name, (), anchors_in_cells=region, softmax=region),
            anchors=anchors[rank * each : (rank + 1) * each],
        )
        for rank, name in enumerate(sorted(shapes, key=lambda name: -shapes[name][2]))
    )
    classes = depth // each - _BOX_PLANES
    labels = known.labels if known and known.classes == classes else ()
    return Postprocess(head, classes, labels, grids=grids)
