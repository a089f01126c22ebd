"""A dataset that has a folder for each class."""

from __future__ import annotations

from pathlib import Path

from convloom.datasets.locating import as_text
from convloom.datasets.samples import Dataset, Sample, Truth
from convloom.vision.folders import is_photo, visible_entries, visible_files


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
    names = tuple(as_text(subfolder.name) for subfolder in classes)
    return Dataset(
        folder, "a folder per class", False, samples, names, notes=(note,) if loose else ()
    )
