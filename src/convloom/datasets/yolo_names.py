"""The classes' names that LabelImg, Darknet or Ultralytics keep with YOLO labels."""

from __future__ import annotations

import re
from pathlib import Path

from convloom.datasets.documents import read_yaml
from convloom.errors import FileError
from convloom.files import read_text
from convloom.vision.folders import visible_entries
from convloom.vision.labels import read_names

_LISTS = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_USUAL_YAML = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_PARTS = ("labels", "images", "train", "val", "valid", "test")
"""Folders within a dataset, whose names may be kept further up."""


def find_class_names(labels: Path, given: Path) -> tuple[str, ...]:
    """The names nearest to a folder of labels or to the one that the user gave, or none."""
    folders = [labels.absolute(), given.absolute()]
    for folder in tuple(folders):
        while re.sub(r"\d+$", "", folder.name.lower()) in _PARTS:
            folders.append(folder := folder.parent)
    for folder in dict.fromkeys(folders):
        found = {file: _read(file) for file in visible_entries(folder) if _holds_names(file)}
        if len(set(found.values())) > 1:
            raise FileError(
                f"{' and '.join(map(str, found))} name different classes: keep the right one"
            )
        if found:
            return next(iter(found.values()))
    return ()


def _holds_names(file: Path) -> bool:
    if file.name.lower() in _LISTS + _USUAL_YAML:
        return True
    try:
        return _is_yaml(file) and bool(re.search(r"^names\s*:", read_text(file), re.MULTILINE))
    except FileError:
        return False


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def _read(file: Path) -> tuple[str, ...]:
    if not _is_yaml(file):
        return read_names(file)
    document = read_yaml(file)
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FileError(
            f"{file} needs 'names': a list of the classes, or each by its number from 0"
        )
    return tuple(names)
