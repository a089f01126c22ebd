"""From a user's labelled photos to clean sets for training, validation and testing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from convloom.datasets.cleaning import Finding, clean
from convloom.datasets.matching import match_classes
from convloom.datasets.recognition import read_dataset
from convloom.datasets.samples import Dataset, Sample
from convloom.datasets.splitting import photos_by_class, split
from convloom.errors import FileError, UsageError
from convloom.files import PathLike
from convloom.vision.labels import read_labels

_SHARES = {"test": 0.2, "val": 0.1}
_SPLIT_NAMES = frozenset({"train", "val", "valid", "validation", "test"})
_LEAST_PHOTOS = 5
_FAULTS_SHOWN = 50
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Prepared:
    """The sets `train`, `val` and `test`, whose indices all stand for `labels`."""

    labels: tuple[str, ...]
    parts: dict[str, Dataset]
    left_out: tuple[Finding, ...]
    notes: tuple[str, ...]


def prepare(
    path: PathLike,
    *,
    val: PathLike | None = None,
    test: PathLike | None = None,
    labels: PathLike | Iterable[str] | None = None,
    seed: int = 0,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Prepared:
    """Read, clean and split. What the user has to mend is gathered into one error."""
    faults: list[str] = []
    whole = read_dataset(path, faults)
    if not whole.has_boxes and "train" in whole.names and set(whole.names) <= _SPLIT_NAMES:
        raise UsageError(
            f"{path} is split already: name {whole.path / 'train'} as the dataset, and the other "
            "folders with --val and --test"
        )
    names = _labels(whole, labels)
    whole = match_classes(whole, names, len(names))
    given = {
        part: _read_held_out(source, whole, names, faults)
        for part, source in (("test", test), ("val", val))
        if source is not None
    }
    notes = [note for dataset in (whole, *given.values()) for note in dataset.notes]
    photos = {sample.photo.resolve() for sample in whole.samples}
    reused = [p for p, d in given.items() if {s.photo.resolve() for s in d.samples} == photos]
    notes += [f"--{part} is the training set, so its scores show only the fit" for part in reused]
    apart = {part: dataset.samples for part, dataset in given.items() if part not in reused}
    (usable, *held_out), findings = clean(
        whole.samples, list(apart.values()), whole.has_boxes, progress
    )
    parts = split(usable, {p: share for p, share in _SHARES.items() if p not in given}, seed)
    parts |= dict(zip(apart, held_out, strict=True)) | dict.fromkeys(reused, parts["train"])

    scarce = _scarce_classes(whole, usable, names)
    # A rare class in a few photos of other objects harms no other class.
    (notes if whole.has_boxes else faults).extend(scarce)
    if whole.has_boxes and not any(sample.truths for sample in parts["train"]):
        faults.append(f"{path} has no usable box to train on: label some objects")
    if not whole.has_boxes and len(names) < 2:
        faults.append(f"{path} has one class: add a folder of photos that are not of that class")
    if faults:
        raise FileError(_summary(faults, findings))
    notes += [f"there are too few photos for a {part} set" for part in _SHARES if not parts[part]]
    datasets = {
        part: replace(given.get(part, whole), samples=tuple(parts[part]), names=names, notes=())
        for part in ("train", "val", "test")
    }
    return Prepared(names, datasets, tuple(findings), tuple(dict.fromkeys(notes)))


def _labels(dataset: Dataset, labels: PathLike | Iterable[str] | None) -> tuple[str, ...]:
    """The classes' names: the user's, or else the dataset's, or else their numbers."""
    numbered = [(t.index, sample.source) for sample in dataset.samples for t in sample.truths]
    last, source = max(numbered, default=(0, ""))
    if last >= _MOST_CLASSES:
        raise FileError(f"{source} has class {last}: number the classes from 0, with no gaps")
    if labels is not None:
        return read_labels(labels, len(dataset.names) or last + 1)
    if not dataset.names:
        return tuple(map(str, range(last + 1)))
    return tuple(dict.fromkeys(dataset.names if dataset.ordered else sorted(dataset.names)))


def _read_held_out(
    path: PathLike, whole: Dataset, labels: Sequence[str], faults: list[str]
) -> Dataset:
    dataset = read_dataset(path, faults)
    if dataset.has_boxes != whole.has_boxes:
        raise UsageError(
            f"{path} is {dataset.layout} and {whole.path} is {whole.layout}: "
            "give sets that all have boxes, or that all have a class for each photo"
        )
    return match_classes(dataset, labels, len(labels))


def _scarce_classes(whole: Dataset, usable: Sequence[Sample], labels: Sequence[str]) -> list[str]:
    before, counts = photos_by_class(whole.samples), photos_by_class(usable)
    return [
        f"the class {label!r} of {whole.path} has too few photos: {counts[index]}"
        + (f" usable of {before[index]}" if counts[index] < before[index] else "")
        + f". Give it at least {_LEAST_PHOTOS}, and better 50, or remove the class"
        for index, label in enumerate(labels)
        if counts[index] < _LEAST_PHOTOS
    ]


def _summary(faults: Sequence[str], findings: Sequence[Finding]) -> str:
    lines = [*dict.fromkeys(faults), *(f"left out, {finding}" for finding in findings)]
    if len(lines) > _FAULTS_SHOWN:
        lines[_FAULTS_SHOWN:] = [f"and {len(lines) - _FAULTS_SHOWN} more"]
    return "\n  ".join(["the photos cannot be trained on yet:", *lines] if lines[1:] else lines)
