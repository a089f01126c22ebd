"""Takes the Caffe networks to the accelerator, and checks each run against the reference.

python benchmarks/imported.py DATA [NAME|accuracy]...
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import networks
import numpy as np

import convloom
from convloom.datasets import evaluate, read_dataset
from convloom.graph.ops.conv import Conv
from convloom.zoo.seeded_caffe import write_seeded_caffemodel

BOARD = "pynq-z2"
NETWORKS = ("mask-ssd", "ultraface", "mobilenet-ssd", "caffe-resnet50")
ON_RTL = ("mask-ssd", "mobilenet-ssd")
_SEEDED = {"mobilenet-ssd": "MobileNetSSD_deploy", "caffe-resnet50": "ResNet-50-deploy"}


def load(data: Path, name: str) -> tuple[convloom.Model, list[Path]]:
    """A float model and its calibration photos."""
    faces = sorted((data / "masks/train/JPEGImages").iterdir())[:100]
    if name == "mask-ssd":
        folder, labels = data / "models/mask-ssd", ["with_mask", "without_mask"]
        flags = {"head": "ssd", "anchors": folder / "priors.npy", "labels": labels}
        prototxt = folder / "face_mask_detection.prototxt"
        return convloom.load(prototxt, mean=0, std=255, resize="stretch", **flags), faces
    if name == "ultraface":
        prototxt = data / "models/ultraface/RFB-320.prototxt"
        return convloom.load(prototxt, mean=127, std=128, resize="stretch", head="raw"), faces
    prototxt = data / f"networks/caffe/{_SEEDED[name]}.prototxt"
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "seeded.caffemodel"
        write_seeded_caffemodel(prototxt, weights)
        model = convloom.load(prototxt, weights=weights, mean=0, std=255, resize="stretch")
    return model, sorted((data / "coco/calibration").iterdir())[:2]


def _map50(network: Any, dataset: Path) -> float:
    with convloom.Session(network) as session:
        return evaluate(read_dataset(dataset), network.postprocess, session.predict).map50


def _assert_same(found: dict[str, Any], expected: dict[str, Any]) -> None:
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name, strict=True)


def measure(data: Path, name: str) -> dict[str, Any]:
    """The figures of one network in int8. Any difference between back ends raises."""
    model, calibration = load(data, name)
    program = convloom.compile(model, BOARD, calibration[:8])
    assert not [node.name for node in program.host_nodes if isinstance(node.op, Conv)]
    x = networks.photo_input(data, model)
    with convloom.Session(program, backend="reference") as session:
        outputs, tensors = session.run(x), session.trace(x)
    for backend in ("sim", "rtl") if name in ON_RTL else ("sim",):
        with convloom.Session(program, backend=backend) as session:
            _assert_same(session.run(x), outputs)
            report = session.report
            _assert_same(session.trace(x), tensors)
    return {
        "backend": backend,
        "cycles": report.cycles,
        "milliseconds": report.milliseconds,
        "utilisation": report.utilisation,
        "segments": len(program.segments),
        "host_ops": sorted({type(node.op).__name__ for node in program.host_nodes}),
    }


def mask_accuracy(data: Path) -> dict[str, float]:
    """The mask detector's mAP@0.5 on the test photos, in float and in int8."""
    model, calibration = load(data, "mask-ssd")
    program, test = convloom.compile(model, BOARD, calibration), data / "masks/test"
    return {"float": _map50(model, test), "int8": _map50(program, test)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for chosen in sys.argv[2:] or (*NETWORKS, "accuracy"):
        figures = mask_accuracy(folder) if chosen == "accuracy" else measure(folder, chosen)
        print(chosen, json.dumps(figures), flush=True)
