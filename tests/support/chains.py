"""A residual network of any depth in each format. Each block of three layers adds one.

A block is a convolution with weights of zero and a bias of one, a ReLU and an add. A writer takes
a folder and a number of blocks. The input is 1x2x2x2, and Torch7 must be told that size.
"""

import numpy as np

from convloom.importers.darknet.weights import write_weights
from support import torch7_files
from support.caffe_files import layer, write_caffe
from support.onnx_files import node, save_model
from support.tensorflow_files import FrozenNet
from support.tflite_files import TfliteNet

SIZE = (2, 2)
_BIAS = np.ones(2, np.float32)


def _onnx(folder, blocks):
    nodes, constants = [], {}
    for at in range(blocks):
        constants |= {f"w{at}": np.zeros((2, 2, 1, 1), np.float32), f"b{at}": _BIAS}
        # One name for all, which ONNX allows, and which the import has to number.
        nodes.append(node("Conv", [f"x{at}", f"w{at}", f"b{at}"], [f"c{at}"], "layer"))
        nodes.append(node("Relu", [f"c{at}"], [f"r{at}"], "layer"))
        nodes.append(node("Add", [f"r{at}", f"x{at}"], [f"x{at + 1}"], "layer"))
    return save_model(folder / "net.onnx", nodes, {"x0": [1, 2, *SIZE]}, [f"x{blocks}"], constants)


def _darknet(folder, blocks):
    block = "[convolutional] filters=2 activation=linear [activation] activation=relu "
    text = "[net] height=2 width=2 channels=2 [dropout] " + f"{block} [shortcut] from=-3 " * blocks
    (folder / "net.cfg").write_text("\n".join(text.split()))
    write_weights(folder / "net.weights", [_BIAS, np.zeros(4)] * blocks)
    return folder / "net.cfg"


def _caffe(folder, blocks):
    layers = []
    for at in range(blocks):
        x, conv = f"x{at or ''}", f"c{at}"
        layers.append(layer("Convolution", "convolution num_output: 2 kernel_size: 1", x, conv))
        layers.append(layer("ReLU", "", conv, conv, "relu"))
        layers.append(layer("Eltwise", "", f"{conv} {x}", f"x{at + 1}"))
    blobs = {f"c{at}": (np.zeros((2, 2, 1, 1)), _BIAS) for at in range(blocks)}
    return write_caffe(folder, layers, (2, *SIZE), blobs)


def _frozen(blocks):
    net = FrozenNet()
    x = net.input(1, *SIZE, 2)
    for _ in range(blocks):
        conv = net("Conv2D", x, np.zeros((1, 1, 2, 2)), strides=[1] * 4, padding="SAME")
        x = net("AddV2", net("Relu", net("BiasAdd", conv, _BIAS)), x)
    return net


def _tflite(folder, blocks):
    net = TfliteNet()
    x = net.input(1, *SIZE, 2)
    for _ in range(blocks):
        conv = net("CONV_2D", x, np.zeros((2, 1, 1, 2), np.float32), _BIAS, strideH=1, strideW=1)
        x = net("ADD", net("RELU", conv), x)
    return net.save(folder / "net.tflite", x)


def _torch7(folder, blocks):
    container, plain, modules = torch7_files.container, torch7_files.Object, []
    for _ in range(blocks):
        conv = torch7_files.convolution(2, 2, 1, weight=np.zeros(4, "f"), bias=_BIAS.copy())
        branch = container("Sequential", conv, plain("ReLU"))
        modules += [container("ConcatTable", branch, plain("Identity")), plain("CAddTable")]
    (folder / "net.t7").write_bytes(torch7_files.dumps(container("Sequential", *modules)))
    return folder / "net.t7"


WRITERS = {
    "onnx": _onnx,
    "cfg": _darknet,
    "prototxt": _caffe,
    "pb": lambda folder, blocks: _frozen(blocks).save(folder / "net.pb"),
    "pbtxt": lambda folder, blocks: _frozen(blocks).save(folder / "net.pbtxt"),
    "tflite": _tflite,
    "t7": _torch7,
}
