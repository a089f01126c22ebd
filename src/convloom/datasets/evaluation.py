"""A classifier's top-1 and top-5, and a detector's mAP."""

from __future__ import annotations

from collections import Counter, defaultdict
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
from convloom.vision.postprocess import DEFAULT_THRESHOLD, Postprocess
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
    precision: dict[str, float]
    """For each class that the photos show. It is 0 for a class that is never answered."""
    recall: dict[str, float]
    confusion: dict[str, dict[str, int]]
    """For each true class, how often each answer came first."""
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
    precision: dict[str, float]
    """Of the boxes that `run` would show, at an overlap of 0.5. With no box it is 0."""
    recall: dict[str, float]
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
        has, needs, layouts = (
            ("boxes", "a classifier", "a folder per class or a list file")
            if dataset.has_boxes
            else ("no boxes", "a detector", "VOC XML, YOLO text or COCO JSON")
        )
        raise UsageError(
            f"{dataset.path} is {dataset.layout}, with {has}, but the model is {needs}: "
            f"give it {layouts}"
        )
    dataset = match_classes(dataset, postprocess.labels, postprocess.classes)
    for sample in dataset.samples:
        if any(truth.index == postprocess.background for truth in sample.truths):
            raise UsageError(
                f"{sample.source} has class {postprocess.background}, which is the model's "
                "background. Name the dataset's classes (in classes.txt, for YOLO text), and "
                "give the model's names with --labels"
            )
    report = progress or (lambda *_: None)
    report("evaluating", 0, len(dataset.samples))
    if dataset.has_boxes:
        threshold = THRESHOLD if threshold is None else threshold
        return _score_detector(dataset, postprocess, predict, threshold, nms, report)
    return _score_classifier(dataset, postprocess, predict, report)


def _names(postprocess: Postprocess, indices: Iterable[int]) -> dict[int, str]:
    """Each class's label, with its index if another has the same."""
    names = {index: postprocess.label(index) for index in indices}
    uses = Counter(names.values())
    return {i: name if uses[name] == 1 else f"{name} ({i})" for i, name in names.items()}


def _score_classifier(
    dataset: Dataset,
    postprocess: Postprocess,
    predict: StreamPredictor,
    progress: Callable[[str, int, int], None],
) -> ClassifierScore:
    among_five = 0
    answers: dict[int, Counter[int]] = defaultdict(Counter)
    count = len(dataset.samples)
    results = predict((each.photo for each in dataset.samples), threshold=None, nms=None, top=5)
    for done, (sample, found) in enumerate(zip(dataset.samples, results, strict=True), start=1):
        truth, best = sample.truths[0].index, [label.index for label in found.labels or []]
        answers[truth].update(best[:1])
        among_five += truth in best
        progress("evaluating", done, count)
    given = Counter(answer for row in answers.values() for answer in row.elements())
    names, rows = _names(postprocess, {*answers, *given}), sorted(answers.items())
    return ClassifierScore(
        images=count,
        top1=sum(row[index] for index, row in rows) / count,
        top5=among_five / count,
        precision={names[index]: row[index] / max(given[index], 1) for index, row in rows},
        recall={names[index]: row[index] / max(row.total(), 1) for index, row in rows},
        confusion={names[i]: {names[j]: row[j] for j in sorted(row)} for i, row in rows},
        notes=dataset.notes,
    )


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
    names = _names(postprocess, precisions)
    shown = {index: tally.hits(index, DEFAULT_THRESHOLD) for index in precisions}
    table = np.array(list(precisions.values()))
    return DetectorScore(
        images=len(dataset.samples),
        map50=float(table[:, 0].mean()),
        map=float(table.mean()),
        ap50={names[index]: float(row[0]) for index, row in precisions.items()},
        ap={names[index]: float(row.mean()) for index, row in precisions.items()},
        objects={names[index]: tally.truths[index] for index in precisions},
        precision={names[index]: right / max(boxes, 1) for index, (right, boxes) in shown.items()},
        recall={names[index]: right / tally.truths[index] for index, (right, _) in shown.items()},
        notes=dataset.notes,
    )
