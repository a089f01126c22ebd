"""Annotated photos as files, marked so that they are not taken for the user's own."""

from __future__ import annotations

import io
from pathlib import Path

from PIL import Image

from convloom.errors import FileError
from convloom.files import write_bytes
from convloom.vision.photos import Pixels, open_photo

COPY_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_SOFTWARE_TAG, _MARK = 0x0131, "annotated by convloom"


def write_copy(path: Path, pixels: Pixels) -> None:
    """Write the whole photo or nothing, in the one of `COPY_FORMATS` that its name has."""
    exif = Image.Exif()
    exif[_SOFTWARE_TAG] = _MARK
    # Given a real file, Pillow's encoders overlook a write that a full disk cuts short.
    encoded, kind = io.BytesIO(), COPY_FORMATS[path.suffix.lower()]
    Image.fromarray(pixels).save(encoded, kind, quality=92, exif=exif.tobytes())
    write_bytes(path, encoded.getvalue())


def is_copy(path: Path) -> bool:
    """Whether `write_copy` wrote this file."""
    try:
        with open_photo(path) as image:
            return _MARK.encode() in image.info.get("exif", b"")
    except FileError:
        return False
