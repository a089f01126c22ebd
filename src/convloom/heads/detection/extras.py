"""What a YOLO's box may carry after its scores: a mask, key points or an angle."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from convloom.graph.boxes import Floats, Indices
from convloom.graph.core import Graph
from convloom.graph.ops.elementwise import Unary, UnaryKind
from convloom.graph.ops.layout import Transpose
from convloom.heads.base import Outputs, Size
from convloom.heads.detection.box_forms import FARTHEST_CENTRE
from convloom.heads.detection.layouts import Priors
from convloom.heads.evidence import Evidence
from convloom.heads.probe import Columns, read_rows
from convloom.heads.scores import sigmoid
from convloom.vision.packed_masks import PackedMask
from convloom.vision.preprocess import Placement
from convloom.vision.results import Box


@dataclass(frozen=True)
class Masks:
    """Each box's mask is a weighted sum of a few maps, the prototypes, which cover the input."""

    field: ClassVar[str] = "mask"

    coefficients: tuple[Columns, ...]
    prototypes: str
    channels_last: bool = False

    def attach(
        self, boxes: list[Box], rows: Indices, outputs: Outputs, placement: Placement
    ) -> list[Box]:
        """The boxes, which are these rows of the candidates, with their masks."""
        maps = outputs[self.prototypes][0]
        maps = maps if self.channels_last else np.moveaxis(maps, 0, -1)
        weights = read_rows(self.coefficients, outputs)[rows].astype(np.float32)
        return [
            replace(box, mask=cast(Any, _mask(maps, each, box.xyxy, placement)))
            for box, each in zip(boxes, weights, strict=True)
        ]


