"""Torch7 files, against OpenCV where it has the module and against PyTorch elsewhere."""

import struct

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.compare import random_inputs, relative_error
from support.torch7_files import (
    Object,
    Storage,
    batch_norm,
    container,
    convolution,
    dumps,
    max_pool,
    normal,
    residual_network,
    window,
)

import convloom
from convloom.errors import FileError, ModelError, UsageError
from convloom.graph.execute import execute
from convloom.importers import read_model
from convloom.importers.custom import register_layer
from convloom.importers.torch7 import LAYERS, layer_names
from convloom.importers.torch7.reader import read_t7
from convloom.passes import optimize

SIZE = 16, 20


@pytest.fixture
def save(tmp_path):
    def write(*modules, text=False):
        path = tmp_path / "网络 1.T7"
        path.write_bytes(dumps(container("Sequential", *modules), text))
        return path

    return write


def run(path, **options):
    graph = read_model(path, size=SIZE, **options).graph
    inputs = random_inputs(graph)
    return inputs["input"], execute(optimize(graph), inputs)


def check_against_opencv(path, binary=True):
    x, results = run(path)
    net = cv2.dnn.readNetFromTorch(str(path), binary)
    net.enableWinograd(False)
    net.setInput(x)
    assert tuple(results) == net.getUnconnectedOutLayersNames()
    for ours, theirs in zip(results.values(), net.forward(list(results)), strict=True):
        assert relative_error(ours, theirs) < 1e-5
    return net


@pytest.mark.parametrize("text", [False, True])
def test_a_residual_network_matches_opencv_with_the_same_layer_names(save, text):
    path = save(residual_network(), text=text)
    net = check_against_opencv(path, binary=not text)
    assert layer_names(path) == (list(net.getLayerNames()), ["l14_Softmax"])
    (inner,) = run(path, outputs=["l10_torchCAddTable"])[1].values()
    assert relative_error(inner, net.forward("l10_torchCAddTable")) < 1e-5


def average(size, stride, pad, **fields):
    return Object("SpatialAveragePooling", **window(size, stride, pad), **fields)


def unpooling():
    pool = max_pool(2, 2)
    unpool = Object("SpatialMaxUnpooling", indices=pool.fields["indices"])
    return [pool, convolution(3, 3, 1), unpool]


BORDER = {"pad_l": 1, "pad_r": 2, "pad_t": 3, "pad_b": 0}
ROW = Object("View", size=Storage([960]))
BRANCHES = convolution(3, 2, 1), convolution(3, 4, 3, 1, 1)
LIKE_OPENCV = {
    "flat filters": [convolution(3, 4, 3, 2, kind="SpatialConvolutionMM", weight=normal(4, 27))],
    "double and strided": [convolution(3, 4, 3, weight=np.float64(normal(4, 3, 3, 3)))],
    "dilated": [convolution(3, 4, 3, kind="SpatialDilatedConvolution", dilationW=2, dilationH=3)],
    "full": [convolution(3, 3, 3, 2, 1, kind="SpatialFullConvolution", adjW=1, adjH=1)],
    "rounding up": [max_pool(3, 2, ceil_mode=True), max_pool(2, 2, 1, ceil_mode=True)],
    "averages": [average(3, 2, 1, ceil_mode=True, count_include_pad=c) for c in (True, False)],
    "unpooling": unpooling(),
    "old batch norm": [batch_norm(3, running_var=None, running_std=normal(3) + 2)],
    "instance norm": [
        Object("InstanceNormalization", eps=1e-5, nOutput=3, weight=normal(3), bias=normal(3))
    ],
    "lrn": [Object("SpatialCrossMapLRN", size=3, alpha=0.9, beta=0.75, k=2)],
    "activations": [Object("Tanh"), Object("Sigmoid"), Object("Power", pow=3), Object("SoftMax")],
    "prelu": [Object("PReLU", nOutputPlane=n, weight=normal(n or 1)) for n in (3, 0)],
    "dropout": [Object("Dropout", p=0.2, v2=True), Object("SpatialDropout", p=0.25)],
    "lp pooling": [
        container(
            "SpatialLPPooling",
            Object("Square"),
            average(3, 2, 0, ceil_mode=False),
            Object("MulConstant", constant_scalar=9),
            Object("Sqrt"),
        )
    ],
    "normalize": [ROW, Object("Normalize", p=2, eps=1e-10), Object("Normalize", p=1, eps=0.5)],
    "reshape": [Object("Reshape", size=Storage([6, 8, 20]))],
    "padding": [Object("Padding", dim=1, pad=p, nInputDim=3, value=2) for p in (2, -1)],
    "borders": [Object(f"Spatial{kind}Padding", **BORDER) for kind in ("Reflection", "Zero")],
    "style": [Object("SpatialUpSamplingNearest", scale_factor=2), Object("TotalVariation")],
    "concat": [container("Concat", *BRANCHES, dimension=2)],
    "inception": [
        container(
            "Inception", container("DepthConcat", BRANCHES[0], convolution(3, 4, 4), dimension=2)
        )
    ],
    "join": [container("ConcatTable", *BRANCHES), Object("JoinTable", dimension=2)],
    "two outputs": [container("ConcatTable", *BRANCHES)],
    "parallel": [
        container(
            "Parallel",
            *map(Object, ("Tanh", "Sigmoid", "ReLU")),
            inputDimension=2,
            outputDimension=3,
        )
    ],
}


