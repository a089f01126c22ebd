"""Where a detector's boxes and scores lie in outputs that have a row for each candidate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from convloom.errors import UsageError
from convloom.graph.boxes import Floats, Indices, decode_offsets, from_centres
from convloom.heads.base import Outputs, Size
from convloom.heads.probe import Columns, read_rows
from convloom.heads.scores import SCORES, softmax

LARGEST_LOG_SIZE = 30.0
"""Far beyond any real box, and small enough that areas stay finite."""
_FORMS_WITH_PRIORS = ("offsets", "dfl")
_FORMS = ("corners", "centres", *_FORMS_WITH_PRIORS)


@dataclass(frozen=True, eq=False)
class Priors:
    """The boxes that a network's offsets start from."""

    boxes: NDArray[np.float32]
    """Rows of centre x, centre y, width and height."""
    variances: tuple[float, float] = (0.1, 0.2)
    """The factors on the offsets of a centre, and of a size."""

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Priors)
            and self.variances == other.variances
            and np.array_equal(self.boxes, other.boxes)
        )

    def __hash__(self) -> int:
        return hash((self.boxes.shape, self.variances))


@dataclass(frozen=True)
class CandidateLayout:
    """Where the boxes and the scores are, and what is still to be done to them."""

    boxes: tuple[Columns, ...]
    scores: tuple[Columns, ...]
    form: str
    """Decoded `corners`, decoded `centres` with sizes, an SSD's `offsets` from priors, or `dfl`:
    each side's distance from the centre of a cell, as YOLOv8's logits or YOLO26's one number."""
    fractions: bool = False
    """Whether boxes and priors are in fractions of the input, and not in its pixels."""
    y_first: bool = False
    priors: Priors | None = None
    activation: str | None = None
    """What makes probabilities of the scores, if the network has not."""
    objectness: bool = False
    """Whether the first score is a factor on the others."""

    def __post_init__(self) -> None:
        if self.form not in _FORMS or (self.priors is None) == (self.form in _FORMS_WITH_PRIORS):
            raise UsageError(f"boxes cannot be {self.form!r} with the priors {self.priors}")
        if self.activation is not None and self.activation not in SCORES:
            raise UsageError(f"--scores is {' or '.join(SCORES)}, not {self.activation!r}")

    @property
    def classes(self) -> int:
        """The number of classes."""
        return self.scores[0].stop - self.scores[0].start - self.objectness

    def decode(self, outputs: Outputs, size: Size) -> tuple[Floats, Floats]:
        """Each candidate's box, in the pixels of an input of `size`, and its class scores."""
        boxes = self._corners(read_rows(self.boxes, outputs))
        return _in_pixels(boxes, size, self.fractions, self.y_first), self._scores(outputs)

    def _scores(self, outputs: Outputs) -> Floats:
        scores = read_rows(self.scores, outputs)
        if self.activation:
            scores = SCORES[self.activation](scores)
        return scores[:, 1:] * scores[:, :1] if self.objectness else scores

    def _corners(self, rows: Floats) -> Floats:
        if self.form == "corners":
            return rows
        if self.priors is None:
            return from_centres(rows[:, :2], rows[:, 2:])
        centres, sizes = np.split(self.priors.boxes.astype(np.float64), 2, axis=1)
        if self.form == "dfl":
            if rows.shape[1] > 4:
                rows = softmax(rows.reshape(len(rows), 4, -1)) @ np.arange(rows.shape[1] // 4)
            before, after = np.split(rows, 2, axis=1)
            return np.concatenate([centres - before * sizes, centres + after * sizes], axis=1)
        offsets = rows * np.repeat(self.priors.variances, 2)
        offsets = np.minimum(offsets, np.repeat([np.inf, LARGEST_LOG_SIZE], 2))
        return decode_offsets(offsets, centres, sizes)


@dataclass(frozen=True)
class DetectionLayout:
    """Where the boxes are of a network that has its own NMS. An unused row has a score of 0."""

    corners: Columns
    scores: Columns
    classes: Columns
    fractions: bool = True
    y_first: bool = False
    centres: bool = False
    """Whether `corners` holds each box's centre and size instead, as for rotated boxes."""

    @classmethod
    def of_rows(cls, output: str, *, fractions: bool = True) -> DetectionLayout:
        """A DetectionOutput's rows: image, class, score and corners."""
        spans = ((3, 7), (2, 3), (1, 2))
        corners, scores, classes = (Columns(output, 7, *span) for span in spans)
        return cls(corners, scores, classes, fractions)

    def decode(self, outputs: Outputs, size: Size) -> tuple[Floats, Floats, Indices]:
        """Each detection's box, in the pixels of an input of `size`, its score and its class."""
        boxes = self.corners.read(outputs)
        boxes = from_centres(boxes[:, :2], boxes[:, 2:]) if self.centres else boxes
        boxes = _in_pixels(boxes, size, self.fractions, self.y_first)
        classes = self.classes.read(outputs).ravel().astype(np.intp)
        return boxes, self.scores.read(outputs).ravel(), classes


def _in_pixels(boxes: Floats, size: Size, fractions: bool, y_first: bool) -> Floats:
    boxes = boxes[:, [1, 0, 3, 2]] if y_first else boxes
    return boxes * (size[::-1] * 2) if fractions else boxes
