"""Measures what each `--precision` costs trained networks, on the `cpu` back end."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import convloom
from convloom.datasets import evaluate, read_dataset
from convloom.heads.classify import ClassifierScore
from convloom.heads.detection.precision import DetectorScore

BOARD = "pynq-z2"
CLASSIFIERS = ("resnet50", "mobilenetv3-small", "mobilenetv3-large", "efficientnet-b0")
DETECTORS = ("yolo11n", "yolo-fastest-1.1", "yolo-fastest-1.1-xl")
PRECISIONS = ("int8", "mixed", "auto", "int16")

Figures = dict[str, dict[str, float]]
"""By `float` or a precision, the figures by name. Accuracies are fractions."""


def classifier(data: Path, name: str) -> Figures:
    """Top-1 and top-5 of a zoo network on ImageNet images, and its agreement with float."""
    model = convloom.load(f"zoo:{name}", resize="stretch")
    return _compare(model, data / "imagenet/calibration", data / "imagenet/val.txt", ["int8"])


def detector(data: Path, name: str) -> Figures:
    """The mAP of YOLO11n in int8, or of a Yolo-Fastest model at each precision, on COCO images."""
    images = data / "coco/calibration", data / "coco/val"
    if name == "yolo11n":
        return _compare(convloom.load(data / "models/ultralytics/yolo11n.onnx"), *images, ["int8"])
    cfg = data / f"models/yolo-fastest/{name}.cfg"
    return _compare(convloom.load(cfg, labels=data / "coco/coco.names"), *images, PRECISIONS)


def _compare(model: Any, calibration: Path, dataset: Path, precisions: Sequence[str]) -> Figures:
    exact, answers = _score(model, dataset)
    figures = {"float": exact}
    for precision in precisions:
        program = convloom.compile(model, BOARD, calibration, precision=precision)
        figures[precision], others = _score(program, dataset)
        if answers:
            same = sum(one == other for one, other in zip(answers, others, strict=True))
            figures[precision]["agreement"] = same / len(answers)
    return figures


def _score(network: Any, dataset: Path) -> tuple[dict[str, float], list[int]]:
    """The network's figures, and if it is a classifier, its answer for each image."""
    answers: list[int] = []
    with convloom.Session(network, backend="cpu", threads=1) as session:

        def predict(image: Any, **limits: Any) -> Any:
            found = session.predict(image, **limits)
            answers.extend(label.index for label in (found.labels or [])[:1])
            return found

        score = evaluate(read_dataset(dataset), network.postprocess, predict)
    if isinstance(score, ClassifierScore):
        return {"images": score.images, "top1": score.top1, "top5": score.top5}, answers
    assert isinstance(score, DetectorScore)
    return {"images": score.images, "map50": score.map50, "map": score.map}, answers
