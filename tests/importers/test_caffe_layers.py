"""Caffe's layers: against Caffe's own results, against OpenCV, and else against worked values."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.caffe_files import layer, opencv_caffe, write_caffe
from support.compare import random_inputs, relative_error

import convloom
from convloom.graph.execute import execute
from convloom.graph.ops.detection import DetectionOutput
from convloom.importers import read_model
from convloom.importers.caffe import LAYERS
from convloom.passes import optimize


def run(path, x=None):
    graph = read_model(path).graph
    x = random_inputs(graph)["x"] if x is None else np.float32(x)
    return x, execute(optimize(graph), {"x": x})


def check_against_opencv(path, tolerance=1e-5):
    x, results = run(path)
    net = opencv_caffe(path)
    net.setInput(x)
    assert tuple(results) == net.getUnconnectedOutLayersNames()
    for ours, theirs in zip(results.values(), net.forward(list(results)), strict=True):
        assert relative_error(ours, theirs) < tolerance
    return results


SUITE = """convolution deconvolution inner_product lrn_channels lrn_spatial mvn pooling_ave
pooling_max softmax"""


@pytest.mark.parametrize("name", SUITE.split())
def test_the_results_that_caffe_made(data, name):
    stem = data / f"suites/caffe-layers/layer_{name}"
    own = stem.with_suffix(".input.npy")
    x = np.load(own if own.exists() else stem.with_name("blob.npy"))
    with convloom.Session(convloom.load(stem.with_suffix(".prototxt")), "reference") as session:
        assert relative_error(session.run(x)["output"], np.load(stem.with_suffix(".npy"))) < 1e-5


def test_the_suites_slices_and_reshapes_give_their_input_back(data):
    path = data / "suites/caffe-layers/reshape_and_slice_routines.prototxt"
    graph = read_model(path, size=(10, 12)).graph
    x = random_inputs(graph)["input"]
    np.testing.assert_array_equal(execute(graph, {"input": x})["output"], x.reshape(1, -1))


def conv(keys, kind="Convolution", **links):
    return layer(kind, f"convolution {keys}", **links)


OTHER = conv("num_output: 4 kernel_size: 1", tops="z")
SMALL = conv("num_output: 4 kernel_size: 4", tops="z")
GATE = layer("Pooling", "pooling pool: AVE global_pooling: true", tops="g")
LIKE_OPENCV = {
    "grouped": [conv("num_output: 6 group: 2 kernel_size: [3, 2] stride: 2 pad: [1, 0]")],
    "dilated": [conv("num_output: 3 kernel_size: 3 dilation: 2 pad: 2 bias_term: false")],
    "depthwise": [conv("num_output: 4 group: 4 kernel_size: 3", "ConvolutionDepthwise")],
    "deconvolution": [
        conv("num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1", "Deconvolution")
    ],
    "cut deconvolution": [conv("num_output: 3 kernel_size: 2 stride: 3 pad: 2", "Deconvolution")],
    "inner product": [layer("InnerProduct", "inner_product num_output: 5")],
    "floor pool": [layer("Pooling", "pooling kernel_size: 2 stride: 2 ceil_mode: false")],
    "empty windows": [layer("Pooling", "pooling kernel_size: 1 stride: 3")],
    "global pool": [GATE],
    "lrn": [layer("LRN", "lrn local_size: 3 alpha: 0.5 beta: 0.6")],
    "mvn": [layer("MVN", "mvn across_channels: true")],
    "means": [layer("MVN", "mvn normalize_variance: false")],
    "batch norm": [layer("BatchNorm", "batch_norm eps: 0.01", tops="x", name="bn")],
    "own statistics": [layer("BatchNorm", "batch_norm use_global_stats: false")],
    "normalize": [layer("Normalize", "norm across_spatial: false channel_shared: false")],
    "normalize all": [layer("Normalize", "norm across_spatial: true channel_shared: true")],
    "leaky": [layer("ReLU", "relu negative_slope: 0.1")],
    "relu6": [layer("Power", "power scale: 5", tops="z"), layer("ReLU6", bottoms="z")],
    "prelu": [layer("PReLU")],
    "shared prelu": [layer("PReLU", "prelu channel_shared: true")],
    "channels prelu": [layer("ChannelsPReLU")],
    "elu": [layer("ELU", "elu alpha: 0.3")],
    **{kind: [layer(kind)] for kind in ("Sigmoid", "TanH", "BNLL", "AbsVal", "Swish", "Mish")},
    "power": [layer("Power", "power scale: 0.1 shift: 2 power: 1.5")],
    "exp": [layer("Exp", "exp base: 3 scale: 0.5 shift: 1")],
    "dropout": [layer("Dropout", "dropout dropout_ratio: 0.3")],
    "scaled dropout": [layer("Dropout", "dropout dropout_ratio: 0.3 scale_train: false")],
    "softmax": [layer("Softmax", "softmax axis: -1")],
    "sum": [OTHER, layer("Eltwise", "eltwise coeff: [1, -2, 0.5]", "x z x")],
    "product": [OTHER, layer("Eltwise", "eltwise operation: PROD", "x z")],
    "maximum": [OTHER, layer("Eltwise", "eltwise operation: MAX", "x z")],
    "scale": [layer("Scale", "scale bias_term: true")],
    "scale rows": [layer("Scale", "scale axis: 2 num_axes: 2")],
    "gate": [GATE, layer("Scale", "scale axis: 0", "x g")],
    "axpy": [GATE, layer("Axpy", "", "g x x")],
    "concat": [OTHER, layer("Concat", "concat axis: 3", "x z")],
    "slice": [
        layer("Slice", "slice axis: 2 slice_point: 4", tops="a b", name="s"),
        layer("Concat", "concat axis: 2", "b a"),
    ],
    "even slice": [layer("Slice", tops="a b", name="s"), layer("Eltwise", "", "a b")],
    "split": [layer("Split", tops="a b", name="s"), layer("Eltwise", "", "a b")],
    "identity": [layer("Identity")],
    "crop": [SMALL, layer("Crop", "crop axis: 2 offset: [1, 2]", "x z")],
    "flatten": [layer("Flatten", "flatten axis: 1 end_axis: -2")],
    "reshape": [layer("Reshape", "reshape shape { dim: [0, 3, -1] } axis: 1 num_axes: 2")],
    "permute": [layer("Permute", "permute order: [0, 3, 1, 2]")],
    "shuffle": [layer("ShuffleChannel", "shuffle_channel group: 2")],
    "interp": [layer("Interp", "interp zoom_factor: 3")],
    "interp to a size": [layer("Interp", "interp height: 5 width: 17")],
    "bilinear": [layer("Resize", "resize interpolation: bilinear zoom_factor: 2")],
    "nearest": [layer("Resize", "resize interpolation: nearest height: 13 width: 4")],
    "unpool": [
        layer("Pooling", "pooling kernel_size: 3 stride: 2", tops="p mask"),
        layer(
            "MaxUnpool",
            "unpool pool_k_h: 3 pool_k_w: 3 pool_stride_h: 2 pool_stride_w: 2 pool_pad_h: 0 "
            "pool_pad_w: 0",
            "p mask",
        ),
    ],
    "reorg": [
        conv("num_output: 8 kernel_size: 4", tops="z"),
        layer("Reorg", "reorg reorg_stride: 2", "z"),
    ],
}


@pytest.mark.parametrize("name", LIKE_OPENCV)
def test_layers_match_opencv(tmp_path, name):
    check_against_opencv(write_caffe(tmp_path, LIKE_OPENCV[name]))


@pytest.mark.parametrize("seed", range(40))
def test_random_pools_and_convolutions_match_opencv(tmp_path, seed):
    random = np.random.default_rng(seed)
    keys = ""
    for side in "hw":
        kernel = random.integers(1, 6)
        keys += f" kernel_{side}: {kernel} stride_{side}: {random.integers(1, kernel + 1)}"
        keys += f" pad_{side}: {random.integers(kernel)}"
    layers = [
        layer("Pooling", f"pooling pool: {pool} {keys}", tops=pool) for pool in ("MAX", "AVE")
    ]
    layers += [conv(f"num_output: 3 {keys}", kind, tops=kind) for kind in ("Convolution",)]
    check_against_opencv(write_caffe(tmp_path, layers, (2, *random.integers(5, 12, 2))))


def _pyramid(x):
    halves = F.max_pool2d(x, (5, 6), (5, 6), (1, 1), ceil_mode=True)
    return torch.cat([x.amax((2, 3)), halves.flatten(1)], 1)


def _segnet(x):
    return F.max_unpool2d(
        *F.max_pool2d(x, 2, ceil_mode=True, return_indices=True), 2, 2, 0, (9, 11)
    )


LIKE_PYTORCH = {
    "lrn's k": (
        [layer("LRN", "lrn local_size: 3 k: 2")],
        lambda x: F.local_response_norm(x, 3, 1, 0.75, 2),
    ),
    "round_mode": (
        [layer("Pooling", "pooling kernel_size: 2 stride: 2 round_mode: FLOOR")],
        lambda x: F.max_pool2d(x, 2),
    ),
    "pyramid": ([layer("SPP", "spp pyramid_height: 2")], _pyramid),
    "clip": ([layer("Clip", "clip min: -1 max: 0.5")], lambda x: x.clip(-1, 0.5)),
    "swish": ([layer("Swish", "swish beta: 2")], lambda x: x * (2 * x).sigmoid()),
    "threshold": ([layer("Threshold", "threshold threshold: 0.3")], lambda x: (x > 0.3).float()),
    "log": ([layer("Log", "log base: 2 shift: 9")], lambda x: (x + 9).log2()),
    "bias": (
        [GATE, layer("Bias", "bias axis: 0", "x g")],
        lambda x: x + x.mean((2, 3), keepdim=True),
    ),
    "axpy": (
        [GATE, layer("TanH", tops="t"), layer("Axpy", "", "g x t")],
        lambda x: x.mean((2, 3), keepdim=True) * x + x.tanh(),
    ),
    "sum": ([layer("Reduction")], lambda x: x.sum().reshape(1)),
    "squares": (
        [layer("Reduction", "reduction operation: SUMSQ axis: 2 coeff: 3")],
        lambda x: 3 * (x * x).sum((2, 3)),
    ),
    "sizes": ([layer("Reduction", "reduction operation: 2 axis: -1")], lambda x: x.abs().sum(3)),
    "argmax": ([layer("ArgMax", "argmax axis: 1")], lambda x: x.argmax(1, keepdim=True).float()),
    "best values": (
        [layer("ArgMax", "argmax axis: 3 top_k: 2 out_max_val: true")],
        lambda x: x.topk(2).values,
    ),
    "best of all": (
        [layer("ArgMax", "argmax top_k: 3 out_max_val: true")],
        lambda x: torch.stack(x.flatten().topk(3)[::-1]).reshape(1, 2, 3, 1),
    ),
    "tile": ([layer("Tile", "tile axis: 2 tiles: 3")], lambda x: x.repeat(1, 1, 3, 1)),
    "short permute": ([layer("Permute", "permute order: [0, 2]")], lambda x: x.swapaxes(1, 2)),
    "upsample": (
        [layer("Upsample", "upsample scale: 3")],
        lambda x: F.interpolate(x, scale_factor=3),
    ),
    "shrink": (
        [layer("Interp", "interp shrink_factor: 2 pad_end: -2")],
        lambda x: x[..., :-2:2, :-2:2],
    ),
    "segnet": (
        [
            layer("Pooling", "pooling kernel_size: 2 stride: 2", tops="p mask"),
            layer("Upsample", "upsample upsample_h: 9 upsample_w: 11", "p mask"),
        ],
        _segnet,
    ),
}


@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_layers_match_pytorch(tmp_path, name):
    layers, function = LIKE_PYTORCH[name]
    x, results = run(write_caffe(tmp_path, layers))
    assert relative_error(results["y"], function(torch.from_numpy(x)).numpy()) < 1e-5


def worked(tmp_path, text, x, **blobs):
    x = np.float32(x)
    return run(write_caffe(tmp_path, [text], x.shape, blobs or None), x[None])[1]["y"][0].tolist()


def test_a_pool_rounds_up_and_drops_a_last_window_that_starts_in_the_padding(tmp_path):
    keys = "pooling kernel_h: 1 kernel_w: 2 stride: 2 pad_h: 0 pad_w: "
    assert worked(tmp_path, layer("Pooling", keys + "0"), [[[1, 2, 3]]]) == [[[2, 3]]]
    assert worked(tmp_path, layer("Pooling", keys + "1"), [[[1, 2, 3]]]) == [[[1, 3]]]


def test_an_average_counts_padding_but_not_overhang(tmp_path):
    text = layer("Pooling", "pooling pool: AVE kernel_h: 1 kernel_w: 3 stride: 2 pad_w: 1")
    assert worked(tmp_path, text, [[[6, 6, 6, 6]]]) == [[[4, 6, 3]]]


@pytest.mark.parametrize(("count", "expected"), [(2, [1.5]), (0, [10])])
def test_batch_norm_divides_by_its_third_blob_and_zero_gives_zero(tmp_path, count, expected):
    text = layer("BatchNorm", "batch_norm eps: 1")
    assert worked(tmp_path, text, [10], y=([14], [6], [count])) == expected


def test_the_blobs_of_other_forks(tmp_path):
    text = layer("BatchNorm", "batch_norm eps: 1 scale_bias: true")
    assert worked(tmp_path, text, [10], y=([14], [6], [2], [4], [1])) == [7]
    text = layer("InnerProduct", "inner_product num_output: 3 transpose: true bias_term: false")
    assert worked(tmp_path, text, [1, 10], y=([[1, 2, 3], [4, 5, 6]],)) == [41, 52, 63]
    assert worked(tmp_path, layer("Bias"), [1, 10], y=([2, 3],)) == [3, 13]
    text = conv("num_output: 2 kernel_size: 1", "DepthwiseConvolution")
    assert worked(tmp_path, text, [[[1]], [[2]]], y=([3, 4], [0, 1])) == [[[3]], [[9]]]


PRIORS = {
    "plain": "min_size: 3",
    "ssd": "min_size: [2, 4] max_size: [5, 6] aspect_ratio: [2, 3, 0.5] clip: false",
    "stepped": "min_size: 3 aspect_ratio: 2 flip: false step_h: 2 step_w: 3 offset: 0.25",
    "listed": "width: [2, 5] height: [3, 1] offset_h: [0.5, 1] offset_w: [0.5, 0.2] step: 2",
}


@pytest.mark.parametrize("name", PRIORS)
def test_priors_match_opencv(tmp_path, name):
    priors = layer("PriorBox", f"prior_box {PRIORS[name]} variance: [0.1, 0.2, 0.3, 0.4]", "z x")
    check_against_opencv(write_caffe(tmp_path, [SMALL, priors]))


def test_priors_in_pixels_of_a_stated_image(tmp_path):
    keys = "prior_box min_size: 4 normalized_bbox: false clip: false img_h: 10 img_w: 20"
    assert worked(tmp_path, layer("PriorBox", keys, "x x"), [[[0]]])[0] == [8, 3, 11, 6]


def test_eta_tightens_the_suppression():
    priors = np.float32([[[0, 0, 1, 1, 0, 0, 1, 0.7], [1] * 8]])
    inputs = np.zeros((1, 8), np.float32), np.float32([[0.9, 0.8]]), priors
    for eta, scores in ((1, [0.9, 0.8]), (0.5, [0.9, 0])):
        rows = DetectionOutput(1, 2, 0.8, background=-1, eta=eta).run(*inputs)
        np.testing.assert_allclose(rows[0, 0, :, 2], scores)


DETECTIONS = {
    "ssd": "code_type: CENTER_SIZE keep_top_k: 40 confidence_threshold: 0.2",
    "few": "code_type: CENTER_SIZE keep_top_k: 200 confidence_threshold: 1.5 clip: true",
    "corners": "code_type: CORNER keep_top_k: 30 background_label_id: 1",
    "own boxes": "code_type: CENTER_SIZE keep_top_k: 30 share_location: false",
    "no variance": "code_type: CENTER_SIZE keep_top_k: 30 variance_encoded_in_target: true",
    "tensorflow": "code_type: CENTER_SIZE keep_top_k: 30 loc_pred_transposed: 1",
    "grouped": "code_type: CENTER_SIZE keep_top_k: 30 group_by_classes: 1",
    "pixels": "code_type: CENTER_SIZE keep_top_k: 60 normalized_bbox: false clip: true",
}


@pytest.mark.parametrize("name", DETECTIONS)
def test_detections_match_opencv(tmp_path, name):
    keys = DETECTIONS[name]
    for key, value in (("share_location", "true"), ("background_label_id", 0)):
        keys += "" if key in keys else f" {key}: {value}"
    layers = [layer("PriorBox", "prior_box min_size: 4 variance: 0.2 clip: false", "x x", "p")]
    if name == "no variance":
        layers.append(layer("Slice", "slice slice_point: 1", "p", "p variances", "corners"))
    if name == "pixels":
        layers.append(layer("Power", "power scale: 10", "p", "p", "scaled"))
    for top, count in (("loc", 12 if name == "own boxes" else 4), ("conf", 3)):
        layers += [
            conv(f"num_output: {count} kernel_size: 1", tops=f"{top}1"),
            layer("Permute", "permute order: [0, 2, 3, 1]", f"{top}1", f"{top}2"),
            layer("Flatten", "", f"{top}2", top),
        ]
    keys = f"detection_output num_classes: 3 nms_param {{ nms_threshold: 0.3 top_k: 50 }} {keys}"
    layers.append(layer("DetectionOutput", keys, "loc conf p x"))
    rows = check_against_opencv(write_caffe(tmp_path, layers))["y"][0, 0]
    assert rows[9, 2] > 0
    assert (rows[-1] == 0).all() or name != "few"


def test_every_layer_has_a_case():
    cases = str([LIKE_OPENCV, LIKE_PYTORCH]) + '"PriorBox" "DetectionOutput" "DepthwiseConvolution"'
    assert [kind for kind in LAYERS if f'"{kind}"' not in cases] == ["NormalizeBBox"]
    assert LAYERS["NormalizeBBox"] is LAYERS["Normalize"]