@pytest.mark.parametrize("name", LIKE_OPENCV)
def test_modules_match_opencv(save, name):
    check_against_opencv(save(*LIKE_OPENCV[name]))


def pair(kind):
    return [container("ConcatTable", Object("Tanh"), Object("Exp")), Object(kind)]


def tensor(*shape):
    return torch.from_numpy(normal(*shape))


FORTRAN = np.asfortranarray(normal(6, 1, 3, 3))
LIKE_PYTORCH = {
    "cudnn groups": (
        [
            convolution(
                3, 6, 3, kind="cudnn.SpatialConvolution", groups=3, weight=FORTRAN, bias=None
            )
        ],
        lambda x: F.conv2d(x, tensor(6, 1, 3, 3), groups=3),
    ),
    "old padding": (
        [convolution(3, 4, 3, padW=None, padH=None, padding=1)],
        lambda x: F.conv2d(x, tensor(4, 3, 3, 3), tensor(4), padding=1),
    ),
    "old average": ([average(3, 1, 1)], lambda x: F.avg_pool2d(x, 3, 1, 1)),
    "sum pool": ([average(2, 2, 0, divide=False)], lambda x: 4 * F.avg_pool2d(x, 2)),
    "leaky": ([Object("LeakyReLU", negval=0.2)], lambda x: F.leaky_relu(x, 0.2)),
    "elu": ([Object("ELU", alpha=0.5)], lambda x: F.elu(x, 0.5)),
    "relu6": (
        [Object("AddConstant", constant_scalar=5), Object("ReLU6")],
        lambda x: F.relu6(x + 5),
    ),
    "clamp": ([Object("Clamp", min_val=0, max_val=2), Object("HardTanh")], lambda x: x.clip(0, 1)),
    "softplus": ([Object("SoftPlus", beta=2)], lambda x: F.softplus(x, 2)),
    "threshold": ([Object("Threshold", threshold=1e-6, val=0)], F.relu),
    "log": ([Object("Abs"), Object("Log")], lambda x: x.abs().log()),
    "spatial softmax": ([Object("SpatialLogSoftMax")], lambda x: x.log_softmax(1)),
    "learned": (
        [Object("CMul", weight=normal(1, 3, 1, 1)), Object("Add", bias=normal(960))],
        lambda x: x * tensor(1, 3, 1, 1) + tensor(960).reshape(3, 16, 20),
    ),
    "product": (pair("CMulTable"), lambda x: x.tanh() * x.exp()),
    "difference": (pair("CSubTable"), lambda x: x.tanh() - x.exp()),
    "quotient": (pair("CDivTable"), lambda x: x.tanh() / x.exp()),
    "maximum": (pair("CMaxTable"), torch.exp),
    "minimum": (pair("CMinTable"), torch.tanh),
    "tables": (
        [
            container("ConcatTable", Object("Identity"), pair("Identity")[0]),
            Object("FlattenTable"),
            container("ParallelTable", Object("Copy"), Object("Abs"), Object("Contiguous")),
            Object("SelectTable", index=-2),
        ],
        lambda x: x.tanh().abs(),
    ),
    "join frames": (
        [pair("Identity")[0], Object("JoinTable", dimension=1, nInputDims=3)],
        lambda x: torch.cat([x.tanh(), x.exp()], 1),
    ),
    "replicas": ([container("DataParallelTable", Object("Tanh"), Object("Tanh"))], torch.tanh),
    "edges": (
        [Object("SpatialReplicationPadding", **BORDER | {"pad_b": -2})],
        lambda x: F.pad(x, (1, 2, 3, -2), "replicate"),
    ),
    "shave": ([Object("ShaveImage", size=2)], lambda x: x[..., 2:-2, 2:-2]),
    "narrow": ([Object("Narrow", dimension=3, index=2, length=-3)], lambda x: x[:, :, 1:-2]),
    "bilinear": (
        [Object("SpatialUpSamplingBilinear", scale_factor=2)],
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
    ),
    "pixel shuffle": (
        [convolution(3, 8, 1), Object("PixelShuffle", upscaleFactor=2)],
        lambda x: F.pixel_shuffle(F.conv2d(x, tensor(8, 3, 1, 1), tensor(8)), 2),
    ),
    "view": ([Object("View", size=Storage([-1, 960]))], lambda x: x.reshape(1, -1)),
}


