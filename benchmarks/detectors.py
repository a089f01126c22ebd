"""Full-size YOLOv5n and YOLOv8n, and a small FCN: from PyTorch's exporters to the accelerator.

python benchmarks/detectors.py DATA yolov8n kv260 rtl
"""

from __future__ import annotations

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import convloom
from convloom.graph.ops.conv import Conv
from convloom.vision.preprocess import PRESETS

CASES = (
    ("yolov5n", "pynq-z2", "sim"),
    ("yolov8n", "pynq-z2", "sim"),
    ("fcn", "pynq-z2", "sim"),
    ("yolov8n", "kv260", "rtl"),
)
_SIZES = {"yolov5n": (640, 640), "yolov8n": (640, 640), "fcn": (256, 256)}
_CALIBRATION_PHOTOS = 4


def measure(data: Path, name: str, board: str, backend: str) -> dict[str, Any]:
    """One network with seeded weights: its error in float, and its program on one photo.

    A `sim` case uses PyTorch's default exporter, and an `rtl` case the older one.
    """
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
    from support import torch_detectors as nets
    from support.compare import onnx_runtime_outputs, relative_error

    before = replace(PRESETS["ultralytics"], size=_SIZES[name])
    photos = sorted((data / "coco/calibration").iterdir())[:_CALIBRATION_PHOTOS]
    x, *others = (before.tensor(before.pixels(p)[0]) for p in (data / "photos/dog.jpg", *photos))
    kind = {"yolov5n": nets.YoloV5, "yolov8n": nets.YoloV8, "fcn": nets.Fcn}[name]
    network = nets.seeded(kind, np.concatenate(others))
    with tempfile.TemporaryDirectory() as folder:
        path = nets.export(network, Path(folder, "net.onnx"), before.size, dynamo=backend == "sim")
        expected = onnx_runtime_outputs(path, {"images": x})["output0"]
        model = convloom.load(path, preprocess="ultralytics" if name == "fcn" else None)
    with convloom.Session(model) as session:
        error = relative_error(session.run(x)["output0"], expected)
    program = convloom.compile(model, board, photos)
    with (
        convloom.Session(program, "reference") as plain,
        convloom.Session(program, backend) as fast,
    ):
        integers, traced = plain.trace(x), fast.trace(x)
        same = np.array_equal(fast.run(x)["output0"], plain.run(x)["output0"])
        report = fast.report
    return {
        "head": model.postprocess.head if model.postprocess else None,
        "parameters": sum(each.numel() for each in network.parameters()),
        "float_error": error,
        "host_convolutions": [n.name for n in program.host_nodes if isinstance(n.op, Conv)],
        "segments": len(program.segments),
        "integer_tensors": len(integers),
        "bit_exact": same and all(np.array_equal(traced[n], integers[n]) for n in integers),
        "macs": report.macs,
        "cycles": report.cycles,
        "milliseconds": report.milliseconds,
        "utilisation": report.macs / report.cycles / report.peak_macs_per_cycle,
    }


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), *sys.argv[2:])))
