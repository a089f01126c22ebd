"""The resizes that networks are trained with."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from convloom.vision.images import Pixels

_ONE = 2048
"""OpenCV's interpolation weights have 11 fractional bits."""
_LARGEST_WHOLE_PIXELS = 1 << 24
_WIDE, _TALL = 8, 100


def resize_bilinear(image: Pixels, size: tuple[int, int], rows: range, columns: range) -> Pixels:
    """Some rows and columns of the image at `size`, bit for bit as `cv2.resize` gives them.

    Unlike Pillow's bilinear resize, this does not filter when it shrinks.
    """
    return scale_bilinear(
        image, (size[0] / image.shape[0], size[1] / image.shape[1]), rows, columns
    )


def scale_bilinear(
    image: NDArray[Any], factors: tuple[float, float], rows: range, columns: range
) -> NDArray[Any]:
    """`resize_bilinear` by a vertical and a horizontal factor. Only uint8 stays an integer."""
    top, down = _taps(factors[0], rows)
    left, across = _taps(factors[1], columns)
    across[(left < 0) | (left >= image.shape[1] - 1)] = 0
    if image.dtype != np.uint8:
        return _between(_between(image, left, across[:, None], 1), top, down[:, None, None], 0)
    left_weight, right_weight = (each[:, None] for each in _weights(across))

    def blend(row: NDArray[np.intp], weight: NDArray[np.int32]) -> NDArray[np.int32]:
        near, far = _pairs(image, row, left)
        line = near * left_weight + far * right_weight
        # OpenCV drops these bits to stay within 16-bit vector lanes.
        blended: NDArray[np.int32] = ((line >> 4) * weight[:, None, None]) >> 16
        return blended

    top_weight, bottom_weight = _weights(down)
    return ((blend(top, top_weight) + blend(top + 1, bottom_weight) + 2) >> 2).astype(np.uint8)


def resize_bicubic(image: Pixels, size: tuple[int, int], rows: range, columns: range) -> Pixels:
    """Some rows and columns of the image at `size`, by Pillow's filtering bicubic resize."""
    return _by_pillow(image, size, rows, columns, "BICUBIC")


def resize_antialiased(image: Pixels, size: tuple[int, int], rows: range, columns: range) -> Pixels:
    """Like `resize_bicubic` with Pillow's antialiased bilinear filter, as torchvision uses."""
    return _by_pillow(image, size, rows, columns, "BILINEAR")


def _by_pillow(
    pixels: Pixels, size: tuple[int, int], rows: range, columns: range, name: str
) -> Pixels:
    image = Image.fromarray(pixels)
    kernel = getattr(getattr(Image, "Resampling", Image), name)  # The enum came with Pillow 9.1.
    window = (columns.start, rows.start, columns.stop, rows.stop)
    left, top, right, bottom = 0, 0, *image.size
    if size[0] * size[1] > _LARGEST_WHOLE_PIXELS:
        # Nearly the same values, without blowing a sliver of an image up to gigabytes.
        left, top, right, bottom = np.array(window, float) * (image.size * 2) / (size[::-1] * 2)
        size, window = (len(rows), len(columns)), (0, 0, len(columns), len(rows))
    # Each pass rounds, so their order counts. This is Pillow 13's, whichever Pillow is installed.
    fewer_rows, fewer_columns = image.height - size[0], image.width - size[1]
    rows_first = fewer_rows > (
        0 if image.height > _TALL * image.width else max(0, 2 * fewer_columns)
    )
    for vertical in (rows_first, not rows_first):
        if vertical:
            image = image.resize((image.width, size[0]), kernel, (0, top, image.width, bottom))
        else:
            image = image.resize((size[1], image.height), kernel, (left, 0, right, image.height))
    return np.array(image.crop(window))


def _pairs(image: Pixels, rows: NDArray[np.intp], left: NDArray[np.intp]) -> list[Pixels]:
    """In those rows, the pixels at `left` and the ones next to them."""
    sides = (left, left + 1)
    if image.shape[1] > _WIDE * image.shape[0]:  # Its few long rows would each be copied often.
        return [image.take(each, 1, mode="clip").take(rows, 0, mode="clip") for each in sides]
    lines = image.take(rows, 0, mode="clip")
    return [lines.take(each, 1, mode="clip") for each in sides]


def _between(
    image: NDArray[Any], before: NDArray[np.intp], distance: NDArray[np.float32], axis: int
) -> NDArray[Any]:
    near, far = (image.take(before + step, axis=axis, mode="clip") for step in (0, 1))
    blended: NDArray[Any] = near * (1 - distance) + far * distance
    return blended


def _taps(factor: float, wanted: range) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each wanted pixel, the source pixel before it and the distance from that one."""
    centres = np.arange(wanted.start, wanted.stop) + 0.5
    position = (centres * (1 / factor) - 0.5).astype(np.float32)
    before = np.floor(position)
    return before.astype(np.intp), position - before


def _weights(distance: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    near, far = np.rint((1 - distance) * _ONE), np.rint(distance * _ONE)
    return near.astype(np.int32), far.astype(np.int32)
