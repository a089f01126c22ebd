"""Finds a model's other files, and tells a model's file from what a failed download leaves."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from convloom.errors import FileError

_NOT_FETCHED = {
    b"version https://git-lfs": "is a Git LFS pointer, so run: git lfs pull",
    b"<!doctype html": "is a web page: download the raw file that the page shows",
    b"<html": "is a web page: download the raw file that the page shows",
}


def check_fetched(*paths: Path | None) -> None:
    """Refuses a file that only stands for the real one. Whoever reads it reports other faults."""
    for path in filter(None, paths):
        with suppress(OSError), path.open("rb") as file:
            start = file.read(256).lstrip().lower()
            for sign, fault in _NOT_FETCHED.items():
                if start.startswith(sign):
                    raise FileError(f"{path} {fault}")


def beside(path: Path, *suffixes: str) -> Path | None:
    """The file in `path`'s folder with its stem and one of these suffixes, in any letter case."""
    stem = path.stem[:-9] if path.name.lower().endswith(".prototxt.txt") else path.stem
    names = [stem + suffix for suffix in suffixes]
    with suppress(OSError):  # A folder may let its files be read, and not be listed.
        others = (each.name for each in sorted(path.parent.iterdir()))
        names += (x for x in others if x.startswith(stem) and x[len(stem) :].lower() in suffixes)
    found = next((path.parent / name for name in names if (path.parent / name).is_file()), None)
    check_fetched(found)
    return found
