import cv2
import numpy as np
import pytest

import convloom
from convloom.datasets import evaluate, read_dataset


def load(data, name):
    return convloom.load(data / f"models/yolo-fastest/{name}.cfg", labels=data / "coco/coco.names")


@pytest.mark.parametrize("name", ["dog", "horses", "person"])
def test_boxes_match_opencvs_detection_model(data, name):
    stem, path = data / "models/yolo-fastest/yolo-fastest-1.1-xl", data / f"photos/{name}.jpg"
    detector = cv2.dnn.DetectionModel(f"{stem}.cfg", f"{stem}.weights")
    detector.setInputParams(1 / 255, (320, 320), swapRB=True)
    boxes = convloom.Session(load(data, stem.name)).predict(path, threshold=0.7).boxes
    expected = sorted(
        zip(*detector.detect(cv2.imread(str(path)), 0.7, 0.45), strict=True),
        key=lambda row: -row[1],
    )
    assert len(boxes) > 1
    for box, (index, score, (x, y, width, height)) in zip(boxes, expected, strict=True):
        assert (box.index, box.score) == (index, pytest.approx(score, abs=0.01))
        # OpenCV truncates the centre and the size to whole pixels.
        np.testing.assert_allclose(box.xyxy, (x, y, x + width, y + height), atol=2.5)


def test_a_plain_compile_of_mobilenetv3_classifies_as_float_does(data):
    file, images = data / "models/timm/mobilenetv3_small_100.onnx", data / "imagenet/calibration"
    model = convloom.load(file, preprocess="imagenet", resize="stretch")
    images = sorted(images.iterdir())
    program = convloom.compile(model, "pynq-z2", images[:30])
    assert 0 < len(program.widened) < len(program.errors) and program.output_error < 0.12
    exact, found = (
        [session.predict(image).labels[0].index for image in images[30:]]
        for session in map(convloom.Session, (model, program))
    )
    assert np.mean(np.equal(exact, found)) > 0.9
    with convloom.Session(program, "sim") as session:
        assert session.predict(images[30]) == convloom.Session(program).predict(images[30])


def test_a_trained_detector_keeps_its_map(data):
    model = load(data, "yolo-fastest-1.1")
    score = evaluate(
        read_dataset(data / "coco/val"), model.postprocess, convloom.Session(model).predict
    )
    assert score.images == 128 and score.map50 == pytest.approx(0.371, abs=0.003)
