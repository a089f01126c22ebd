"""Draws labels and boxes on a photo."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convloom.vision.photos import Pixels
from convloom.vision.results import Label, Prediction

_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "Arial.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "PingFang.ttc",
    "msyh.ttc",
)
_NO_SUCH_CHARACTER = "\uffff"
_LONGEST_NAME = 40
_Colour = tuple[int, ...]


def annotate(photo: Pixels, prediction: Prediction) -> Pixels:
    """A copy of the photo with its boxes, or with its labels in the corner."""
    image = Image.fromarray(photo).copy()
    draw = ImageDraw.Draw(image)
    size = max(11, (image.width + image.height) // 80)
    boxes = prediction.boxes or []
    for box in reversed(boxes):  # The best is drawn last, on top.
        draw.rectangle(box.xyxy, outline=_colour(box.index), width=max(2, size // 6))
    captions = _Captions(draw, image.size, size)
    for box in boxes:
        captions.add(box, box.xyxy[0], box.xyxy[1], _colour(box.index))
    for label in prediction.labels or []:
        captions.add(label, 0, 0, (255, 255, 255))
    return np.array(image)


def _colour(index: int) -> _Colour:
    """Light enough for black text. Steps of the golden ratio keep neighbours' hues apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.6, 1))


class _Captions:
    """Places captions, best first, so that none hides another."""

    def __init__(self, draw: ImageDraw.ImageDraw, bounds: tuple[int, int], size: int) -> None:
        self._draw, self._bounds, self._size = draw, bounds, size
        self._taken: list[tuple[float, float, float]] = []

    def add(self, found: Label, x: float, y: float, colour: _Colour) -> None:
        """A caption just above a point, or else in the first free line below that."""
        name = " ".join(found.label.split())[:_LONGEST_NAME]
        font = _font_for(name, self._size)
        if font is None:  # The class's number says more than a row of empty squares.
            name, font = f"class {found.index}", _font_for("", self._size)
        text, margin, height = f"{name} {found.score:.2f}", self._size // 4, self._size * 7 // 5
        width = self._draw.textlength(text, font=font) + 2 * margin
        left, top = max(0, min(x, self._bounds[0] - width)), max(0, round(y) - height)
        for other_top, other_left, other_right in sorted(self._taken):
            if other_left < left + width and left < other_right and abs(other_top - top) < height:
                top = round(other_top) + height
        if top < self._bounds[1]:
            self._taken.append((top, left, left + width))
            self._draw.rectangle((left, top, left + width, top + height - 1), fill=colour)
            self._draw.text((left + margin, top + margin // 2), text, fill=(0, 0, 0), font=font)


@lru_cache(maxsize=4096)
def _font_for(text: str, size: int) -> Any:
    """The first font that has every character of the text, or None."""
    for font in _fonts(size):
        if text.isascii():
            return font
        if isinstance(font, ImageFont.FreeTypeFont):
            missing = _glyph(font, _NO_SUCH_CHARACTER)
            if all(_glyph(font, each) != missing for each in text if not each.isascii()):
                return font
    return None


def _glyph(font: ImageFont.FreeTypeFont, character: str) -> bytes:
    return bytes(font.getmask(character))


def _fonts(size: int) -> Iterator[Any]:
    with suppress(TypeError):  # Pillow has a scalable font of its own from 10.1.
        yield ImageFont.load_default(size)
    for name in _SYSTEM_FONTS:
        if font := _system_font(name, size):
            yield font
    yield ImageFont.load_default()


@lru_cache(maxsize=256)
def _system_font(name: str, size: int) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(name, size)
    except (OSError, ImportError):
        return None
