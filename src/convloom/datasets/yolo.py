"""YOLO text: for each photo, lines of a class and a box's centre and size as fractions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convloom.datasets.samples import (
    Dataset,
    Faults,
    Sample,
    Truth,
    class_index,
    content_lines,
    noting,
    number,
)
from convloom.errors import FileError
from convloom.extras import require
from convloom.files import read_text
from convloom.vision.photos import photo_size, visible_entries

_PHOTO_FOLDERS = ("images", "jpegimages")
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
    if not files:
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
    names = _class_names([label_folders[0], path if path.is_dir() else path.parent])
    return Dataset(path, "YOLO text", True, tuple(samples), names, notes=tuple(notes))


def _label_files(photos: Sequence[Path]) -> dict[Path, Path]:
    """Each photo's text file: in the `labels` twin of its `images` folder, or else beside it."""
    by_folder: dict[Path, dict[str, Path]] = {}
    for folder in {photo.parent for photo in photos}:
        by_folder[folder] = {
            file.stem: file
            for place in (folder, *_twins(folder))
            for file in visible_entries(place)
            if file.suffix.lower() == ".txt"
        }
    found = {photo: by_folder[photo.parent].get(photo.stem) for photo in photos}
    return {photo: file for photo, file in found.items() if file}


def _twins(folder: Path) -> list[Path]:
    absolute = folder.absolute()
    for ancestor in (absolute, *absolute.parents):
        if ancestor.name.lower() in _PHOTO_FOLDERS:
            siblings = (ancestor.with_name(name) for name in ("labels", "Labels"))
            twins = (sibling / absolute.relative_to(ancestor) for sibling in siblings)
            return [twin for twin in twins if twin.is_dir()]
    return []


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
    for count, line in content_lines(read_text(file)):
        place = f"{file}, line {count}"
        first, *rest = line.partition("#")[0].split()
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


def _class_names(folders: Sequence[Path]) -> tuple[str, ...]:
    """The names that LabelImg, Darknet or Ultralytics keep with the labels, if there are any."""
    for file in (file for folder in folders for file in visible_entries(folder)):
        if file.name.lower() in ("classes.txt", "classes.names", "obj.names"):
            return tuple(line for _, line in content_lines(read_text(file)))
        if file.name.lower() == "data.yaml":
            yaml = require("yaml")
            try:
                names = yaml.safe_load(read_text(file))["names"]
                return tuple(str(names[index]) for index in range(len(names)))
            except (yaml.YAMLError, LookupError, TypeError) as error:
                raise FileError(f"{file} needs 'names': a list of the classes") from error
    return ()
