"""PASCAL VOC: an XML file for each photo, with named boxes in pixels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from convloom.datasets.samples import Dataset, Faults, Sample, Truth, noting, number
from convloom.errors import FileError
from convloom.files import read_bytes, read_text

_ROOT_TAG = re.compile(rb"<annotation[\s>/]")


def is_voc(file: Path, photo_stems: Container[str]) -> bool:
    """Whether a file is an annotation, whole or broken, and not some other XML."""
    if file.suffix.lower() != ".xml":
        return False
    content = read_bytes(file).replace(b"\0", b"")
    emptied = file.stem in photo_stems and not content.strip()
    return emptied or file.parent.name.lower() == "annotations" or bool(_ROOT_TAG.search(content))


def read_voc(
    path: Path, files: Sequence[Path], photos: Sequence[Path], faults: Faults = None
) -> Dataset:
    """The annotated ones among the photos. Classes are numbered as they first appear."""
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for photo in photos:
        by_stem[photo.stem].append(photo)
    names: dict[str, int] = {}
    samples = []
    for file in files:
        with noting(faults):
            root = _parse(file)
            photo = _photo_of(file, root, by_stem)
            truths = tuple(
                _read_object(element, f"{file}, object {count}", names, strict=faults is None)
                for count, element in enumerate(root.findall("object"), start=1)
            )
            samples.append(Sample(photo, truths, str(file)))
    notes = []
    if unlabelled := len(set(photos) - {sample.photo for sample in samples}):
        notes.append(f"{unlabelled} photos have no XML file, and are left out")
    if len(folders := sorted({str(file.parent) for file in files})) > 1:
        notes.append(f"annotations come from all of {', '.join(folders)}")
    return Dataset(
        path, "VOC XML", True, tuple(samples), tuple(names), ordered=False, notes=tuple(notes)
    )


def _photo_of(file: Path, root: ElementTree.Element, by_stem: Mapping[str, list[Path]]) -> Path:
    # Renamed pairs keep their old <filename>, so the file's own stem comes first.
    stated = PureWindowsPath((root.findtext("filename") or "").strip())
    candidates = by_stem.get(file.stem) or by_stem.get(stated.stem)
    if not candidates:
        raise FileError(f"the annotation {file} has no photo: add the photo or remove it")
    return max(candidates, key=lambda each: (_nearness(each, file), each.name == stated.name))


def _nearness(photo: Path, file: Path) -> int:
    """How many folder names two paths share, which tells apart photos of the same name."""
    return len(set(photo.parent.parts) & set(file.parent.parts))


def _parse(file: Path) -> ElementTree.Element:
    try:
        try:
            root = ElementTree.fromstring(read_bytes(file))
        except (ElementTree.ParseError, ValueError, LookupError):
            # Editors change the encoding or add a blank line, and keep the declaration.
            root = ElementTree.fromstring(re.sub(r"<\?xml[^>]*\?>", "", read_text(file), count=1))
    except ElementTree.ParseError as error:
        raise FileError(f"{file} is not well-formed XML ({error}): mend or remove it") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise FileError(f"{file} is not VOC XML: its root is <{root.tag}>, not <annotation>")
    return root


def _read_object(
    element: ElementTree.Element, place: str, names: dict[str, int], *, strict: bool
) -> Truth:
    def text(tag: str) -> str:
        found = (element.findtext(tag) or "").strip()
        if not found:
            raise FileError(f"{place} has no <{tag}>: add it, or remove the object")
        return found

    left, top, right, bottom = (
        number(text(f"bndbox/{tag}"), f"{place}, <{tag}>")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    if strict and (right < left or bottom < top):
        raise FileError(f"{place}: its box ends before it starts. Swap the minimum and maximum")
    flag = (element.findtext("difficult") or "").strip().lower()
    index = names.setdefault(text("name"), len(names))
    return Truth(index, (left, top, right, bottom), difficult=flag in ("1", "1.0", "true"))
