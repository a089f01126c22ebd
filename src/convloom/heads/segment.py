"""The head `segment`: a class for each pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from convloom.errors import UsageError
from convloom.graph.core import Array, Graph
from convloom.graph.ops.elementwise import Softmax
from convloom.graph.ops.ranking import TopK
from convloom.heads.base import Agreement, Flags, Head, Limits, Outputs, Score, Size, Trial
from convloom.heads.detection.extras import covers, find_prototypes
from convloom.heads.evidence import Evidence
from convloom.heads.mean_iou import score_classes
from convloom.heads.probe import value_producer
from convloom.vision.drawing import draw_classes
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement, Preprocess
from convloom.vision.results import Prediction

DEFAULT_THRESHOLD = 0.5
"""The probability above which a pixel of a lone channel is foreground."""
_VALUES = ("scores", "indices", "logit", "probability")
_COARSEST_STRIDE = 8
"""A coarser map may be a classifier's, before its pooling."""
_WIDE_NOISE = 8.0
"""Sums of up to this size stay within 0 and 1 only after a sigmoid, a clip or a comparison."""
_VALUES_AT_ONCE = 1 << 20
_LEAST_SHARE, _LEAST_OVERLAP = 0.01, 0.75
"""A quantized model must keep each class that covers this share of the image, to this IoU."""

_Classes = NDArray[np.int32]


@dataclass(frozen=True, kw_only=True)
class Segment(Head):
    """Enlarges the scores bilinearly to the image, and gives each pixel its best class."""

    name = "segment"
    scored_by = "classes"
    metric = "mean IoU"

    values: str = "scores"
    """What the map holds: `scores` of any kind for each class, the best classes' `indices`, or the
    foreground's `logit` or `probability`. The foreground is class 1 of two."""
    channels_last: bool = False

    def __post_init__(self) -> None:
        if self.values not in _VALUES:
            raise UsageError(f"a map of classes holds {' or '.join(_VALUES)}, not {self.values!r}")

    @classmethod
    def recognise(cls, model: Evidence) -> Head | None:
        """Depths, heat maps and restored images have the same shapes, so more must be shown."""
        if model.task not in (None, "semantic") or not (layout := _find_map(model)):
            return None
        channels, last = layout
        (shape,), size = model.shapes.values(), model.image_size(cls.name)
        fine = math.prod(shape) // channels >= math.prod(side // _COARSEST_STRIDE for side in size)
        stated = model.task or len(model.labels) == channels
        if fine and (
            stated or _ends_in_softmax(model.graph, channels) or _choices(model, channels)
        ):
            return _head(model, channels, last)
        return None

    @classmethod
    def from_flags(cls, model: Evidence, flags: Flags, known: Head | None) -> Head:
        model.image_size(cls.name)
        if layout := _find_map(model) or _find_scaled_map(model):
            return _head(model, *layout)
        raise UsageError(
            "--head segment needs a lone output that is a map of the whole image, but the model "
            f"has {model.listing}. Choose one with --outputs, or another --head"
        )

    def fits(self, graph: Graph) -> bool:
        shapes = [graph.types[name].shape for name in graph.outputs]
        if len(shapes) != 1 or len(shapes[0]) not in (3, 4) or shapes[0][0] != 1:
            return False
        channels = shapes[0][3 if self.channels_last else 1] if len(shapes[0]) == 4 else 1
        if self.values == "scores":
            return channels == self.classes
        return channels == 1 and (self.classes == 2 or self.values == "indices")

    def framed(self, steps: Preprocess) -> Preprocess:
        return replace(steps, resize="stretch") if steps.resize == "crop" else steps

    @property
    def unreported_class(self) -> int | None:
        return 0 if self.classes == 2 else None

    def label(self, index: int) -> str:
        if self.labels or self.values in ("scores", "indices"):
            return super().label(index)
        return ("background", "foreground")[index]

    def check_placement(self, placement: Placement) -> None:
        if min(placement.offset) < 0:
            raise UsageError(
                "a crop hides the image's edges from the model, and every pixel needs a class: "
                "give --resize stretch or --resize letterbox"
            )

    def decode(self, outputs: Outputs, placement: Placement, limits: Limits) -> Prediction:
        maps = self._maps(outputs, limits.threshold)
        rows, columns = (_positions(placement, axis, maps.shape[axis]) for axis in (0, 1))
        if self.values == "indices":
            nearest = np.ix_(*((each + 0.5).astype(np.intp) for each in (rows, columns)))
            classes = self._best(maps)[nearest]
        else:
            classes = _best_between(maps, self._best(maps), rows, columns)
        names = tuple(map(self.label, range(self.classes)))
        return Prediction(classes=classes, class_names=names)

    def describe(self, prediction: Prediction, heading: str) -> list[str]:
        counts = np.bincount(np.asarray(prediction.classes).ravel())
        present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        return [heading] + [
            f"  {counts[index] / counts.sum():6.1%} of the pixels  {self.label(index)}"
            for index in present
        ]

    def draw(self, image: Pixels, prediction: Prediction) -> Pixels:
        names = [self.label(index) for index in range(self.classes)]
        plain = not self.labels or self.classes == 2 or "background" in names[0].lower()
        return draw_classes(image, np.asarray(prediction.classes), names, first=int(plain))

    def score(self, trial: Trial, limits: Limits) -> Score:
        return score_classes(self, trial, limits)

    def agreement(self, size: Size | None) -> Agreement:
        return self._classes_kept

    def _classes_kept(self, exact: Outputs, got: Outputs) -> tuple[int, int]:
        wanted, found = (self._best(self._maps(each, None)) for each in (exact, got))
        large = np.flatnonzero(np.bincount(wanted.ravel()) >= _LEAST_SHARE * wanted.size)
        pairs = ((wanted == index, found == index) for index in large)
        kept = [(a & b).sum() >= _LEAST_OVERLAP * (a | b).sum() for a, b in pairs]
        return int(sum(kept)), len(kept)

    def cells(self, outputs: Outputs) -> Array:
        """The output as rows x columns x channels."""
        (tensor,) = outputs.values()
        if tensor.ndim == 3:
            return tensor[0, :, :, None]
        maps: Array = tensor[0] if self.channels_last else np.moveaxis(tensor[0], 0, -1)
        return maps

    def _maps(self, outputs: Outputs, threshold: float | None) -> Array:
        """`cells`, where a background gets the threshold as its score."""
        maps = self.cells(outputs)
        if self.values in ("scores", "indices"):
            return maps
        level = DEFAULT_THRESHOLD if threshold is None else threshold
        if self.values == "logit":
            level = math.log(max(level, 1e-30) / max(1 - level, 1e-30))
        return np.dstack([np.full_like(maps, level), maps])

    def _best(self, maps: Array) -> _Classes:
        best = (
            maps[..., 0].clip(0, self.classes - 1) if self.values == "indices" else maps.argmax(2)
        )
        return np.asarray(best, np.int32)


