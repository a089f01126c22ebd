"""A classifier's top-1 and top-5, and a detector's mAP."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from convloom.datasets.matching import match_classes
from convloom.datasets.precision import PrecisionTally
from convloom.datasets.samples import Dataset
from convloom.errors import UsageError
from convloom.vision.photos import Photo
from convloom.vision.postprocess import Postprocess
from convloom.vision.results import Prediction

THRESHOLD = 0.001
"""Low, since average precision covers the whole curve."""
_BOXES_PER_PHOTO = 100


class Predictor(Protocol):
    """`Session.predict`."""

    def __call__(
        self, photo: Photo, /, *, threshold: float | None, nms: float | None, top: int | None
    ) -> Prediction: ...


class StreamPredictor(Protocol):
    """The same for many photos, with the results in their order."""

    def __call__(
        self, photos: Iterable[Path], /, *, threshold: float | None, nms: float | None, top: int
    ) -> Iterator[Prediction]: ...


@dataclass(frozen=True)
class ClassifierScore:
    """The fractions of photos whose class came first, and among the first five."""

    images: int
    top1: float
    top5: float
    notes: tuple[str, ...]


@dataclass(frozen=True)
class DetectorScore:
    """Average precision as COCO defines it, over the classes that the photos show."""

    images: int
    map50: float
    map: float
    """The mean over overlaps from 0.5 to 0.95."""
    ap50: dict[str, float]
    ap: dict[str, float]
    objects: dict[str, int]
    notes: tuple[str, ...]


def evaluate(
    dataset: Dataset,
    postprocess: Postprocess,
    predict: Predictor,
    *,
    threshold: float | None = None,
    nms: float | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> ClassifierScore | DetectorScore:
    """Scores `predict` on every photo. `threshold` and `nms` are for a detector."""

    def predict_all(photos: Iterable[Path], /, **limits: Any) -> Iterator[Prediction]:
        return (predict(photo, **limits) for photo in photos)

    return evaluate_all(
        dataset, postprocess, predict_all, threshold=threshold, nms=nms, progress=progress
    )


def evaluate_all(
    dataset: Dataset,
    postprocess: Postprocess,
    predict: StreamPredictor,
    *,
    threshold: float | None = None,
    nms: float | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> ClassifierScore | DetectorScore:
    """The same for a predictor that takes all the photos, and so can share them out."""
    if postprocess.head == "raw":
        raise UsageError("raw outputs cannot be scored: say what they mean with --head")
    if dataset.has_boxes != (postprocess.head != "classify"):
        has, needs = ("boxes", "a classifier") if dataset.has_boxes else ("no boxes", "a detector")
        layouts = (
            "a folder per class or a list file"
            if dataset.has_boxes
            else ("VOC XML, YOLO text or COCO JSON")
        )
        raise UsageError(
            f"{dataset.path} is {dataset.layout}, with {has}, but the model is {needs}: "
            f"give it {layouts}"
        )
    dataset = match_classes(dataset, postprocess.labels, postprocess.classes)
    report = progress or (lambda *_: None)
    report("evaluating", 0, len(dataset.samples))
    if dataset.has_boxes:
        threshold = THRESHOLD if threshold is None else threshold
        return _score_detector(dataset, postprocess, predict, threshold, nms, report)
    return _score_classifier(dataset, predict, report)


def _score_classifier(
    dataset: Dataset, predict: StreamPredictor, progress: Callable[[str, int, int], None]
) -> ClassifierScore:
    first = among_five = 0
    count = len(dataset.samples)
    results = predict((each.photo for each in dataset.samples), threshold=None, nms=None, top=5)
    for done, (sample, found) in enumerate(zip(dataset.samples, results, strict=True), start=1):
        hits = [label.index == sample.truths[0].index for label in found.labels or []]
        first += any(hits[:1])
        among_five += any(hits)
        progress("evaluating", done, count)
    return ClassifierScore(count, first / count, among_five / count, dataset.notes)


def _score_detector(
    dataset: Dataset,
    postprocess: Postprocess,
    predict: StreamPredictor,
    threshold: float,
    nms: float | None,
    progress: Callable[[str, int, int], None],
) -> DetectorScore:
    truths = (truth for sample in dataset.samples for truth in sample.truths)
    if all(truth.crowd or truth.difficult for truth in truths):
        raise UsageError(f"{dataset.path} has no boxes to find: label at least one object")
    tally = PrecisionTally()
    photos = (sample.photo for sample in dataset.samples)
    results = predict(photos, threshold=threshold, nms=nms, top=_BOXES_PER_PHOTO)
    for done, (sample, found) in enumerate(zip(dataset.samples, results, strict=True), start=1):
        tally.add(sample.truths, found.boxes or [])
        progress("evaluating", done, len(dataset.samples))
    precisions = tally.average_precisions()
    names = {index: postprocess.label(index) for index in precisions}
    uses = Counter(names.values())
    names = {i: name if uses[name] == 1 else f"{name} ({i})" for i, name in names.items()}
    table = np.array(list(precisions.values()))
    return DetectorScore(
        images=len(dataset.samples),
        map50=float(table[:, 0].mean()),
        map=float(table.mean()),
        ap50={names[index]: float(row[0]) for index, row in precisions.items()},
        ap={names[index]: float(row.mean()) for index, row in precisions.items()},
        objects={names[index]: tally.truths[index] for index in precisions},
        notes=dataset.notes,
    )
