"""Measures what quantization costs trained networks, on the `reference` back end.

    python benchmarks/accuracy.py DATA [--only NAME] [--precision P] [--json]

DATA is the folder of real photos and models, which CONVLOOM_DATA may name instead.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import convloom
from convloom.datasets import ClassifierScore, DetectorScore, evaluate, read_dataset

BOARD = "pynq-z2"
CLASSIFIERS = ("resnet50", "resnet18")
DETECTORS = ("yolo-fastest-1.1", "yolo-fastest-1.1-xl")
PRECISIONS = ("int8", "mixed", "auto", "int16")

Figures = dict[str, dict[str, float]]
"""By `float` or a precision, the figures by name. Accuracies are fractions."""


def classifier(data: Path, name: str, precisions: Sequence[str] = ("int8",)) -> Figures:
    """Top-1 and top-5 of a zoo network on ImageNet photos, and its agreement with float."""
    model = convloom.load(f"zoo:{name}", resize="stretch")
    return _compare(model, data / "imagenet/calibration", data / "imagenet/val.txt", precisions)


def detector(data: Path, name: str, precisions: Sequence[str] = PRECISIONS) -> Figures:
    """The mAP of a Yolo-Fastest model on COCO photos."""
    cfg = data / f"models/yolo-fastest/{name}.cfg"
    model = convloom.load(cfg, labels=data / "coco/coco.names")
    return _compare(model, data / "coco/calibration", data / "coco/val", precisions)


def _compare(model: Any, calibration: Path, dataset: Path, precisions: Sequence[str]) -> Figures:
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


def main() -> None:
    """Print the figures of each network."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("CONVLOOM_DATA"))
    parser.add_argument("--only", action="append", choices=CLASSIFIERS + DETECTORS)
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give the data folder, or set CONVLOOM_DATA")
    chosen = {"precisions": arguments.precision} if arguments.precision else {}
    results = {}
    for name in arguments.only or (CLASSIFIERS[0], *DETECTORS):
        measure = classifier if name in CLASSIFIERS else detector
        try:
            results[name] = measure(arguments.data.expanduser(), name, **chosen)
        except convloom.Error as error:
            parser.exit(2, f"{error}\n")
        for precision, figures in results[name].items():
            row = "  ".join(f"{key} {value:.4g}" for key, value in figures.items())
            where = sys.stderr if arguments.json else sys.stdout
            print(f"{name:20} {precision:6} {row}", file=where, flush=True)
    if arguments.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