def _find_map(model: Evidence) -> tuple[int, bool] | None:
    """If the lone output is a map of the input: its channels, and whether they come last."""
    shape, *others = model.shapes.values()
    if others or model.size is None or shape[:1] != (1,):
        return None
    if len(shape) == 3:
        return (1, False) if covers(shape[1:], model.size) else None
    found = find_prototypes(model)
    return found[1:] if found else None


def _find_scaled_map(model: Evidence) -> tuple[int, bool] | None:
    """The same for a map at any whole ratio to the input, such as a stride of 14."""
    shape, *others = model.shapes.values()
    if others or model.size is None or len(shape) != 4 or shape[0] != 1:
        return None
    for channels, sides, last in (shape[1], shape[2:], False), (shape[3], shape[1:3], True):
        down, across = map(Fraction, model.size, sides)
        if down == across and 1 in (down.numerator, down.denominator) and min(sides) > 1:
            return channels, last
    return None


def _ends_in_softmax(graph: Graph, channels: int) -> bool:
    node = value_producer(graph, graph.outputs[0])
    if node is None or not isinstance(node.op, Softmax):
        return False
    return graph.types[node.output].shape[node.op.axis] == channels > 1


def _choices(model: Evidence, channels: int) -> int | None:
    """For a map that is an arg max: the number of classes among which it chose."""
    for node in reversed(model.graph.nodes) if channels == 1 else ():
        if isinstance(op := node.op, TopK) and op.positions and op.largest and op.count == 1:
            in_tail = node.output in model.tail().graph.producers
            return model.graph.types[node.inputs[0]].shape[op.axis] if in_tail else None
    return None


def _head(model: Evidence, channels: int, last: bool) -> Segment:
    if channels > 1:
        return Segment(channels, channels_last=last)
    if classes := _choices(model, channels):
        return Segment(classes, values="indices", channels_last=last)
    (name,) = model.graph.outputs
    values = model.tail().run(_WIDE_NOISE)[name]
    squashed = ((values >= 0) & (values <= 1)).all()
    return Segment(2, values="probability" if squashed else "logit", channels_last=last)


def _positions(placement: Placement, axis: int, cells: int) -> NDArray[np.float64]:
    """Where each of the image's pixels lies in a map, in cells from the first cell's centre."""
    side, scale = placement.image[axis], cells / placement.input[axis]
    start, length = placement.offset[axis], placement.resized[axis]
    # The outermost pixels are not blended with a letterbox's bars.
    centres = ((np.arange(side) + 0.5) * length / side).clip(0.5, length - 0.5)
    positions: NDArray[np.float64] = ((start + centres) * scale - 0.5).clip(0, cells - 1)
    return positions


def _best_between(
    maps: Array, best: _Classes, rows: NDArray[np.float64], columns: NDArray[np.float64]
) -> _Classes:
    """The best class of the maps, interpolated at those positions. `best` has each cell's.

    A class that is best at four cells is best between them, so only borders are interpolated.
    """
    top, left = rows.astype(np.intp), columns.astype(np.intp)
    wide = np.pad(best, (0, 1), "edge")
    border = (best != wide[1:, :-1]) | (best != wide[:-1, 1:]) | (best != wide[1:, 1:])
    classes: _Classes = best[top][:, left]
    pixels, step = np.flatnonzero(border[top][:, left]), _VALUES_AT_ONCE // maps.shape[2] + 1
    for start in range(0, len(pixels), step):
        y, x = np.divmod(pixels[start : start + step], len(columns))
        down, across = (rows - top)[y, None], (columns - left)[x, None]
        right = np.minimum(left[x] + 1, maps.shape[1] - 1)
        above, below = (
            maps[row, left[x]] * (1 - across) + maps[row, right] * across
            for row in (top[y], np.minimum(top[y] + 1, len(maps) - 1))
        )
        classes[y, x] = (above * (1 - down) + below * down).argmax(axis=1)
    return classes
