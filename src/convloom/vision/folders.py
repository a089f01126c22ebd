"""Finds the photos in a folder, past what desktops and archives leave there."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from convloom.errors import FileError
from convloom.files import PathLike, user_path
from convloom.limits import NESTING

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pnm", ".avif"}
)
_UNREAD_SUFFIXES = frozenset(
    {".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
)
_LITTER = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "__pycache__"}
)


def visible_entries(folder: Path) -> list[Path]:
    """The files and folders directly in a folder, in order, without hidden ones."""
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    except OSError as error:
        raise FileError(f"cannot read the folder {folder}: {error.strerror}") from error
    return [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _LITTER]


def visible_files(folder: Path) -> list[Path]:
    """The same for the files in a folder and below it."""
    found: list[Path] = []
    visited: set[Path] = set()

    def visit(current: Path, depth: int) -> None:
        if (real := current.resolve()) in visited:  # A link may lead back up the tree.
            return
        if depth > NESTING:
            raise FileError(
                f"{folder} has folders nested deeper than the limit of {NESTING}: move them up"
            )
        visited.add(real)
        for entry in visible_entries(current):
            if entry.is_dir():
                visit(entry, depth + 1)
            else:
                found.append(entry)

    visit(folder, 0)
    return found


def is_photo(path: Path) -> bool:
    """Whether a file is named like a photo."""
    return path.suffix.lower() in PHOTO_SUFFIXES


def photos_among(files: Sequence[Path]) -> list[Path]:
    """The files that are named like photos. The user is told of any in an unread format."""
    if unread := [file for file in files if file.suffix.lower() in _UNREAD_SUFFIXES]:
        logging.getLogger("convloom").warning(
            "photos such as %s are left out (%d in all): convert them to JPEG or PNG",
            unread[0],
            len(unread),
        )
    return [file for file in files if is_photo(file)]


def find_photos(folder: PathLike) -> list[Path]:
    """The photos in a folder and below it, in order. There is at least one."""
    photos = photos_among(visible_files(user_path(folder)))
    if not photos:
        raise FileError(
            f"the folder {folder} holds no photos: name one with .jpg, .png or other image files"
        )
    return photos
