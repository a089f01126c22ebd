"""Reads any kind of image as upright 8-bit RGB, with any transparency shown on white."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from convloom.errors import FileError, UsageError
from convloom.files import PathLike, reading
from convloom.limits import IMAGE_PIXELS, IMAGE_SIDE
from convloom.machine import fits_in_memory

Pixels = NDArray[np.uint8]
"""Height x width x channels."""
ImageLike = PathLike | Image.Image | np.ndarray

_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 0x0100, 0x0101, 0x0112
_SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_MODES_WITH_ALPHA = ("RGBA", "RGBa", "LA", "La", "PA")
_GREY_STEPS = {"L;2": 85, "L;4": 17}
"""By Pillow's raw mode, what one level of a shallow grey PNG becomes."""
_STRIP_PIXELS = 1 << 20
_BYTES_PER_PIXEL = 7
"""Four in Pillow, and three in the array."""
# What Pillow raises for a file of another format, and for a damaged one.
_OTHER_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)
_DAMAGE = (*_OTHER_FORMAT, OSError, ValueError, EOFError, Image.DecompressionBombError)


def read_image(image: ImageLike) -> Pixels:
    """A path, a Pillow image or an RGB or RGBA array, as height x width x 3 bytes."""
    if isinstance(image, np.ndarray):
        return _from_array(image)
    if isinstance(image, Image.Image):
        name = getattr(image, "filename", None) or "the image"
        check_image_size(name, image.height, image.width)
        with _naming(name):
            return _from_pillow(image)
    if not isinstance(image, str | os.PathLike):
        raise UsageError(
            f"an image is a path, a Pillow image or an RGB array, not a {type(image).__name__}"
        )
    with open_image(image) as opened:
        return _decoded(opened, image)


def decode_image(content: bytes, name: str) -> Pixels:
    """`read_image` for a file's content. `name` is for messages."""
    with _naming(name):
        return _decoded(_header(io.BytesIO(content), name), name)


@contextmanager
def open_image(path: PathLike) -> Iterator[Image.Image]:
    """An image that is within the limits, with only its header read. Damage raises `FileError`."""
    with reading(path) as file, _naming(path):
        yield _header(file, path)


def image_size(path: Path) -> tuple[int, int]:
    """The upright height and width of an image."""
    with open_image(path) as image:
        width, height = _stored_size(image)
        return (width, height) if orientation(image) in _SIDEWAYS else (height, width)


def orientation(image: Image.Image) -> Any:
    """The EXIF orientation, which is 1 for an image that is stored upright."""
    return image.getexif().get(_ORIENTATION_TAG, 1)


def check_image_size(name: object, height: int, width: int) -> None:
    """Refuses an image or a video frame that is past the limits."""
    if height * width > IMAGE_PIXELS or max(height, width) > IMAGE_SIDE:
        raise FileError(
            f"{name} is {width:,} by {height:,} pixels, and the limit is {IMAGE_PIXELS:,} in all "
            f"and {IMAGE_SIDE:,} a side: scale it down, or cut it into parts"
        )


@contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise FileError(
            f"{name} is not an image, or is damaged: give a JPEG, PNG or similar file"
        ) from error
    except _DAMAGE as error:
        raise FileError(
            f"cannot decode the image {name} ({error}): replace it or leave it out"
        ) from error


def _header(file: IO[bytes], name: object) -> Image.Image:
    """Like `Image.open`, but with our size limit.

    Pillow's limit refuses a phone's 200 megapixels, and can be changed only for the whole process.
    """
    start = file.read(16)
    for register_formats in (Image.preinit, Image.init):
        register_formats()
        for kind in list(Image.ID):
            read, accepts = Image.OPEN[kind]
            with suppress(*_OTHER_FORMAT):
                verdict = accepts is None or accepts(start)
                # Text says why a format cannot be read. EPS is a program, which Pillow would run.
                if verdict and not isinstance(verdict, str) and kind != "EPS":
                    file.seek(0)
                    image = read(file, "")
                    check_image_size(name, image.height, image.width)
                    return image
    raise UnidentifiedImageError("it is in no known format")


def _stored_size(image: Image.Image) -> tuple[int, int]:
    """Width and height before any turn, which some versions of Pillow apply to a TIFF's `size`."""
    tags = getattr(image, "tag_v2", None)
    return (tags[_WIDTH_TAG], tags[_HEIGHT_TAG]) if tags else image.size


