"""Each TensorFlow operator against OpenCV, or against LiteRT where OpenCV lacks it or a rule."""

import numpy as np
import pytest
from support.compare import relative_error
from support.tensorflow_files import FrozenNet, as_opencv, opencv_output, run
from support.tflite_files import LiteRT, TfliteNet

SEEDS = range(4)


def pick(net, *choices):
    return choices[net.random.integers(len(choices))]


def window(net):
    strides = [1, *net.random.integers(1, 4, 2).tolist(), 1]
    return {"strides": strides, "padding": pick(net, "SAME", "VALID")}


def kernel(net):
    return net.random.integers(1, 5, 2).tolist()


def deconv(net, x, size):
    step, padding = pick(net, 1, 2), pick(net, "SAME", "VALID")
    grown = [(side - 1) * step + (1 if padding == "SAME" else 3) for side in size[1:3]]
    weight, strides = net.values(3, 3, 5, 4), [1, step, step, 1]
    return net("Conv2DBackpropInput", [1, *grown, 5], weight, x, strides=strides, padding=padding)


def resize(kind):
    def build(net, x, size):
        corners, half = pick(net, (False, False), (True, False), (False, True))
        target = [2 * size[1], 3 * size[2]]
        return net(kind, x, target, align_corners=corners, half_pixel_centers=half)

    return build


def training_norm(net, x, size):
    empty = np.zeros(0, np.float32)
    return net("FusedBatchNorm", x, *net.values(2, 4), empty, empty, is_training=True, epsilon=1e-9)


def stored_as_bytes(net, x, size):
    stored = net.random.integers(0, 256, (3, 3, 4, 5), np.uint8)
    weight = net("Dequantize", stored, -0.37, 0.52, mode="MIN_FIRST", T="DT_QUINT8")
    return net("Conv2D", x, weight, **window(net))


ON_OPENCV = {
    **{
        kind: lambda net, x, size, kind=kind: net(kind, x)
        for kind in ("Abs", "Elu", "Exp", "Relu", "Relu6", "Sigmoid", "Softmax", "Square", "Tanh")
    },
    **{
        kind: lambda net, x, size, kind=kind: net(kind, x, pick(net, net("Tanh", x), net.values(4)))
        for kind in ("Add", "AddV2", "Mul", "Sub")
    },
    **{
        kind: lambda net, x, size, kind=kind: net.norm(x, 4, kind)
        for kind in ("FusedBatchNorm", "FusedBatchNormV3")
    },
    **{
        kind: lambda net, x, size, kind=kind: net(
            kind, x, ksize=[1, *kernel(net), 1], **window(net)
        )
        for kind in ("AvgPool", "MaxPool")
    },
    **{
        kind: lambda net, x, size, kind=kind: net(kind, x, [1, 2], keep_dims=pick(net, False, True))
        for kind in ("Max", "Mean", "Sum")
    },
    **{kind: resize(kind) for kind in ("ResizeBilinear", "ResizeNearestNeighbor")},
    "BiasAdd": lambda net, x, size: net("BiasAdd", x, net.values(4)),
    "ClipByValue": lambda net, x, size: net("ClipByValue", x, -0.5, 1.0),
    "Concat": lambda net, x, size: net("Concat", pick(net, 1, 3), x, net("Relu", x)),
    "ConcatV2": lambda net, x, size: net("ConcatV2", x, net("Relu", x), pick(net, 2, 3, -1)),
    "Conv2D": lambda net, x, size: net("Conv2D", x, net.values(*kernel(net), 4, 6), **window(net)),
    "Conv2D, explicit": lambda net, x, size: net.conv(
        x, 4, 6, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 0, 3, 0, 0]
    ),
    "Conv2DBackpropInput": deconv,
    "DepthwiseConv2dNative": lambda net, x, size: net(
        "DepthwiseConv2dNative", x, net.values(*kernel(net), 4, pick(net, 1, 3)), **window(net)
    ),
    "Dequantize": stored_as_bytes,
    "Flatten": lambda net, x, size: net("Flatten", x),
    "FusedBatchNorm, training": training_norm,
    "L2Normalize": lambda net, x, size: net("L2Normalize", x, [3]),
    "LRN": lambda net, x, size: net("LRN", x, depth_radius=1, alpha=0.3, beta=0.75, bias=2.0),
    "LeakyRelu": lambda net, x, size: net("LeakyRelu", x, alpha=0.3),
    "MatMul": lambda net, x, size: net(
        "MatMul", net("Reshape", x, [1, -1]), net.values(int(np.prod(size)), 5)
    ),
    "MirrorPad": lambda net, x, size: net(
        "MirrorPad", x, [[0, 0], [1, 2], [2, 0], [0, 0]], mode="REFLECT"
    ),
    "Pad": lambda net, x, size: net("Pad", x, [[0, 0], [1, 2], [2, 0], [0, 1]]),
    "Reshape": lambda net, x, size: net("Reshape", x, pick(net, [1, -1, 2], [1, size[2], -1, 2])),
    "Slice": lambda net, x, size: net("Slice", x, [0, 1, 2, 1], [-1, 3, -1, 2]),
    "Split": lambda net, x, size: net("Sub", (y := net("Split", 3, x, num_split=2)), y + ":1"),
    "Squeeze": lambda net, x, size: net(
        "Squeeze", net("Mean", x, [1, 2], keep_dims=True), squeeze_dims=[1, 2]
    ),
}


