"""Tells a dataset's layout from its files."""

from __future__ import annotations

from pathlib import Path

from convloom.datasets.class_folders import read_class_folders
from convloom.datasets.coco import is_coco, read_coco
from convloom.datasets.lists import is_list, read_list, read_photo_list
from convloom.datasets.locating import PHOTO_FOLDERS, Finder
from convloom.datasets.samples import Dataset, Faults
from convloom.datasets.voc import is_voc, read_voc
from convloom.datasets.yolo import read_yolo
from convloom.errors import FileError
from convloom.files import PathLike, user_path
from convloom.vision.folders import is_photo, photos_among, visible_entries, visible_files

_LAYOUTS = "a folder per class, a list file of 'path index', VOC XML, YOLO text or COCO JSON"
_PARTS = ("annotations", "labels", *PHOTO_FOLDERS)
"""Folders that hold half of a dataset."""


def read_dataset(path: PathLike, faults: Faults = None) -> Dataset:
    """The dataset in a file or folder. It has at least one photo, or else `faults`."""
    location = user_path(path)
    dataset = (_read_folder if location.is_dir() else _read_file)(location, faults)
    if dataset is None or not (dataset.samples or faults):
        raise FileError(f"{path} holds no labelled photos. A dataset is {_LAYOUTS}")
    return dataset


def _read_file(file: Path, faults: Faults) -> Dataset | None:
    if file.suffix.lower() == ".json":
        return read_coco(file, faults)
    if file.is_file() and (is_photo(file) or file.suffix.lower() in (".xml", ".yaml", ".yml")):
        raise FileError(f"{file} is at most a part of a dataset: name the dataset's folder")
    if (photos := read_photo_list(file, faults)) is not None:
        return read_yolo(file, photos, faults, listed=True)
    return read_list(file, faults)


def _read_folder(folder: Path, faults: Faults) -> Dataset | None:
    files = [file for part in (folder, *_other_halves(folder)) for file in visible_files(part)]
    photos = photos_among(files)
    stems = {photo.stem for photo in photos}
    if annotations := [file for file in files if is_voc(file, stems)]:
        return read_voc(folder, annotations, photos, faults)
    if documents := [file for file in files if is_coco(file)]:
        return read_coco(_only(documents, folder, "COCO files"), faults)
    if dataset := read_yolo(folder, photos, faults):
        return dataset
    if lists := [file for file in visible_entries(folder) if is_list(file)]:
        return read_list(_only(lists, folder, "list files"), faults)
    return read_class_folders(folder)


def _other_halves(folder: Path) -> list[Path]:
    """The folders that complete one of only photos, or of only their annotations."""
    absolute = folder.absolute()
    halves = []
    if absolute.name.lower() in _PARTS:
        halves = [each for each in visible_entries(absolute.parent) if each.name.lower() in _PARTS]
    elif absolute.parent.name.lower() == "labels":  # One split's labels.
        halves = [each / absolute.name for each in Finder().entries(absolute.parents[1], "images")]
    return [half for half in halves if half != absolute and half.is_dir()]


def _only(files: list[Path], folder: Path, kind: str) -> Path:
    if len(files) > 1:
        raise FileError(f"{folder} holds several {kind} ({', '.join(map(str, files))}): name one")
    return files[0]
