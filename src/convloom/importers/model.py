"""What an importer returns: a graph, and all that the files say about using it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from convloom.graph.core import Graph


@dataclass(frozen=True)
class DetectionHead:
    """How to decode one output, which is (1, anchors * (5 + classes), rows, columns)."""

    kind: Literal["region", "yolo"]
    output: str
    classes: int
    anchors: tuple[tuple[float, float], ...]
    """(width, height) of this output's own anchors: in cells for region, in pixels for yolo."""
    softmax: bool = False
    """Whether the class scores go through a softmax. If not, each goes through a sigmoid."""
    scale_x_y: float = 1.0
    new_coords: bool = False
    """Whether the output has been through a sigmoid already, and a size is (2x)^2 anchors."""


@dataclass(frozen=True, eq=False)
class ImportedModel:
    """A float graph as its file describes it, before any pass."""

    graph: Graph
    format: str
    """`onnx`, `darknet` or `zoo`."""
    heads: tuple[DetectionHead, ...] = ()
    """One for each output of a Darknet detector, in order; otherwise none."""
    letterbox: bool = False
    labels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """Sentences that the user should see, such as that the weights are not trained."""
    preset: str | None = None
    """The pre-processing that is known to be right: `imagenet` or `darknet`."""
