"""ONNX Runtime's own static int8 of a network, and its accuracy beside ours."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import networks
import onnx
import onnxruntime
from onnxruntime import quantization

import convloom
from convloom.datasets import evaluate, read_dataset
from convloom.export.onnx import write_onnx
from convloom.heads.base import Limits

NETWORKS = ("mobilenetv3-small", "mobilenetv2", "efficientnet-b0", "yolo11n", "resnet50")
_CALIBRATION_IMAGES = 32


def _frame(model: convloom.Model, image: Any) -> tuple[dict[str, Any], Any]:
    pixels, placement = model.preprocess.pixels(image)
    return dict.fromkeys(model.graph.inputs, model.preprocess.tensor(pixels)), placement


def _decoding(graph: onnx.GraphProto) -> list[str]:
    """The nodes after a detector's last convolutions. One scale cannot hold boxes and scores."""
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    needed, names = set(), []
    for node in reversed(graph.node):
        is_layer = node.op_type in ("Conv", "Gemm") and weights[node.input[1]][0] > 1
        if is_layer or needed.intersection(node.output):
            needed.update(node.input)
        else:
            names.append(node.name)
    return names


def write(model: convloom.Model, images: Sequence[Path], path: Path) -> None:
    """Unsigned activations and signed weights, which are its fastest kernels' on x86.

    Without VNNI those saturate, so its manual advises weights of 7 bits, which cost no time.
    """

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        frames = (_frame(model, image)[0] for image in images)

        def get_next(self) -> dict[str, Any] | None:
            return next(self.frames, None)

    plain = path.with_suffix(".float.onnx")
    write_onnx(model.graph, plain)
    quantization.quant_pre_process(plain, plain, skip_symbolic_shape=True)
    quantization.quantize_static(
        plain,
        path,
        Reader(),
        per_channel=True,
        reduce_range="vnni" not in Path("/proc/cpuinfo").read_text(),
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=_decoding(onnx.load(plain).graph),
    )


def accuracy(data: Path, name: str) -> dict[str, float]:
    """Top-1, or mAP@0.5, in float and in both int8s, which are calibrated on the same images."""
    model, _ = networks.load(data, name)
    is_detector = name.startswith("yolo")
    folder = data / ("coco" if is_detector else "imagenet")
    dataset = read_dataset(folder / ("val" if is_detector else "val.txt"))
    images = sorted((folder / "calibration").iterdir())[:_CALIBRATION_IMAGES]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as scratch:
        write(model, images, path := Path(scratch, "int8.onnx"))
        peer = onnxruntime.InferenceSession(path, options)

    def theirs(image: Any, threshold: Any = None, nms: Any = None, top: Any = None) -> Any:
        frame, placement = _frame(model, image)
        outputs = dict(zip(model.graph.outputs, peer.run(None, frame), strict=True))
        return model.postprocess.predict(outputs, placement, limits=Limits(threshold, nms, top))

    program = convloom.compile(model, "kv260", images, precision="int8")
    with convloom.Session(model, threads=1) as real, convloom.Session(program, threads=1) as ours:
        predictors = {"float": real.predict, "cpu int8": ours.predict, "ONNX Runtime int8": theirs}
        scores = {k: evaluate(dataset, model.postprocess, each) for k, each in predictors.items()}
    return {k: getattr(score, "map50" if is_detector else "top1") for k, score in scores.items()}
