"""The base of heads that find boxes: thresholding, suppression, drawing and scoring."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from convloom.graph.boxes import Floats, Indices, Overlap, iou, nms
from convloom.graph.core import Array, Graph
from convloom.heads.base import Agreement, Head, Limits, Outputs, Score, Size, Trial
from convloom.heads.detection.agreement import carries_the_same
from convloom.heads.detection.precision import DEFAULT_THRESHOLD, score_boxes
from convloom.heads.probe import check_decodable
from convloom.vision.drawing import draw_boxes, visible_points
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement
from convloom.vision.results import Box, Prediction

DEFAULT_NMS = 0.45
DEFAULT_TOP = 1000
_CONFIDENT = Limits(threshold=0.5, top=100)
"""The boxes of the float model that its quantized form must keep."""
_LEAST_OVERLAP = 0.5
_MOST_TRIED = 4
"""Of the candidates that overlap a box, since each one's mask takes time."""
_LEAST_SIDE = 4
"""In the input's pixels. A thinner box stops overlapping itself when it moves by a pixel."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """Boxes in the input's pixels, each with one class and its score."""

    boxes: Floats
    scores: Floats
    classes: Indices
    rows: Indices
    """Each one's place among all the network's boxes, by which to read what else belongs to it."""

    def __getitem__(self, chosen: Array) -> Candidates:
        return type(self)(*(column[chosen] for column in vars(self).values()))

    @property
    def shapes(self) -> Floats:
        """What suppression compares."""
        return self.boxes


class Layout(Protocol):
    """Where a detector's boxes and scores lie in its outputs."""

    def decode(self, outputs: Outputs, size: Size) -> tuple[Array, ...]:
        """Every box in the pixels of an input of `size`, and then the boxes' scores."""


@dataclass(frozen=True, kw_only=True)
class Detector(Head):
    """A subclass says in its `layout` where its boxes and scores are, and gets all the rest.

    One whose boxes carry more, such as masks, overrides `report` and reads the kept `rows`.
    """

    finds_boxes = True
    metric = "mAP@0.5"
    tolerance = 0.15
    """Most of a detector's error lies where there is no object. Its boxes are counted besides."""

    layout: Layout
    """It gives each box a score for each class, unless `candidates` and `decodes` differ."""

    @property
    def best_class_only(self) -> bool:
        """Whether a box is reported for its best class alone."""
        return False

    @property
    def default_threshold(self) -> float:
        """The score that a box must exceed."""
        return DEFAULT_THRESHOLD

    @property
    def default_nms(self) -> float:
        """The overlap beyond which a box is suppressed. At 1, none is."""
        return DEFAULT_NMS

    @property
    def fast_nms(self) -> bool:
        """Whether a box that is suppressed still suppresses others."""
        return False

    def overlap(self, placement: Placement) -> Overlap:
        """The measure that suppression compares with `--nms`."""
        return iou

    def fits(self, graph: Graph) -> bool:
        check_decodable([graph.types[name] for name in graph.outputs])
        zeros = {name: np.zeros(graph.types[name].shape, np.float32) for name in graph.outputs}
        try:
            self.candidates(zeros, (1, 1), 1.0)
            return self.decodes(zeros)
        except (ArithmeticError, LookupError, ValueError):
            return False

    def decodes(self, zeros: Outputs) -> bool:
        """Whether outputs of these shapes give what `candidates` needs. It may raise if not."""
        boxes, scores = self.layout.decode(zeros, (1, 1))
        return boxes.shape[1] == 4 and scores.shape == (len(boxes), self.classes)

    def candidates(
        self, outputs: Outputs, size: Size, threshold: float, *, every_class: bool = False
    ) -> Candidates:
        """Each box and class whose score is above `threshold`, before suppression."""
        boxes, scores = self.layout.decode(outputs, size)
        passed = scores > threshold
        if self.unreported_class is not None:
            passed[:, self.unreported_class] = False
        if self.best_class_only and not every_class:
            passed &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
        rows, classes = np.nonzero(passed)
        return Candidates(boxes[rows], scores[rows, classes], classes, rows)

    def select(self, outputs: Outputs, placement: Placement, limits: Limits) -> Candidates:
        """The candidates that are reported, best first."""
        threshold = self.default_threshold if limits.threshold is None else limits.threshold
        found = self.candidates(outputs, placement.input, threshold)
        mapped = placement.to_image(found.boxes)
        # A box that lies wholly in a letterbox's bar is cut to nothing.
        found = found[np.flatnonzero((mapped[:, 2:] > mapped[:, :2]).all(axis=1))]
        kept = nms(
            found.shapes,
            found.scores,
            self.default_nms if limits.nms is None else limits.nms,
            overlap=self.overlap(placement),
            classes=found.classes,
            limit=limits.top or DEFAULT_TOP,
            fast=self.fast_nms,
        )
        return found[kept]

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        kept = self.select(outputs, placement, limits)
        return Prediction(boxes=self.report(kept, outputs, placement))

    def report(self, kept: Candidates, outputs: Outputs, placement: Placement) -> list[Box]:
        """The candidates as boxes in the image."""
        columns = kept.classes, kept.scores, placement.to_image(kept.boxes)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Box(i, self.label(i), score, tuple(at)) for i, score, at in rows]

    def describe(self, prediction: Prediction, heading: str) -> list[str]:
        lines = [heading if prediction.boxes else f"{heading}: no boxes"]
        return lines + [_line(box) for box in prediction.boxes or []]

    def draw(self, image: Pixels, prediction: Prediction) -> Pixels:
        return draw_boxes(image, prediction.boxes or [])

    def score(self, trial: Trial, limits: Limits) -> Score:
        return score_boxes(self, trial, limits)

    def agreement(self, size: Size | None) -> Agreement | None:
        return partial(self._boxes_kept, size) if size else None

    def _boxes_kept(self, size: Size, exact: Outputs, got: Outputs) -> tuple[int, int]:
        """A confident box is kept if a candidate of its class overlaps it and carries the same.

        Which of several such candidates the suppression then prefers is chance.
        """
        if not all(np.isfinite(tensor).all() for tensor in exact.values()):
            return 0, 0
        whole = Placement(size, size, size, (0, 0))
        wanted = self.select(exact, whole, _CONFIDENT)
        inside = whole.to_image(wanted.boxes)
        wanted = wanted[(inside[:, 2:] - inside[:, :2]).min(axis=1) >= _LEAST_SIDE]
        found = self.candidates(got, size, DEFAULT_THRESHOLD, every_class=True)
        overlaps = iou(whole.to_image(wanted.boxes), whole.to_image(found.boxes))
        overlaps *= wanted.classes[:, None] == found.classes
        kept = 0
        for box, row in zip(self.report(wanted, exact, whole), overlaps, strict=True):
            nearest = np.argsort(-row)[:_MOST_TRIED]
            others = self.report(found[nearest[row[nearest] > _LEAST_OVERLAP]], got, whole)
            kept += any(carries_the_same(box, other) for other in others)
        return kept, len(wanted.boxes)


def _line(box: Box) -> str:
    """A box as `run` prints it."""
    points = np.reshape(box.xyxy, (2, 2)) if box.corners is None else box.corners
    words = [f"{box.score:6.1%}", box.label]
    words.append(" to ".join(f"({round(x)}, {round(y)})" for x, y in points.tolist()))
    if (mask := box.read_mask()) is not None:
        words.append(f"mask: {np.count_nonzero(mask):,} px")
    if box.keypoints is not None:
        words.append(f"key points: {visible_points(box).sum()} of {len(box.keypoints)} seen")
    return "  " + "  ".join(words)
