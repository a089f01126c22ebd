"""The head `mediapipe`: the SSDs that find faces, palms and bodies, each with a few key points.

A row holds a box's centre as an offset from its cell's, the box's size, and then each point's
offset, all in the input's pixels. The priors are just the cells, so the graph gives them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from convloom.errors import UsageError
from convloom.graph.boxes import Floats, from_centres, iou
from convloom.graph.core import Graph
from convloom.graph.execute import execute
from convloom.graph.ops.layout import Concat, Reshape, Transpose
from convloom.heads.base import Flags, Head, Limits, Outputs, Size
from convloom.heads.detection.detector import Detector
from convloom.heads.evidence import Evidence
from convloom.heads.probe import Columns
from convloom.heads.scores import sigmoid
from convloom.vision.preprocess import Placement, Preprocess
from convloom.vision.results import Prediction

_THRESHOLD, _NMS = 0.5, 0.3
"""MediaPipe's own defaults."""
_LEAST_SIZE = 3.0
"""Other SSDs give logarithms of sizes, which lie around zero. Sizes in pixels lie above this."""


@dataclass(frozen=True, eq=False)
class CellLayout:
    """Where the rows and their scores are, and which cell each row belongs to."""

    rows: Columns
    scores: Columns
    cells: NDArray[np.float32]
    """Each cell's centre as x and y, in fractions of the input."""
    logits: bool = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CellLayout) and all(
            np.array_equal(value, getattr(other, name)) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash((self.rows, self.scores))

    def points(self, outputs: Outputs, size: Size) -> Floats:
        """For each row its box's two corners and then its key points, in the input's pixels."""
        rows = self.rows.read(outputs)
        points = rows.reshape(len(rows), -1, 2) + self.cells[:, None] * size[::-1]
        box = from_centres(points[:, 0], rows[:, 2:4]).reshape(-1, 2, 2)
        return np.concatenate([box, points[:, 2:]], axis=1)

    def decode(self, outputs: Outputs, size: Size) -> tuple[Floats, Floats]:
        """Each candidate's box, in the pixels of an input of `size`, and its score."""
        scores = self.scores.read(outputs)
        boxes = self.points(outputs, size)[:, :2].reshape(-1, 4)
        return boxes, sigmoid(scores) if self.logits else scores


@dataclass(frozen=True, kw_only=True)
class MediaPipe(Detector):
    """Reports the mean of each group of overlapping candidates, weighted by their scores."""

    name = "mediapipe"
    scored_by = "keypoints"

    layout: CellLayout

    @classmethod
    def recognise(cls, model: Evidence) -> Head | None:
        layout = None if model.states_boxes else _find_layout(model)
        return cls(1, layout=layout) if layout and _gives_pixels(model, layout) else None

    @classmethod
    def from_flags(cls, model: Evidence, flags: Flags, known: Head | None) -> Head:
        if layout := _find_layout(model):
            return cls(1, layout=layout)
        raise UsageError(
            "--head mediapipe needs an image as the input and two outputs, one with a box and its "
            f"key points for each cell and one with a score, but the model has {model.listing}"
        )

    def framed(self, steps: Preprocess) -> Preprocess:
        return replace(steps, resize="letterbox", fill=0, round_sides=True)

    @property
    def wide_outputs(self) -> tuple[str, ...]:
        """The logits fall to minus thousands, so 8 bits leave no step between 50% and 100%."""
        return (self.layout.scores.output,) if self.layout.logits else ()

    @property
    def default_threshold(self) -> float:
        return _THRESHOLD

    @property
    def default_nms(self) -> float:
        return _NMS

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        threshold = _THRESHOLD if limits.threshold is None else limits.threshold
        overlap = self.default_nms if limits.nms is None else limits.nms
        kept = self.select(outputs, placement, limits)
        found = self.candidates(outputs, placement.input, threshold)
        points = self.layout.points(outputs, placement.input)[found.rows]
        means, free = np.empty((len(kept.rows), *points.shape[1:])), np.ones(len(points), bool)
        for at, (row, box) in enumerate(zip(kept.rows, kept.boxes, strict=True)):
            group = (found.rows == row) | free & (iou(box[None], found.boxes)[0] > overlap)
            means[at] = np.average(points[group], axis=0, weights=found.scores[group])
            free &= ~group
        boxes = self.report(replace(kept, boxes=means[:, :2].reshape(-1, 4)), outputs, placement)
        return Prediction(
            boxes=[
                replace(box, keypoints=np.insert(own, 2, box.score, axis=1))
                for box, own in zip(boxes, placement.points_to_image(means[:, 2:]), strict=True)
            ]
        )


def _find_layout(model: Evidence) -> CellLayout | None:
    """Two outputs that have the shapes of rows and scores, where the rows are cells of maps."""
    outputs = sorted(model.shapes.items(), key=lambda each: each[1][-1:])
    if model.size is None or [len(shape) for _, shape in outputs] != [3, 3]:
        return None
    (scores_name, scores_shape), (rows_name, (batch, count, width)) = outputs
    if batch != 1 or scores_shape != (1, count, 1) or width < 6 or width % 2:
        return None
    rows, scores = Columns(rows_name, width, 0, width), Columns(scores_name, 1, 0, 1)
    if (cells := _cells(model.tail().graph, rows_name, width)) is None:
        return None
    return CellLayout(rows, scores, cells, logits=model.probe.activation(scores) is None)


def _cells(graph: Graph, tensor: str, width: int) -> NDArray[np.float32] | None:
    """Each row's cell, if the tensor is made of maps with their channels last, end to end."""
    node, shape = graph.producers.get(tensor), graph.types[tensor].shape
    if node and isinstance(node.op, Reshape | Concat) and len(shape) < 4:
        parts = [_cells(graph, name, width) for name in node.inputs]
        known = [part for part in parts if part is not None]
        in_turn = isinstance(node.op, Reshape) or node.op.axis == 1
        return np.concatenate(known) if in_turn and len(known) == len(parts) else None
    if not (node and isinstance(node.op, Transpose) and len(shape) == 4) or shape[3] % width:
        return None
    places = np.indices(shape[1:3]).reshape(2, -1).T
    centres = ((places + 0.5) / shape[1:3])[:, ::-1]
    return np.repeat(centres, shape[3] // width, axis=0).astype(np.float32)


def _gives_pixels(model: Evidence, layout: CellLayout) -> bool:
    """Whether the whole network gives sizes in pixels, which it does for any input."""
    zeros = {name: np.zeros(kind.shape, kind.dtype) for name, kind in model.graph.inputs.items()}
    sizes = layout.rows.read(execute(model.graph, zeros))[:, 2:4]
    return bool(np.median(sizes) > _LEAST_SIZE)
