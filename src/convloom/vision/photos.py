"""Finds photos, and reads any kind of photo as upright 8-bit RGB."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from convloom.errors import FileError, UsageError
from convloom.files import PathLike, user_path

Pixels = NDArray[np.uint8]
"""Height x width x channels."""
Photo = PathLike | Image.Image | np.ndarray

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pnm", ".avif"}
)
_UPRIGHT_SWAPS_SIDES = (5, 6, 7, 8)
_ORIENTATION_TAG = 0x0112
# What Pillow's decoders raise for a damaged file.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def visible_files(folder: Path, *, recursive: bool = True) -> list[Path]:
    """A folder's files in order, without the hidden ones that desktops and archives leave."""
    found: list[Path] = []
    visited: set[Path] = set()

    def visit(current: Path) -> None:
        if current.resolve() in visited:  # A link may lead back up the tree.
            return
        visited.add(current.resolve())
        for entry in visible_entries(current):
            if not entry.is_dir():
                found.append(entry)
            elif recursive:
                visit(entry)

    visit(folder)
    return found


def visible_entries(folder: Path) -> list[Path]:
    """The files and folders directly in a folder, in order, without hidden ones."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise FileError(f"cannot read the folder {folder}: {error.strerror}") from error
    return [each for each in entries if not each.name.startswith(".") and each.name != "__MACOSX"]


def is_photo(path: Path) -> bool:
    """Whether a file is named like a photo."""
    return path.suffix.lower() in PHOTO_SUFFIXES


def find_photos(folder: PathLike) -> list[Path]:
    """The photos in a folder and below it, in order. There is at least one."""
    photos = [path for path in visible_files(user_path(folder)) if is_photo(path)]
    if not photos:
        raise FileError(
            f"the folder {folder} holds no photos: name one with .jpg, .png or other image files"
        )
    return photos


def read_photo(photo: Photo) -> Pixels:
    """A path, a Pillow image or an RGB array, as height x width x 3 bytes."""
    if isinstance(photo, np.ndarray):
        return _from_array(photo)
    if not isinstance(photo, str | os.PathLike | Image.Image):
        raise UsageError(
            f"a photo is a path, a Pillow image or an RGB array, not a {type(photo).__name__}"
        )
    try:
        if isinstance(photo, Image.Image):
            return _from_pillow(photo)
        with Image.open(user_path(photo)) as image:
            return _from_pillow(image)
    except _DAMAGE as error:
        raise _unreadable(getattr(photo, "filename", photo), error) from error


def decode_photo(content: bytes, name: str) -> Pixels:
    """The same for the content of the file of that name."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return _from_pillow(image)
    except _DAMAGE as error:
        raise _unreadable(name, error) from error


def photo_size(path: Path) -> tuple[int, int]:
    """The upright height and width of a photo, from its header."""
    try:
        with Image.open(path) as image:
            turned = image.getexif().get(_ORIENTATION_TAG) in _UPRIGHT_SWAPS_SIDES
            return (image.width, image.height) if turned else (image.height, image.width)
    except _DAMAGE as error:
        raise _unreadable(path, error) from error


def _unreadable(name: object, error: Exception) -> FileError:
    if isinstance(error, UnidentifiedImageError):
        return FileError(f"{name} is not a photo, or is damaged: give a JPEG, PNG or similar file")
    if isinstance(error, OSError) and error.strerror:
        return FileError(f"cannot read {name}: {error.strerror}")
    return FileError(f"cannot decode the photo {name} ({error}): replace it or leave it out")


def _from_pillow(image: Image.Image) -> Pixels:
    upright = ImageOps.exif_transpose(image) or image
    if upright.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255 instead of scaling it.
        levels = np.asarray(upright)
        if upright.mode == "I" and levels.max(initial=0) <= 255:
            return _from_array(levels)
        return _from_array(levels.clip(0, 65535).astype(np.uint16))
    if upright.mode == "F":
        return _from_array(np.asarray(upright))
    if "transparency" in upright.info:
        upright = upright.convert("RGBA")
    return _from_array(np.asarray(upright.convert("RGB")))


def _from_array(array: NDArray[Any]) -> Pixels:
    pixels = array[:, :, None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise UsageError(
            f"a photo's array is height x width x 3, but this one has shape {array.shape}. "
            "To feed the model's own input tensor, call run"
        )
    pixels = pixels[:, :, :3]
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        pixels = pixels >> 8
    elif pixels.dtype != np.uint8:
        _check_levels(pixels)
        pixels = np.rint(pixels)
    rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return np.array(rgb, dtype=np.uint8, order="C")


def _check_levels(pixels: NDArray[Any]) -> None:
    """Refuses numbers that may not be levels of 0 to 255, such as floats of 0 to 1."""
    if pixels.dtype.kind not in "iuf":
        raise UsageError(f"a photo's array holds {pixels.dtype}: convert it to uint8")
    low, high = pixels.min(), pixels.max()
    if not (low >= 0 and high <= 255) or (pixels.dtype.kind == "f" and 0 < high <= 1):
        raise UsageError(
            f"a photo's {pixels.dtype} values run from {low:g} to {high:g}: "
            "scale them to 0-255 and convert them to uint8"
        )