def opencv_case(kind, seed):
    net = FrozenNet([seed, *kind.encode()])
    size = (1, *net.random.integers(6, 12, 2).tolist(), 4)
    x = net.conv(net.input(-1, *size[1:]), 4, 4, 1)
    ON_OPENCV[kind](net, x, size)
    return net, size


@pytest.mark.parametrize("kind", ON_OPENCV)
def test_an_operator_matches_opencv(kind, tmp_path):
    for seed in SEEDS:
        net, size = opencv_case(kind, seed)
        path, blob = net.save(tmp_path / "net.pb"), net.values(1, 4, *size[1:3])
        last = net.graph.node[-1].name
        expected = opencv_output(blob, path, layer="" if kind == "BiasAdd" else last)  # Fused away.
        assert relative_error(as_opencv(blob, path, layer=[last]), expected) < 1e-5
        (actual,), _ = run(path, blob.transpose(0, 2, 3, 1), outputs=last)
        turned = expected.transpose(0, 2, 3, 1) if expected.ndim == 4 else expected
        assert relative_error(actual, turned) < 1e-5


X = object()
ROWS = np.linspace(-1, 1, 21, dtype=np.float32).reshape(3, 7)
EDGES = [[0, 0], [1, 2], [2, 0], [0, 1]]
ON_LITERT = [
    *((kind, kind.upper(), (X,), {}, {}) for kind in ("Ceil", "Floor", "Neg")),
    *((kind, kind.upper(), (X,), {}, {}) for kind in ("Log", "Rsqrt", "Sqrt")),
    *((kind, kind.upper(), (X, ROWS[0, :4]), {}, {}) for kind in ("Maximum", "Minimum", "Pow")),
    *((kind, "DIV", (ROWS[0, :4], X), {}, {}) for kind in ("Div", "RealDiv")),
    ("AddN", "ADD_N", (X, X, X), {}, {}),
    ("ArgMax", "ARG_MAX", (X, np.int32(3)), {}, {"outputType": 2, "steps": ("int32",)}),
    ("ArgMin", "ARG_MIN", (X, np.int32(1)), {}, {"outputType": 2, "steps": ("int32",)}),
    ("BatchMatMul", "BATCH_MATMUL", (X, X), {"adj_y": True}, {"adjY": True}),
    ("BatchMatMulV2", "BATCH_MATMUL", (ROWS[:, :6], X), {}, {"adjY": False}),
    ("BroadcastTo", "BROADCAST_TO", (X, [2, 8, 6, 4]), {}, {}),
    ("Cast", "CAST", (X,), {"DstT": "DT_INT32"}, {"steps": ("int32",)}),
    ("DepthToSpace", "DEPTH_TO_SPACE", (X,), {"block_size": 2}, {"blockSize": 2}),
    ("ExpandDims", "EXPAND_DIMS", (X, np.int32(-1)), {}, {}),
    ("FloorDiv", "FLOOR_DIV", (X, np.float32(0.5)), {}, {}),
    ("GatherV2", "GATHER", (X, [3, 0], np.int32(3)), {}, {"axis": 3}),
    ("LogSoftmax", "LOG_SOFTMAX", (X,), {}, {}),
    ("Min", "REDUCE_MIN", (X, [1, 3]), {}, {"keepDims": False}),
    ("MirrorPad", "MIRROR_PAD", (X, EDGES), {"mode": "SYMMETRIC"}, {"mode": 1}),
    ("PReLU", "PRELU", (X, ROWS[0, :4]), {}, {}),
    ("Pack", "PACK", (X, X), {"axis": 2}, {"axis": 2, "valuesCount": 2}),
    ("PadV2", "PADV2", (X, EDGES, np.float32(7)), {}, {}),
    ("Prod", "REDUCE_PROD", (X, [-1]), {"keep_dims": True}, {"keepDims": True}),
    ("ReverseV2", "REVERSE_V2", (X, [3]), {}, {}),
    ("SpaceToDepth", "SPACE_TO_DEPTH", (X,), {"block_size": 2}, {"blockSize": 2}),
    (
        "SplitV",
        "SPLIT_V",
        (X, [1, -1], np.int32(3)),
        {"num_split": 2},
        {"count": 2, "numSplits": 2},
    ),
    ("SquaredDifference", "SQUARED_DIFFERENCE", (X, ROWS[0, :4]), {}, {}),
    (
        "StridedSlice",
        "STRIDED_SLICE",
        (X, [0, 1, 2], [0, 5, 3], [1, 2, 1]),
        {"ellipsis_mask": 1, "shrink_axis_mask": 4},
        {"ellipsisMask": 1, "shrinkAxisMask": 4},
    ),
    ("Tile", "TILE", (X, [1, 2, 1, 3]), {}, {}),
    ("Transpose", "TRANSPOSE", (X, [2, 0, 3, 1]), {}, {}),
    ("Unpack", "UNPACK", (X,), {"num": 4, "axis": -1}, {"count": 4, "num": 4, "axis": -1}),
    (
        "Conv2D",
        "DEPTHWISE_CONV_2D",
        (X, np.resize(ROWS, (3, 3, 1, 4))),
        {"strides": [1] * 4, "padding": "SAME", "dilations": [1, 2, 3, 1]},
        {
            "strideH": 1,
            "strideW": 1,
            "dilationHFactor": 2,
            "dilationWFactor": 3,
            "depthMultiplier": 1,
        },
    ),
]


