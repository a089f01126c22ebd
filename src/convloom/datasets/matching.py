"""Numbers a dataset's classes as a model does."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from convloom.datasets.samples import Dataset
from convloom.errors import UsageError

_COCO_NAMES = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""Darknet's coco.names keeps VOC's words for these."""


def match_classes(dataset: Dataset, labels: Sequence[str], classes: int) -> Dataset:
    """The dataset with the model's indices. Boxes of classes that the model lacks are left out."""
    if dataset.names:
        _check_range(dataset, len(dataset.names), "the dataset names")
        dataset = _renumber(dataset, labels, classes)
    _check_range(dataset, classes, "the model has")
    return dataset


def _check_range(dataset: Dataset, classes: int, owner: str) -> None:
    for sample in dataset.samples:
        for truth in sample.truths:
            if truth.index >= classes:
                raise UsageError(
                    f"{sample.source} has class {truth.index}, but {owner} only {classes} "
                    f"classes. Number them from 0 to {classes - 1}"
                )


def _renumber(dataset: Dataset, labels: Sequence[str], classes: int) -> Dataset:
    found = _find(dataset.names, labels)
    notes = list(dataset.notes)
    used = {truth.index for sample in dataset.samples for truth in sample.truths}
    if not found and all(dataset.names[index].isdecimal() for index in used):
        found = {index: int(dataset.names[index]) for index in used}
    elif not labels and dataset.ordered and len(dataset.names) == classes:
        found = {index: index for index in used}
        notes.append(
            "the model has no labels, so its classes are taken to be in the dataset's order. "
            "To match them by name, give --labels"
        )
    if unknown := [dataset.names[index] for index in sorted(used - set(found))]:
        listing = ", ".join(map(repr, unknown[:10])) + (", ..." if len(unknown) > 10 else "")
        if not dataset.has_boxes or len(unknown) == len(used):
            raise UsageError(
                f"{dataset.path}, read as {dataset.layout}, has classes that match no single label "
                f"of the model: {listing}. Give --labels with the dataset's names, in the "
                "model's order"
            )
        notes.append(f"the model has no label for {listing}, so those boxes are left out")
    samples = tuple(
        replace(
            sample,
            truths=tuple(
                replace(truth, index=found[truth.index])
                for truth in sample.truths
                if truth.index in found
            ),
        )
        for sample in dataset.samples
    )
    return replace(dataset, samples=samples, names=(), notes=tuple(notes))


def _find(names: Sequence[str], labels: Sequence[str]) -> dict[int, int]:
    """For each name that means just one label, that label's index. Closer spellings win."""
    tables: list[dict[str, set[int]]] = [{}, {}, {}]
    exact, plain, partial = tables
    for index, label in enumerate(labels):
        exact.setdefault(label, set()).add(index)
        plain.setdefault(_plain(label), set()).add(index)
        # ImageNet's labels read "n01440764 tench, Tinca tinca".
        for part in re.split(r",|(?<=^n\d{8})\s", label):
            partial.setdefault(_plain(part), set()).add(index)
    found = {}
    for position, name in enumerate(names):
        indices = exact.get(name) or plain.get(_plain(name)) or partial.get(_plain(name)) or set()
        if len(indices) == 1:
            found[position] = min(indices)
    return found


def _plain(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    plain = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _COCO_NAMES.get(plain, plain)