def _decoded(image: Image.Image, name: object) -> Pixels:
    needed_bytes = image.width * image.height * _BYTES_PER_PIXEL
    if not fits_in_memory(needed_bytes):
        raise FileError(
            f"{name} is {image.width:,} by {image.height:,} pixels, which need about "
            f"{needed_bytes / 1e9:.1f} GB, past the limit of the free memory: scale it down"
        )
    if image.format == "TIFF":  # Its reader applies Pillow's limit again, unless it is given room.
        image.im = Image.new(image.mode, _stored_size(image)).im
    return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Pixels:
    tiles = getattr(image, "tile", None)
    raw_mode = str(tiles[0][3]) if tiles and image.format == "PNG" else None
    if image.format == "PPM" and image.mode == "I":
        raw_mode = "I;16B"
    image.load()
    if image.format != "TIFF" and orientation(image) != 1:  # Loading turns a TIFF.
        image = _upright(image)
    return _as_rgb(image, raw_mode)


def _upright(image: Image.Image) -> Image.Image:
    # `exif_transpose` rewrites all EXIF data, and fails on the mistyped tags of some cameras.
    bare = image.copy()
    bare.info = {"transparency": image.info["transparency"]} if "transparency" in image.info else {}
    bare.getexif()[_ORIENTATION_TAG] = orientation(image)
    return ImageOps.exif_transpose(bare)


def _as_rgb(image: Image.Image, raw_mode: str | None) -> Pixels:
    """The pixels as a viewer shows them on white. `raw_mode` is the file's, if it is known."""
    key = image.info.get("transparency")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255 instead of scaling it.
        levels = np.asarray(image)
        shallow = image.mode == "I" and raw_mode != "I;16B" and levels.max(initial=0) <= 255
        pixels = _from_array(levels if shallow else levels.clip(0, 65535).astype(np.uint16))
        if isinstance(key, int):
            pixels[levels == key] = 255
        return pixels
    if image.mode == "F" or 0 in image.size:
        return _from_array(np.asarray(image))
    # Pillow brings a PNG's levels to 8 bits, but not the level that stands for transparent.
    if isinstance(key, tuple) and (raw_mode == "RGB;16B" or max(key) > 255):
        key = tuple(level >> 8 for level in key)
    elif isinstance(key, int) and raw_mode in _GREY_STEPS:
        key = min(key * _GREY_STEPS[raw_mode], 255)
    in_palette = image.palette is not None and image.palette.mode == "RGBA"
    transparent = key is not None or in_palette or image.mode in _MODES_WITH_ALPHA
    # In strips, since each step makes a copy.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if key is not None:
            strip.info["transparency"] = key
        if transparent:
            strip = _on_white(strip)
        pixels[top : top + rows] = np.asarray(strip.convert("RGB"))
    return pixels


def _on_white(image: Image.Image) -> Image.Image:
    straight = image.convert("LA") if image.mode == "La" else image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), straight.convert("RGBA"))


def _from_array(array: NDArray[Any]) -> Pixels:
    pixels = array[:, :, None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise UsageError(
            f"an image's array is height x width x 3, but this one has shape {array.shape}. "
            "To feed the model's own input tensor, call run"
        )
    check_image_size("the image", *pixels.shape[:2])
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        pixels = pixels >> 8
    elif pixels.dtype != np.uint8:
        _check_levels(pixels[:, :, :3], "values")
        if pixels.shape[2] == 4:
            _check_levels(pixels[:, :, 3], "alpha values")
        pixels = np.rint(pixels)
    levels = np.ascontiguousarray(pixels, np.uint8)
    if levels.shape[2] == 4:
        return _as_rgb(Image.fromarray(levels), None)
    return levels if levels.shape[2] == 3 else levels.repeat(3, axis=2)


def _check_levels(pixels: NDArray[Any], what: str) -> None:
    """Refuses numbers that may not be levels of 0 to 255, such as floats of 0 to 1."""
    if pixels.dtype.kind not in "iuf":
        raise UsageError(f"an image's array holds {pixels.dtype}: convert it to uint8")
    low, high = pixels.min(), pixels.max()
    if not (low >= 0 and high <= 255) or (pixels.dtype.kind == "f" and 0 < high <= 1):
        raise UsageError(
            f"an image's {pixels.dtype} {what} run from {low:g} to {high:g}: "
            "scale them to 0-255 and convert them to uint8"
        )