@pytest.mark.parametrize(("kind", "twin", "inputs", "attributes", "options"), ON_LITERT)
def test_an_operator_matches_its_twin_on_litert(kind, twin, inputs, attributes, options, tmp_path):
    frozen, lite = FrozenNet(), TfliteNet()
    x, y = frozen.input(1, 8, 6, 4), lite.input(1, 8, 6, 4, name="x")
    frozen(kind, *(x if value is X else value for value in inputs), **attributes)
    given = [y if value is X else value for value in inputs][: 2 if twin == "GATHER" else None]
    if kind == "Conv2D":
        given[1:] = given[1].reshape(1, 3, 3, 4), np.zeros(4, np.float32)
    path = lite.save(tmp_path / "a.tflite", *np.ravel(lite(twin, *given, **options)))
    values = np.abs(frozen.values(1, 8, 6, 4)) + 0.1
    actual, _ = run(frozen.save(tmp_path / "a.pb"), values)
    for ours, theirs in zip(actual, LiteRT(path).run({"x": values}).values(), strict=True):
        assert relative_error(ours, theirs) < 1e-5


BY_HAND = [
    *((kind, (), {}, [-1, 0.5, 2]) for kind in ("CheckNumerics", "Dropout", "IdentityN")),
    *((kind, (), {}, [-1, 0.5, 2]) for kind in ("Identity", "StopGradient")),
    ("Erf", (), {}, [-0.842701, 0.520500, 0.995322]),
    ("Reciprocal", (), {}, [-1, 2, 0.5]),
    ("Selu", (), {}, [-1.111331, 0.525350, 2.101402]),
    ("Softplus", (), {}, [0.313262, 0.974077, 2.126928]),
    # Three steps of 0.6, with zero on the second.
    ("FakeQuantWithMinMaxVars", (-0.7, 1.1), {"num_bits": 2}, [-0.6, 0.6, 1.2]),
    ("FakeQuantWithMinMaxArgs", (), {"min": 0.0, "max": 1.4, "num_bits": 3}, [0, 0.6, 1.4]),
]


@pytest.mark.parametrize(("kind", "more", "attributes", "expected"), BY_HAND)
def test_an_operator_that_neither_runtime_has(kind, more, attributes, expected, tmp_path):
    net = FrozenNet()
    net(kind, net.input(1, 3), *more, **attributes)
    x = np.array([[-1, 0.55 if "Args" in kind else 0.5, 2]], np.float32)
    (actual,), _ = run(net.save(tmp_path / "a.pb"), x)
    np.testing.assert_allclose(actual, [expected], atol=1e-6)


def test_same_puts_the_odd_cell_after(tmp_path):
    net = FrozenNet()
    net(
        "Conv2D", net.input(1, 1, 4, 1), np.ones((1, 3, 1, 1)), strides=[1, 1, 2, 1], padding="SAME"
    )
    (y,), _ = run(net.save(tmp_path / "a.pb"), np.float32([1, 2, 4, 8]).reshape(1, 1, 4, 1))
    assert y.ravel().tolist() == [1 + 2 + 4, 4 + 8]


def test_an_average_pool_leaves_padding_out(tmp_path):
    net = FrozenNet()
    net("AvgPool", net.input(1, 1, 3, 1), ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME")
    (y,), _ = run(net.save(tmp_path / "a.pb"), np.float32([2, 4, 12]).reshape(1, 1, 3, 1))
    assert y.ravel().tolist() == [3, 6, 8]