@dataclass(frozen=True)
class Keypoints:
    """For each point its x, its y and perhaps its score."""

    field: ClassVar[str] = "keypoints"

    points: tuple[Columns, ...]
    scored: bool = True
    fractions: bool = False
    """Whether x and y are fractions of the input, and not in its pixels."""
    cells: Priors | None = None
    """For a model that is cut before its decoding: the cells from which the points are offsets."""

    def decode(self, outputs: Outputs, size: Size, rows: Indices | slice) -> tuple[Floats, Floats]:
        """For these rows: each point's place in the pixels of an input of `size`, and its score."""
        table, each = read_rows(self.points, outputs)[rows], 2 + self.scored
        table = table.reshape(len(table), table.shape[1] // each, each)
        places = table[..., :2]
        scores = table[..., 2:] if self.scored else np.ones((*places.shape[:2], 1))
        if self.cells:
            centres, sizes = np.split(self.cells.boxes[rows, None], 2, axis=2)
            places = centres + (2 * places - 0.5) * sizes
            scores = sigmoid(scores) if self.scored else scores
        return places * (size[::-1] if self.fractions else 1), scores

    def attach(
        self, boxes: list[Box], rows: Indices, outputs: Outputs, placement: Placement
    ) -> list[Box]:
        """The boxes, which are these rows of the candidates, with their points."""
        places, scores = self.decode(outputs, placement.input, rows)
        places = placement.points_to_image(places).clip(0, placement.image[::-1])
        points = np.dstack([places, scores])
        return [replace(box, keypoints=own) for box, own in zip(boxes, points, strict=True)]


@dataclass(frozen=True)
class Angles:
    """How far each box is turned about its centre, in radians, from the x axis towards y."""

    field: ClassVar[str] = "corners"

    angles: Columns


Extra = Masks | Keypoints | Angles
"""Each names the `field` of a `Box` that it fills."""


def find_extra(model: Evidence, rest: Columns, fractions: bool | None = None) -> Extra | None:
    """What the model shows the columns after its scores to be.

    `fractions` gives the units of key points, where no decoding shows them.
    """
    width = rest.stop - rest.start
    if width == 1 and is_rotated(model):
        return Angles(rest)
    if (found := find_prototypes(model)) and found[1] == width:
        return Masks((rest,), found[0], found[2])
    on_zeros = rest.read(model.probe.on_zeros)
    count, each = stated_points(model) or _probed_points(on_zeros)
    if not width or count * each != width:
        return None
    if fractions is None:
        points = on_zeros.reshape(-1, each)
        if not points[:, :2].any() or not (points[:, 2:] > 0).all():
            return None  # They are not decoded.
        fractions = bool(points[:, :2].max() <= FARTHEST_CENTRE)
    return Keypoints((rest,), each == 3, fractions)


def is_rotated(model: Evidence) -> bool:
    """Whether the model turns its boxes, by its metadata or by the sine that this takes."""
    if model.task is not None:
        return model.task == "obb"
    return _has_sine(model.graph) and _has_sine(model.tail().graph)


def find_prototypes(model: Evidence) -> tuple[str, int, bool] | None:
    """The one output that is a map, the number of its channels, and whether they come last."""
    maps = [(name, shape) for name, shape in model.shapes.items() if len(shape) == 4]
    if len(maps) != 1 or model.size is None:
        return None
    ((name, shape),) = maps
    first, last = (covers(sides, model.size) for sides in (shape[2:], shape[1:3]))
    if first and last:
        ops = (node.op for node in model.tail().graph.nodes)
        moved = any(isinstance(op, Transpose) and op.order == (0, 2, 3, 1) for op in ops)
        last = moved and name not in model.probe.maps
    return (name, shape[3 if last else 1], last) if first or last else None


def covers(sides: tuple[int, ...], size: Size) -> bool:
    """Whether a map of these rows and columns is an input of `size` at some stride."""
    strides = (1 << power for power in range(8))
    return any((np.abs(np.divide(size, stride) - sides) < 1).all() for stride in strides)


def stated_points(model: Evidence) -> tuple[int, int] | None:
    """How many key points the metadata states, and how many values each has."""
    stated = re.fullmatch(r"\W*(\d{1,6})\W+([23])\W*", model.metadata.get("kpt_shape", ""))
    return (int(stated[1]), int(stated[2])) if stated and model.task in (None, "pose") else None


def _has_sine(graph: Graph) -> bool:
    ops = (node.op for node in graph.nodes)
    return any(isinstance(op, Unary) and op.kind is UnaryKind.SIN for op in ops)


def _probed_points(on_zeros: Floats) -> tuple[int, int]:
    """`stated_points` by the probe: on zeros all points lie at their cell, and all score a half."""
    for each in (3, 2):
        if on_zeros.size and on_zeros.shape[1] % each == 0:
            points = on_zeros[on_zeros.any(axis=1)].reshape(-1, on_zeros.shape[1] // each, each)
            alike = np.allclose(points, points[:, :1]) and np.allclose(points[..., 2:], 0.5, 0.02)
            if alike and (points[..., 0] != points[..., 1]).any():
                return points.shape[1], each
    return 0, 0


def _mask(
    maps: Floats, weights: Floats, xyxy: tuple[float, ...], placement: Placement
) -> PackedMask:
    """Where the weighted sum of the maps, enlarged bilinearly, is above zero within the box.

    Only the part of the maps under the box is summed.
    """
    left, top, right, bottom = map(math.ceil, xyxy)
    inside = np.zeros((bottom - top, right - left), bool)
    if inside.size:
        rows, down = _interpolation(top, bottom, 0, maps.shape[0], placement)
        columns, across = _interpolation(left, right, 1, maps.shape[1], placement)
        inside = down @ (maps[rows, columns] @ weights) @ across.T > 0
    return PackedMask(placement.image, np.s_[top:bottom, left:right], np.packbits(inside, axis=1))


def _interpolation(
    start: int, stop: int, axis: int, cells: int, placement: Placement
) -> tuple[slice, Floats]:
    """The cells that some of the image's pixels lie in, and each cell's share in each pixel."""
    in_image = np.arange(start, stop) + 0.5
    in_input = in_image * placement.resized[axis] / placement.image[axis] + placement.offset[axis]
    places = np.clip(in_input * cells / placement.input[axis] - 0.5, 0, cells - 1)
    first, last = math.floor(places[0]), math.ceil(places[-1])
    shares = np.maximum(1 - np.abs(places[:, None] - np.arange(first, last + 1)), 0)
    return slice(first, last + 1), shares.astype(np.float32)
