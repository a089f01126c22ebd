"""What a small copy of a photo tells: how sharp it is, and which other photos it repeats."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from convloom.datasets.neighbours import find_neighbours
from convloom.vision.photos import Pixels

_SHARPNESS_SIDE = 256
"""About what a network sees of a photo. Blur that is finer than this does it no harm."""
_LEAST_CONTRAST = 8
_DETAIL_SIDE, _OUTLINE_SIDE = 64, 16
_TRIMS = (0.0, 0.03, 0.07)
"""Outlines are also compared with this much cut from each side, to find cropped copies."""
_SUSPECTS, _SUSPECT_CORRELATION = 3, 0.8
"""How many earlier photos are looked at closely for each one, and how alike their outlines are."""
_SIMILAR_CORRELATION = 0.98
_COPY_DIFFERENCE = 0.15
"""Saving again or resizing changes no pixel of a small copy by this share of its contrast."""
_SEARCH_STEPS = (0.04, 0.02, 0.01, 0.005)
_MOST_TRIMMED = 0.2


class Likeness(Enum):
    """How alike two photos are."""

    SAME = "the same pixels"
    COPY = "resized, saved again, brightened, cropped or mirrored"
    SIMILAR = "changed in a small part"


@dataclass(frozen=True, eq=False)
class Look:
    """A photo in a few kilobytes."""

    size: tuple[int, int]
    """Height and width."""
    digest: bytes
    sharpness: float | None
    """The strongest edges' curvature over the contrast. A photo of one level has none."""
    detail: Pixels
    outlines: NDArray[np.float32]
    """A row of unit length for each of `_TRIMS`, and then one for the mirror image."""

    @classmethod
    def of(cls, pixels: Pixels) -> Look:
        """The look of an RGB photo."""
        image = Image.fromarray(pixels)
        image.thumbnail((_SHARPNESS_SIDE, _SHARPNESS_SIDE))
        views = [_shrunk(image, _OUTLINE_SIDE, [trim] * 4) for trim in _TRIMS]
        digest = hashlib.sha256(repr(pixels.shape).encode())
        digest.update(np.ascontiguousarray(pixels).data)
        outlines = np.stack([_unit(view) for view in (*views, views[0][:, ::-1])])
        size = pixels.shape[0], pixels.shape[1]
        return cls(size, digest.digest(), _sharpness(image), _shrunk(image, _DETAIL_SIDE), outlines)


def find_alike(looks: Sequence[Look]) -> list[dict[int, Likeness]]:
    """For each photo, the earlier ones that it resembles, by their positions."""
    found: list[dict[int, Likeness]] = [{} for _ in looks]
    for at, suspects in enumerate(find_neighbours([look.outlines for look in looks], _SUSPECTS)):
        for other, correlation in suspects.items():
            if correlation >= _SUSPECT_CORRELATION and (
                likeness := _compare(looks[at], looks[other])
            ):
                found[at][other] = likeness
    first: dict[bytes, int] = {}
    for position, look in enumerate(looks):
        if first.setdefault(look.digest, position) != position:
            found[position][first[look.digest]] = Likeness.SAME
    return found


def _compare(one: Look, other: Look) -> Likeness | None:
    """Lines the two photos up by trimming their edges, and judges what difference is left."""
    mirrored = one.outlines[-1] @ other.outlines[0] > one.outlines[0] @ other.outlines[0]
    images = Image.fromarray(one.detail[:, :: -1 if mirrored else 1]), Image.fromarray(other.detail)

    def views(trims: NDArray[np.float64]) -> list[NDArray[np.float32]]:
        # An edge's trim comes off the first photo if it is positive, and else off the second.
        pairs = zip(images, (trims.clip(min=0), (-trims).clip(min=0)), strict=True)
        return [_unit(_shrunk(image, _DETAIL_SIDE // 2, cut.tolist())) for image, cut in pairs]

    def correlation(trims: NDArray[np.float64]) -> float:
        return float(np.dot(*views(trims))) if np.abs(trims).max() <= _MOST_TRIMMED else 0.0

    trims, moves = np.zeros(4), np.concatenate([np.eye(4), -np.eye(4)])
    best = correlation(trims)
    for step in _SEARCH_STEPS:
        while max(nearby := [correlation(trims + step * move) for move in moves]) > best:
            best, trims = max(nearby), trims + step * moves[np.argmax(nearby)]
    first, second = views(trims)
    if best < _SIMILAR_CORRELATION:
        return None
    copy = np.abs(first - second).max() < _COPY_DIFFERENCE * np.ptp(first)
    return Likeness.COPY if copy else Likeness.SIMILAR


def _shrunk(image: Image.Image, side: int, trims: Sequence[float] = (0, 0, 0, 0)) -> Pixels:
    left, top, right, bottom = np.multiply(trims, image.size * 2)
    box = left, top, image.width - right, image.height - bottom
    return np.asarray(image.resize((side, side), box=box))


def _unit(pixels: Pixels) -> NDArray[np.float32]:
    """The levels less each colour's mean, at unit length. A flat photo resembles nothing."""
    centred = (pixels - pixels.mean(axis=(0, 1))).reshape(-1)
    length = max(float(np.linalg.norm(centred)), 2 * len(centred) ** 0.5)
    return np.asarray(centred / length, np.float32)


def _sharpness(image: Image.Image) -> float | None:
    grey = np.asarray(image.convert("L"), np.float32)
    contrast = float(np.ptp(np.percentile(grey, (0.5, 99.5))))
    if min(grey.shape) < 3 or contrast < _LEAST_CONTRAST:
        return None
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return float(np.percentile(np.abs(around - 4 * grey[1:-1, 1:-1]), 99.5)) / contrast
