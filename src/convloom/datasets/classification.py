"""Datasets with one class for each photo: a folder per class, or a list file."""

from __future__ import annotations

import re
from pathlib import Path

from convloom.datasets.samples import (
    Dataset,
    Faults,
    Sample,
    Truth,
    class_index,
    content_lines,
    listed_photo,
    noting,
)
from convloom.errors import FileError
from convloom.files import read_text
from convloom.vision.photos import is_photo, visible_entries, visible_files

_ROW = re.compile(
    r"""(?P<quote>["']?)(?P<path>.+?)(?P=quote) [\s,;]+
        "?(?P<index>[-+]?\d+(?:\.\d*)?)"? [\s,;]* (?:\s\#.*)?""",
    re.VERBOSE,
)


def read_class_folders(folder: Path) -> Dataset | None:
    """Each subfolder as a class, or None if no subfolder holds a photo."""
    entries = visible_entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    samples = tuple(
        Sample(photo, (Truth(index),), str(subfolder))
        for index, subfolder in enumerate(classes)
        for photo in visible_files(subfolder)
        if is_photo(photo)
    )
    if not samples:
        return None
    loose = [entry for entry in entries if entry.is_file() and is_photo(entry)]
    note = f"{len(loose)} photos in {folder} are in no class's folder, and are left out"
    names = tuple(subfolder.name for subfolder in classes)
    return Dataset(
        folder, "a folder per class", False, samples, names, notes=(note,) if loose else ()
    )


def read_list(listing: Path, faults: Faults = None) -> Dataset:
    """Lines of a photo's path and its class's index."""
    samples = []
    for count, line in content_lines(read_text(listing)):
        with noting(faults):
            samples.append(_read_row(line, listing, f"{listing}, line {count}"))
    return Dataset(listing, "a list file", False, tuple(samples))


def _read_row(line: str, listing: Path, place: str) -> Sample:
    row = _ROW.fullmatch(line)
    if row is None:
        raise FileError(
            f"{place}: expected a photo's path and its class's index, such as "
            f"'val/cat.jpg 281', but found {line[:80]!r}"
        )
    truth = Truth(class_index(row["index"], place))
    return Sample(listed_photo(row["path"], listing, place), (truth,), place)
