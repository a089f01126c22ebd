"""Tells a dataset's layout from its files."""

from __future__ import annotations

from pathlib import Path

from convloom.datasets.classification import read_class_folders, read_list
from convloom.datasets.coco import is_coco, read_coco
from convloom.datasets.samples import Dataset, Faults, content_lines, listed_photo, noting
from convloom.datasets.voc import is_voc, read_voc
from convloom.datasets.yolo import read_yolo
from convloom.errors import FileError
from convloom.files import PathLike, read_text, user_path
from convloom.vision.photos import is_photo, visible_entries, visible_files

_LAYOUTS = "a folder per class, a list file of 'path index', VOC XML, YOLO text or COCO JSON"
_PARTS = ("annotations", "labels", "images", "jpegimages")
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
    lines = content_lines(read_text(file))
    if all(is_photo(Path(line)) for _, line in lines):  # Darknet's list of photos.
        photos = []
        for count, line in lines:
            with noting(faults):
                photos.append(listed_photo(line, file, f"{file}, line {count}"))
        return read_yolo(file, photos, faults, listed=True)
    return read_list(file, faults)


def _read_folder(folder: Path, faults: Faults) -> Dataset | None:
    files = visible_files(folder)
    absolute = folder.absolute()
    if absolute.name.lower() in _PARTS:
        halves = [each for each in visible_entries(absolute.parent) if each.name.lower() in _PARTS]
        files += [
            file
            for half in halves
            if half != absolute and half.is_dir()
            for file in visible_files(half)
        ]
    elif absolute.parent.name == "labels":  # One split's labels.
        twin = absolute.parent.with_name("images") / absolute.name
        files += visible_files(twin) if twin.is_dir() else []
    photos = [file for file in files if is_photo(file)]
    stems = {photo.stem for photo in photos}
    if annotations := [file for file in files if is_voc(file, stems)]:
        return read_voc(folder, annotations, photos, faults)
    if documents := [file for file in files if is_coco(file)]:
        if len(documents) > 1:
            raise FileError(
                f"{folder} holds several COCO files ({', '.join(map(str, documents))}): name one"
            )
        return read_coco(documents[0], faults)
    if dataset := read_yolo(folder, photos, faults):
        return dataset
    if lists := [file for file in visible_entries(folder) if _is_list(file)]:
        if len(lists) > 1:
            raise FileError(
                f"{folder} holds several list files ({', '.join(map(str, lists))}): name one"
            )
        return read_list(lists[0], faults)
    return read_class_folders(folder)


def _is_list(file: Path) -> bool:
    """Whether a file starts as a list of `path index` does."""
    if file.suffix.lower() != ".txt" or not file.is_file():
        return False
    try:
        lines = content_lines(read_text(file))
    except FileError:
        return False
    words = lines[0][1].split() if lines else []
    return len(words) > 1 and words[-1].isdigit() and is_photo(Path(words[-2]))
