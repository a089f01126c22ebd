"""YOLO text: for each photo, lines of a class and a box's centre and size as fractions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from convloom.datasets.locating import PHOTO_FOLDERS, Finder
from convloom.datasets.samples import Dataset, Faults, Sample, Truth, class_index, noting, number
from convloom.datasets.yolo_names import find_class_names
from convloom.errors import FileError
from convloom.files import read_text
from convloom.vision.folders import visible_entries
from convloom.vision.photos import photo_size

_LIKE_A_BOX = re.compile(r"^\d+\s+0?\.\d|(?:[\s,;]+[-+]?[\d.][\d.eE+-]*){4}")
_LARGEST_FRACTION = 1.5
"""Boxes overhang their photos a little, but a larger value is in pixels or percent."""


def read_yolo(
    path: Path, photos: Sequence[Path], faults: Faults = None, *, listed: bool = False
) -> Dataset | None:
    """The photos with their labels, or None if none has a label file.

    A photo without a file shows no object. But unless the user `listed` the photos, a folder
    in which none has a file is not part of the dataset.
    """
    files = _label_files(photos)
    # Text files beside photos may be captions or notes.
    if not any(listed or f.parent != photo.parent or _has_boxes(f) for photo, f in files.items()):
        return None
    labelled = {photo.parent for photo in files}
    kept = [photo for photo in photos if listed or photo.parent in labelled]
    label_folders = sorted({file.parent for file in files.values()})
    notes = []
    if len(kept) < len(photos):
        notes.append(f"{len(photos) - len(kept)} photos in folders without labels are left out")
    if len(files) < len(kept):
        notes.append(f"{len(kept) - len(files)} photos have no label file, and count as empty")
    if not listed:
        _refuse_orphans(label_folders, set(files.values()), faults)
        if len(label_folders) > 1:
            notes.append(f"labels come from all of {', '.join(map(str, label_folders))}")
    samples = []
    for photo in kept:
        with noting(faults):
            file = files.get(photo)
            truths = _read_labels(file, photo, strict=faults is None) if file else ()
            samples.append(Sample(photo, truths, str(file or photo)))
    names = find_class_names(label_folders[0], path if path.is_dir() else path.parent)
    return Dataset(path, "YOLO text", True, tuple(samples), names, notes=tuple(notes))


def _label_files(photos: Sequence[Path]) -> dict[Path, Path]:
    """Each photo's text file: in the `labels` twin of its `images` folder, or else beside it."""
    finder, found = Finder(), {}
    places = {folder: (*_twins(folder, finder), folder) for folder in {p.parent for p in photos}}
    for photo in photos:
        name = f"{photo.stem}.txt"
        if files := [file for each in places[photo.parent] for file in finder.entries(each, name)]:
            found[photo] = max(files, key=lambda file: file.stem == photo.stem)
    return found


def _twins(folder: Path, finder: Finder) -> list[Path]:
    absolute = folder.absolute()
    for ancestor in (absolute, *absolute.parents):
        if ancestor.name.lower() in PHOTO_FOLDERS:
            siblings = finder.entries(ancestor.parent, "labels")
            return [sibling / absolute.relative_to(ancestor) for sibling in siblings]
    return []


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold more than a comment."""
    for count, line in enumerate(read_text(file).split("\n"), start=1):
        if content := line.partition("#")[0].strip():
            yield count, content


def _has_boxes(file: Path) -> bool:
    try:
        return any(_LIKE_A_BOX.search(line[:200]) for _, line in _lines(file))
    except FileError:
        return False


def _refuse_orphans(folders: Sequence[Path], used: set[Path], faults: Faults) -> None:
    for file in (file for folder in folders for file in visible_entries(folder)):
        if file.suffix.lower() == ".txt" and file not in used:
            try:
                rows = _read_rows(file, strict=True)
            except FileError:
                continue  # A stray text file, or the list of class names.
            with noting(faults):
                if rows:
                    raise FileError(
                        f"the labels {file} have no photo: add the photo or remove them"
                    )


def _read_labels(file: Path, photo: Path, *, strict: bool) -> tuple[Truth, ...]:
    height = width = 1
    with noting(None if strict else []):
        height, width = photo_size(photo)
    return tuple(
        Truth(
            index,
            ((x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height),
        )
        for index, (x, y, w, h) in _read_rows(file, strict=strict)
    )


def _read_rows(file: Path, *, strict: bool) -> list[tuple[int, list[float]]]:
    rows = []
    for count, line in _lines(file):
        place = f"{file}, line {count}"
        first, *rest = line.split()
        if len(rest) != 4:
            raise FileError(
                f"{place}: expected 'class x y width height' with spaces between, "
                f"but found {line[:80]!r}"
            )
        box = [number(value, place) for value in rest]
        in_pixels = min(box) > _LARGEST_FRACTION
        if in_pixels or (strict and (max(map(abs, box)) > _LARGEST_FRACTION or min(box[2:]) < 0)):
            raise FileError(
                f"{place}: the box {' '.join(rest)} is not in fractions of the photo. "
                "Divide by its width and height"
            )
        rows.append((class_index(first, place), box))
    return rows
