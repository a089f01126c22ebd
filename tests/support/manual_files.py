"""Small files with the names that the manual's examples use, and a small zoo."""

import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
from onnx.helper import make_node
from PIL import Image

import convloom
from convloom import importers, zoo
from convloom.vision.video import VideoFrame, write_video
from support import torch7_files
from support.caffe_files import layer, write_caffe
from support.tensorflow_files import FrozenNet
from support.toys import COLOURS, colour_classifier, save_onnx, square_detector, squares


def small_zoo_load(name, *, weights=None, size=None, outputs=None, activations=None):
    """In place of `zoo.load`: each name gives the working folder's net.onnx."""
    assert name in zoo.NAMES
    model = importers.read_model("net.onnx", weights=weights, size=size, outputs=outputs)
    return replace(model, preset="imagenet")


def write_manual_files(folder):
    _images(folder)
    _onnx(folder)
    _maps_and_text(folder)
    _caffe(folder)
    _tensorflow(folder)
    _tflite(folder)
    square_detector(folder / "yolo-fastest-1.1.cfg")
    (folder / "coco.names").write_text("red\nblue\n")
    (folder / "labels.txt").write_text("\n".join(COLOURS))
    network = torch7_files.container("Sequential", torch7_files.convolution(3, 4, 3))
    (folder / "nn4.small2.v1.t7").write_bytes(torch7_files.dumps(network))
    model = convloom.load(folder / "net.onnx", preprocess="imagenet")
    convloom.compile(model, "pynq-z2", folder / "images").save(folder / "net.loom")


def _images(folder):
    """A folder for each colour, of images that differ enough for `finetune` to keep them."""
    random, listed = np.random.default_rng(0), []
    for index, (name, colour) in enumerate(COLOURS.items()):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(6):
            patches = np.kron(random.integers(-70, 70, (6, 8, 1)), np.ones((8, 8, 1)))
            image = Image.fromarray(np.uint8(np.clip(patches + colour, 0, 255)))
            image.save(folder / f"images/{name}/{number}.png")
            listed.append(f"images/{name}/{number}.png {index}\n")
    (folder / "val.txt").write_text("".join(listed))
    for name in ("cat.jpg", "crowd.jpg", "street.jpg", "street.ppm", "page.png", "line.png"):
        Image.fromarray(squares(red=(1, 4), blue=(3, 0))).save(folder / name)
    (folder / "val").mkdir()
    shutil.copyfile(folder / "street.jpg", folder / "val/street.jpg")
    (folder / "val/street.txt").write_text("0 0.75 0.375 0.17 0.25\n")
    for name, frames in ("street.mp4", 3), ("car-detection.mp4", 95):
        with write_video(folder / name) as video:
            for index in range(frames):
                video.write(VideoFrame(squares(red=(1, index % 6)), index / 10, Fraction(10)))


def _onnx(folder):
    def name_classes(path):
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {"names": str(dict(enumerate(COLOURS)))})
        onnx.save(model, path)

    name_classes(colour_classifier(folder / "net.onnx"))
    nodes = [
        make_node("Conv", ["images", "weight"], ["map"], strides=[8, 8]),
        make_node("Constant", [], ["shape"], value_ints=[1, 7, 16]),
        make_node("Sigmoid", ["map"], ["shares"]),
        make_node("Reshape", ["shares", "shape"], ["table"]),
        make_node("Mul", ["table", "units"], ["within"]),
        make_node("Add", ["within", "cells"], ["output0"]),
    ]
    ports = {"images": [1, 3, 32, 32]}, {"output0": [1, 7, 16]}
    constants = {
        "weight": torch7_files.normal(7, 3, 8, 8),
        "units": np.c_[[8, 8, 16, 16, 1, 1, 1]],
        "cells": np.r_[8 * np.indices((4, 4))[::-1].reshape(2, 16), np.zeros((5, 16))],
    }
    for name in ("yolov8n.onnx", "yolo11n.onnx"):
        name_classes(save_onnx(folder / name, nodes, *ports, constants))


def _maps_and_text(folder):
    convolution = make_node("Conv", ["x", "weight"], ["out"])
    for name, channels, sides in ("deeplabv3", 3, [16, 16]), ("ch_PP-OCRv4_det_infer", 1, "hw"):
        ports = {"x": [1, 3, *sides]}, {"out": [1, channels, *sides]}
        weight = torch7_files.normal(channels, 3, 1, 1)
        save_onnx(folder / f"{name}.onnx", [convolution], *ports, {"weight": weight})
    nodes = [convolution, make_node("ReduceMean", ["out"], ["y"], axes=[2], keepdims=0)]
    path, ports = folder / "ch_PP-OCRv4_rec_infer.onnx", ({"x": [1, 3, "h", "w"]}, {"y": None})
    model = onnx.load(save_onnx(path, nodes, *ports, {"weight": torch7_files.normal(4, 3, 1, 1)}))
    onnx.helper.set_model_props(model, {"character": "a\nb"})
    onnx.save(model, path)


def _caffe(folder):
    layers = (
        layer("Convolution", "convolution num_output: 4 kernel_size: 4 stride: 60", tops="c"),
        layer("Permute", "permute order: [0, 2, 3, 1]", "c", "t"),
        layer("Flatten", "flatten axis: 1", "t", "f"),
        layer("PriorBox", "prior_box min_size: 60 variance: 0.1", "c x", "p"),
        layer("DetectionOutput", "detection_output num_classes: 4 keep_top_k: 100", "f f p"),
    )
    written = write_caffe(folder, layers, (3, 300, 300))
    for suffix in (".prototxt", ".caffemodel"):
        shutil.move(written.with_suffix(suffix), folder / f"MobileNetSSD_deploy{suffix}")


def _tensorflow(folder):
    net = FrozenNet()
    features = net.conv(net.input(1, -1, -1, 3), 3, 3, stride=8)
    net("Softmax", net("Mean", features, [1, 2]))
    net.save(folder / "frozen_inference_graph.pb")
    net.save(folder / "ssd.pbtxt")


def _tflite(folder):
    from support.tflite_files import TfliteNet  # LiteRT is slow to import.

    net = TfliteNet()
    means = net("MEAN", net.conv(net.input(1, 16, 16, 3), 3, 3), [1, 2], keepDims=False)
    net.save(folder / "mobilenet_v2.tflite", means)

    net, steps = TfliteNet(), ("int8", 1 / 128, 0)
    weight = net.constant(np.ones((2, 1, 1, 3), np.int8), [0.1, 0.2])
    bias = net.constant(np.ones(2, np.int32), [0.1 / 128, 0.2 / 128])
    image = net.input(1, 16, 16, 3, steps=steps)
    result = net("CONV_2D", image, weight, bias, steps=steps, strideH=1, strideW=1)
    net.save(folder / "ssd_int8.tflite", result)

    net = TfliteNet()
    image = net.input(1, 16, 16, 3)
    offsets, scores = (net("RESHAPE", net.conv(image, 3, n, stride=8), [1, 4, n]) for n in (4, 2))
    net.save(folder / "face_mask_detection.tflite", offsets, net("LOGISTIC", scores))
    priors = [(x, y, 0.5, 0.5) for y in (0.25, 0.75) for x in (0.25, 0.75)]
    np.save(folder / "priors.npy", priors)