@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_modules_match_pytorch(save, name):
    modules, function = LIKE_PYTORCH[name]
    x, results = run(save(*modules))
    (result,) = results.values()
    assert relative_error(result, function(torch.from_numpy(x)).numpy()) < 1e-5


def test_the_input_follows_the_first_layer(save):
    grey = read_model(save(Object("Tanh"), convolution(1, 2, 3)), size=(5, 6))
    assert grey.graph.inputs["input"].shape == (1, 1, 5, 6)
    rows = read_model(save(Object("Linear", weight=normal(2, 7))))
    assert rows.graph.inputs["input"].shape == (1, 7)
    with pytest.raises(UsageError, match="states no input size: give --size"):
        read_model(save(convolution(1, 2, 3)))
    with pytest.raises(ModelError, match=r"module 1\.9 \(nn.Linear\)|module 1\.8 \(nn.View\)"):
        read_model(save(residual_network()), size=(32, 32))


def test_a_checkpoint_gives_its_model(tmp_path):
    path = tmp_path / "style.t7"
    path.write_bytes(dumps({"opt": {"size": 3}, "loss": Object("Abs"), "model": Object("Tanh")}))
    x, results = run(path)
    np.testing.assert_allclose(results["l1_TanH"], np.tanh(x), atol=1e-6)


def test_unsupported_modules_are_listed_together_and_can_be_cut_off_or_registered(save):
    path = save(Object("Tanh"), Object("Odd", gain=3), Object("LSTM"), Object("LSTM"))
    with pytest.raises(ModelError, match=r"not supported: nn.Odd \(1\), nn.LSTM \(2\)"):
        run(path)
    assert list(run(path, outputs=["l1_TanH"])[1]) == ["l1_TanH"]
    register_layer("Odd", lambda inputs, attributes: inputs[0] * attributes["gain"])
    try:
        x, results = run(path, outputs=["l2_Odd"])
    finally:
        register_layer("Odd", None)
    np.testing.assert_allclose(results["l2_Odd"], 3 * np.tanh(x), atol=1e-6)
    assert "SpatialConvolution" in LAYERS


def test_a_network_compiles_and_is_exact_on_the_simulator(save):
    model = convloom.load(save(residual_network()), size=SIZE)
    samples = list(np.random.default_rng(0).standard_normal((4, 1, 3, *SIZE), np.float32))
    program = convloom.compile(model, "pynq-z2", samples)
    assert len(program.segments) == 1
    exact, simulated = (convloom.Session(program, b).run(samples[0]) for b in ("reference", "sim"))
    np.testing.assert_array_equal(simulated["l14_Softmax"], exact["l14_Softmax"])


def test_files_that_torch_wrote_parse(data):
    found = {path.stem: read_t7(path) for path in (data / "suites/torch7").glob("*.t7")}
    assert len(found) == 15
    assert found["hello=123"].fields == {"hello": 123}
    assert found["doubletensor"].array().tolist() == [[1, 2, 3], [4, 5, 6.9]]
    assert found["floattensor"].array().dtype == np.float32
    assert found["tds_hash"].fields == {1: 2, 2: 3, 10: 11}
    assert found["tds_vec"].items() == [123, 456]
    assert found["function"].kind == found["function_upvals"].kind == "function"
    assert found["recursive_class"].fields["a"] is found["recursive_class"]
    assert found["recursive_kv_table"].fields == dict.fromkeys(
        [found["recursive_kv_table"]], found["recursive_kv_table"]
    )
    assert found["gmodule_with_linear_identity"].kind == "nn.gModule"


def test_files_without_a_usable_network_are_refused(data):
    for path in (data / "suites/torch7").glob("*.t7"):
        with pytest.raises(convloom.Error, match=r"holds no networks|not supported: nn\.gModule"):
            read_model(path, size=SIZE)


def looped():
    outer = container("Sequential")
    outer.fields["modules"] += [outer, outer]
    return dumps(outer)


def with_size(size):
    content = dumps(convolution(3, 4, 3))
    return content.replace(struct.pack("<4q", 4, 3, 3, 3), struct.pack("<4q", size, 3, 3, 3))


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        (b"", FileError, "at byte 0"),
        (dumps(residual_network())[:-9], FileError, "truncated"),
        (struct.pack("<2i", 2, 2**31 - 1), FileError, "2,147,483,647 values"),
        (b"".join(struct.pack("<3i", 3, n, 1) for n in range(999)), ModelError, "nests 101 deep"),
        (looped(), ModelError, "holds itself"),
        (with_size(2**60), ModelError, "does not lie within its storage"),
        (with_size(-4), ModelError, "does not lie within its storage"),
        (dumps(convolution(3, 4, 3, bias=normal(4) * np.nan)), ModelError, "not all finite"),
    ],
    ids=range(8),
)
def test_damaged_files_are_named(tmp_path, content, kind, words):
    (tmp_path / "bad.t7").write_bytes(content)
    with pytest.raises(kind, match=rf"bad\.t7.*{words}"):
        read_model(tmp_path / "bad.t7", size=SIZE)
