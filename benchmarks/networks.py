"""The networks that the benchmarks measure."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

import convloom
from convloom.graph.ops.conv import Conv
from convloom.zoo.seeded import write_seeded_weights
from convloom.zoo.seeded_caffe import write_seeded_caffemodel

PRUNED_SHARE = 0.7
CAFFE = ("mask-ssd", "ultraface", "mobilenet-ssd", "caffe-resnet50")
_SEEDED_CAFFE = {"mobilenet-ssd": "MobileNetSSD_deploy", "caffe-resnet50": "ResNet-50-deploy"}


def load(data: Path, name: str) -> tuple[convloom.Model, list[Path]]:
    """A float model and its calibration images.

    Cycles do not depend on the scales, so a few images are enough for seeded weights.
    """
    if name in CAFFE:
        return _caffe(data, name)
    imagenet, coco = (sorted((data / s / "calibration").iterdir()) for s in ("imagenet", "coco"))
    if name == "resnet50-pruned":
        return _pruned(convloom.load("zoo:resnet50", resize="stretch")), imagenet[:8]
    if name == "yolo11n":
        return convloom.load(data / "models/ultralytics/yolo11n.onnx"), coco[:4]
    if name.startswith(("resnet", "mobilenet", "efficientnet")):
        return convloom.load(f"zoo:{name}", resize="stretch"), imagenet[:8]
    if name == "yolov2":
        return convloom.load("zoo:yolov2"), coco[:2]
    if name.startswith("yolo-fastest"):
        return convloom.load(data / f"models/yolo-fastest/{name}.cfg"), coco[:8]
    cfg = data / f"networks/darknet/{name}.cfg"
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "seeded.weights"
        write_seeded_weights(cfg, weights)
        return convloom.load(cfg, weights=weights), coco[:2]


def _caffe(data: Path, name: str) -> tuple[convloom.Model, list[Path]]:
    faces = sorted((data / "masks/train/JPEGImages").iterdir())[:100]
    if name == "mask-ssd":
        folder, labels = data / "models/mask-ssd", ["with_mask", "without_mask"]
        flags = {"head": "ssd", "anchors": folder / "priors.npy", "labels": labels}
        prototxt = folder / "face_mask_detection.prototxt"
        return convloom.load(prototxt, mean=0, std=255, resize="stretch", **flags), faces
    if name == "ultraface":
        prototxt = data / "models/ultraface/RFB-320.prototxt"
        return convloom.load(prototxt, mean=127, std=128, resize="stretch", head="raw"), faces
    prototxt = data / f"networks/caffe/{_SEEDED_CAFFE[name]}.prototxt"
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "seeded.caffemodel"
        write_seeded_caffemodel(prototxt, weights)
        model = convloom.load(prototxt, weights=weights, mean=0, std=255, resize="stretch")
    return model, sorted((data / "coco/calibration").iterdir())[:2]


def _pruned(model: convloom.Model) -> convloom.Model:
    """The smallest weights of each filter set to zero, with no retraining: for speed only."""
    for node in model.graph.nodes:
        if isinstance(node.op, Conv):
            sizes = np.abs(node.op.weight)
            limit = np.quantile(sizes, PRUNED_SHARE, axis=(1, 2, 3), keepdims=True)
            node.op.weight[sizes <= limit] = 0
    return model


def image_input(data: Path, model: convloom.Model) -> np.ndarray:
    """A real image as the model's input tensor."""
    return model.preprocess.tensor(model.preprocess.pixels(data / "photos/dog.jpg")[0])
