"""`Preprocess.pixels`, by the native runtime."""

from __future__ import annotations

import ctypes

import numpy as np

from convloom.native.library import Image
from convloom.native.lowering import preprocess_words
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement, Preprocess

FORMATS = "rgb", "bgr", "yuyv"
"""In the order of `convloom_format`."""


def resized(
    library: ctypes.CDLL, steps: Preprocess, image: Pixels, pixel_format: str = "rgb"
) -> tuple[Pixels, Placement]:
    """The image at the input's size and in its channel order, and where it lies there."""
    height, width, depth = image.shape
    if image.strides[1:] != (depth, 1) or image.strides[0] < width * depth:
        image = image.copy()
    words, pairs = np.array(preprocess_words(steps), np.uint32), np.empty((4, 2), np.int64)
    scratch = np.empty(library.loom_resize_bytes(words.ctypes.data, width) // 8 + 1, np.float64)
    pixels = np.empty((*steps.size, len(steps.mean)), np.uint8)
    source = Image(image.ctypes.data, width, height, image.strides[0], FORMATS.index(pixel_format))
    addresses = (array.ctypes.data for array in (scratch, pixels, pairs))
    library.loom_resize(words.ctypes.data, source, *addresses)
    return pixels, Placement(*((rows, columns) for rows, columns in pairs.tolist()))
