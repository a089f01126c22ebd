"""Trained networks from photographs to results: convloom-run against the heads' NumPy."""

import json

import pytest
from PIL import Image
from support.native_builds import FOLDER, call
from support.predictions import assert_same_json

import convloom
from convloom.export.network import cpu_network
from convloom.heads.base import Limits

SMALL = {
    "yolo-fastest/yolo-fastest-1.1.cfg": {},
    "ultraface/version-RFB-320.onnx": {"mean": 127, "std": 128},
    "mlperf-tiny/pretrainedResnet_quant.tflite": {"std": 1},
}
LARGE = (
    "yolo11n.onnx",
    "yolo11n_int8.tflite",
    "yolo11n-pose_integer_quant.tflite",
    "yolo11n-obb-seeded.onnx",
    "yolo26n_int8.onnx",
    "yolov8n-seg_int8.onnx",
)
MODELS = [*SMALL, *(pytest.param(f"ultralytics/{each}", marks=pytest.mark.slow) for each in LARGE)]


@pytest.fixture
def assert_numpys_results(project, data, tmp_path):
    def check(network, backend, tolerance):
        file, photo = tmp_path / "net.network", tmp_path / "photo.ppm"
        file.write_bytes(cpu_network(network.graph, network.preprocess, network.postprocess))
        Image.open(data / "photos/person.jpg").save(photo)
        words = photo, "--network", file, "--threshold", "0.1"
        (found,) = json.loads(call(project / FOLDER / "build/convloom-run", *words))["results"]
        pixels, placement = network.preprocess.pixels(photo)
        outputs = convloom.Session(network, backend).run(network.preprocess.tensor(pixels))
        expected = network.postprocess.predict(outputs, placement, Limits(threshold=0.1)).to_json()
        kind = "boxes" if "boxes" in expected else "labels"
        assert expected[kind]
        assert_same_json(found[kind], expected[kind], tolerance)

    return check


@pytest.mark.parametrize("name", MODELS)
def test_a_program(name, data, assert_numpys_results):
    model = convloom.load(data / "models" / name, **SMALL.get(name, {}))
    images = sorted((data / "coco/calibration").iterdir())[:2]
    program = convloom.compile(model, "pynq-z2", images, precision="int8")
    assert_numpys_results(program, "reference", 1e-6)


@pytest.mark.parametrize("name", [*list(SMALL)[:2], "ultralytics/yolo11n.onnx"])
def test_a_float_model(name, data, assert_numpys_results):
    assert_numpys_results(convloom.load(data / "models" / name, **SMALL.get(name, {})), "cpu", 1e-4)
