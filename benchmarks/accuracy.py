"""Measures what quantization costs trained networks, on the `reference` back end."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import networks

import convloom
from convloom.datasets import ClassifierScore, DetectorScore, evaluate, read_dataset

BOARD = "pynq-z2"
DETECTORS = ("yolo-fastest-1.1", "yolo-fastest-1.1-xl")
PRECISIONS = ("int8", "mixed", "auto", "int16")

Figures = dict[str, dict[str, float]]
"""By `float` or a precision, the figures by name. Accuracies are fractions."""


def classifier(data: Path, name: str) -> Figures:
    """Top-1 and top-5 of a zoo network on ImageNet photos, and its agreement with float."""
    model = convloom.load(f"zoo:{name}", resize="stretch")
    return _compare(model, data / "imagenet/calibration", data / "imagenet/val.txt", ["int8"])


def detector(data: Path, name: str) -> Figures:
    """The mAP of a Yolo-Fastest model on COCO photos."""
    cfg = data / f"models/yolo-fastest/{name}.cfg"
    model = convloom.load(cfg, labels=data / "coco/coco.names")
    return _compare(model, data / "coco/calibration", data / "coco/val", PRECISIONS)


def mask_detector(data: Path) -> Figures:
    """The mAP of the mask detector on its test photos."""
    return _compare(*networks.load(data, "mask-ssd"), data / "masks/test", ["int8"])


def _compare(model: Any, calibration: Any, dataset: Path, precisions: Sequence[str]) -> Figures:
    exact, answers = _score(model, dataset)
    figures = {"float": exact}
    for precision in precisions:
        start = time.perf_counter()
        program = convloom.compile(model, BOARD, calibration, precision=precision)
        seconds = time.perf_counter() - start
        figures[precision], others = _score(program, dataset)
        if answers:
            same = sum(one == other for one, other in zip(answers, others, strict=True))
            figures[precision]["agreement"] = same / len(answers)
        figures[precision] |= {"widened": len(program.widened), "compile_seconds": seconds}
    return figures


def _score(network: Any, dataset: Path) -> tuple[dict[str, float], list[int]]:
    """The network's figures, and if it is a classifier, its answer for each photo."""
    answers: list[int] = []
    with convloom.Session(network, backend="reference") as session:

        def predict(photo: Any, **limits: Any) -> Any:
            found = session.predict(photo, **limits)
            answers.extend(label.index for label in (found.labels or [])[:1])
            return found

        score = evaluate(read_dataset(dataset), network.postprocess, predict)
    if isinstance(score, ClassifierScore):
        return {"images": score.images, "top1": score.top1, "top5": score.top5}, answers
    assert isinstance(score, DetectorScore)
    return {"images": score.images, "map50": score.map50, "map": score.map}, answers
