"""Takes networks from Caffe's files and from PyTorch's exporters to the accelerator."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import networks
import numpy as np
from exactness import exact_reports

import convloom
from convloom.vision.preprocess import PRESETS


class Case(NamedTuple):
    """A row of the table, with the back end on which its cycles are counted."""

    network: str
    board: str
    backend: str

    @property
    def name(self) -> str:
        """How `--only` finds it."""
        return ".".join(self)


CASES = (
    Case("mask-ssd", "pynq-z2", "rtl"),
    Case("ultraface", "pynq-z2", "sim"),
    Case("mobilenet-ssd", "pynq-z2", "rtl"),
    Case("caffe-resnet50", "pynq-z2", "sim"),
    Case("yolov5n", "pynq-z2", "sim"),
    Case("yolov8n", "pynq-z2", "rtl"),
    Case("fcn", "pynq-z2", "sim"),
    Case("mobilenet-ssd", "kv260", "rtl"),
    Case("yolov8n", "kv260", "rtl"),
    Case("yolov8n", "kv260-small", "rtl"),
)
_SIZES = {"yolov5n": (640, 640), "yolov8n": (640, 640), "fcn": (256, 256)}


def _exported(data: Path, case: Case) -> tuple[convloom.Model, list[Path], dict[str, float]]:
    """A network with seeded weights, its calibration images, and its error against ONNX Runtime.

    A `sim` case uses PyTorch's default exporter, and an `rtl` case the older one.
    """
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
    from support import torch_detectors as nets
    from support.compare import onnx_runtime_outputs, relative_error

    name = case.network
    before = replace(PRESETS["ultralytics"], size=_SIZES[name])
    images = sorted((data / "coco/calibration").iterdir())[:4]
    x, *others = (before.tensor(before.pixels(p)[0]) for p in (data / "photos/dog.jpg", *images))
    kind = {"yolov5n": nets.YoloV5, "yolov8n": nets.YoloV8, "fcn": nets.Fcn}[name]
    network, dynamo = nets.seeded(kind, np.concatenate(others)), case.backend == "sim"
    with tempfile.TemporaryDirectory() as folder:
        path = nets.export(network, Path(folder, "net.onnx"), before.size, dynamo=dynamo)
        expected = onnx_runtime_outputs(path, {"images": x})["output0"]
        model = convloom.load(path, preprocess="ultralytics" if name == "fcn" else None)
    with convloom.Session(model) as session:
        return model, images, {"float_error": relative_error(session.run(x)["output0"], expected)}


def measure(data: Path, case: Case) -> dict[str, Any]:
    """The figures of one case in int8. Any difference between back ends raises."""
    if case.network in _SIZES:
        model, images, figures = _exported(data, case)
    else:
        (model, images), figures = networks.load(data, case.network), {}
    program = convloom.compile(model, case.board, images[:8])
    x, backends = networks.image_input(data, model), sorted({"sim", case.backend})
    reports = exact_reports(program, x, backends, backends if case.board == "pynq-z2" else ["sim"])
    report = reports[case.backend]
    return figures | {
        "macs": report.macs,
        "cycles": report.cycles,
        "milliseconds": report.milliseconds,
        "utilisation": report.utilisation,
        "model_error": reports["sim"].cycles / report.cycles - 1,
        "segments": len(program.segments),
        "host_ops": report.host_ops,
    }
