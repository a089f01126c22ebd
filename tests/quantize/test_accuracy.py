"""The measures that keep a quantized graph near to float, and its report of how near."""

import pickle
from collections.abc import Sequence

import numpy as np
import pytest
from support.quantizing import RELU, Net, checked, leaky, relative_error

import convloom
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv
from convloom.graph.window import Window
from convloom.quantize import PRECISIONS, PixelInput, quantize
from convloom.quantize.ranges import Observed, choose_range
from convloom.quantize.weight_rounding import Rounder


def small():
    net = Net()
    first = net.conv("x", activation=leaky(0.1))
    return net, net.graph([net.conv(net.conv(first, activation=RELU), residual=first)])


def test_a_narrow_channel_keeps_its_precision_for_a_depthwise_layer():
    net = Net()
    sizes = np.float32(10.0 ** np.linspace(-3, 2, 8))
    weight = net.normal(8, 4, 3, 3, scale=1 / 6) * sizes.reshape(-1, 1, 1, 1)
    first = net.conv("x", weight=weight, bias=sizes / 4, activation=leaky(0.1))
    weight = net.normal(8, 1, 3, 3, scale=1 / 3) / sizes.reshape(-1, 1, 1, 1)
    graph = net.graph([net.conv(first, groups=8, weight=weight)])
    assert relative_error(graph, checked(graph, net.samples()).graph, net.samples(4)) < 0.025


def test_sixteen_bits_leave_a_pooled_channel_room_for_a_feature_that_no_sample_shows():
    highs = np.random.default_rng(0).uniform(0, 1, (24, 8))
    seen = Observed(np.zeros_like(highs), highs, np.ones_like(highs))
    pooled, large = (choose_range(seen, np.ones(8), n, 16)[1] for n in (1, 14 * 14))
    assert (pooled > 12).all() and (large < 5).all()


def test_a_class_that_no_sample_shows_still_gets_its_score():
    net = Net()
    weight = np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1)
    bias = np.float32([0, -14, -14, -14])
    logits = net.conv("x", 4, 1, weight=weight, bias=bias)
    graph, samples = net.graph([logits]), net.samples(32)
    ranges = {"x": (np.array([-20.0]), np.array([20.0]))}
    made = quantize(graph, samples, ranges=ranges).graph
    seen = execute(made, {"x": np.full_like(samples[0]["x"], 18)})[logits]
    np.testing.assert_allclose(seen[0, 1:], 4, atol=0.2)


def test_the_bias_makes_up_for_weights_that_round_away():
    net = Net((1, 64, 8, 8))
    weight = np.full((4, 64, 1, 1), 0.003, np.float32)
    weight[:, 0] = 1
    graph = net.graph([net.conv("x", 4, 1, weight=weight)])
    samples = [{"x": sample["x"] + 20} for sample in net.samples(24)]
    made = checked(graph, samples[:16]).graph
    errors = [execute(made, s)["conv"] - execute(graph, s)["conv"] for s in samples[16:]]
    # Uncorrected, the 63 small weights would take 3.8 off the mean.
    assert abs(np.mean(errors)) < 0.02


@pytest.mark.parametrize(("groups", "channels"), [(1, 8), (2, 140)])
def test_weight_errors_cancel_on_correlated_inputs(groups, channels):
    random = np.random.default_rng(0)
    shape = 12, 1, channels, 14, 14
    maps = random.normal(0, 30, (12, 1, 1, 14, 14)) + random.normal(0, 3, shape)
    maps, weight = (
        list(maps.astype(np.int8)),
        random.uniform(-100, 100, (6, channels // groups, 3, 3)),
    )
    conv = Conv(weight, np.zeros(6), Window((3, 3)), groups)
    rounder = Rounder(conv, maps[:8], np.zeros(channels, np.int8), np.zeros((channels, 3, 3)))
    rounded = rounder.round(weight.reshape(groups, 6 // groups, -1)).reshape(weight.shape)
    ours, nearest = (
        np.linalg.norm(Conv(w - weight, conv.bias, conv.window, groups).run(np.vstack(maps[8:])))
        for w in (rounded, np.rint(weight))
    )
    assert ours < nearest * 0.7


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_pruned_weights_stay_zero(precision):
    net = Net()
    weight = net.normal(32, 4, 3, 3)
    weight[np.abs(weight) < 0.7] = 0
    graph = net.graph([net.conv("x", 32, weight=weight)])
    smooth = [{"x": sample["x"] + 10 * net.normal(1)} for sample in net.samples()]
    conv = checked(graph, smooth, precision=precision).graph.producers["conv:int"].op
    np.testing.assert_array_equal(conv.weight == 0, weight == 0)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_handful_of_samples_leaves_room_for_others(count):
    net, graph = small()
    assert relative_error(graph, checked(graph, net.samples(count)).graph, net.samples(8)) < 0.04


def test_the_reported_error_is_the_measured_one():
    net, graph = small()
    samples = net.samples(4)
    result = checked(graph, samples)
    assert list(result.errors) == [node.name for node in graph.nodes]
    measured = relative_error(graph, result.graph, samples)
    assert result.errors[graph.nodes[-1].name] == pytest.approx(measured, rel=1e-4)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_is_deterministic_and_leaves_its_arguments_alone(precision):
    net, graph = small()
    samples = net.samples(5)
    before = pickle.dumps((graph.nodes, samples))
    one, other = (quantize(graph, samples, precision=precision).graph.nodes for _ in range(2))
    assert pickle.dumps(one) == pickle.dumps(other)
    assert pickle.dumps((graph.nodes, samples)) == before


def test_lazy_samples_are_read_about_once_and_progress_is_told():
    _, graph = small()
    reads, told = [], []

    class Lazy(Sequence):
        def __len__(self):
            return 300

        def __getitem__(self, index):
            reads.append(index)
            return Net(seed=index).samples(1)[0]

    quantize(graph, Lazy(), progress=lambda *step: told.append(step))
    assert set(reads) == set(range(300))
    assert len(reads) < 400
    finished = [(what, done) for what, done, total in told if done == total]
    assert finished == [("calibrating", 300), ("quantizing", 3), ("comparing", 4)]


@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.06), ("int16", 0.01)])
def test_a_trained_detector_on_an_image_that_it_was_not_calibrated_on(data, precision, limit):
    model = convloom.load(data / "models/yolo-fastest/yolo-fastest-1.1.cfg")
    before, (name,) = model.preprocess, model.graph.inputs
    paths = [data / "photos/dog.jpg", *sorted((data / "coco/calibration").glob("*.jpg"))[:8]]
    dog, *samples = ({name: before.tensor(before.pixels(path)[0])} for path in paths)
    pixels = PixelInput(before.mean, before.std)
    result = checked(model.graph, samples, precision=precision, pixels=pixels)
    assert not result.host_reasons
    assert relative_error(model.graph, result.graph, [dog]) < limit


def test_sparse_features_do_not_fade_in_a_trained_classifier(data):
    model = convloom.load("zoo:resnet50", resize="stretch")
    before, (name,) = model.preprocess, model.graph.inputs
    paths = sorted((data / "imagenet/calibration").iterdir())[:10]
    samples = [{name: before.tensor(before.pixels(path)[0])} for path in paths]
    result = checked(model.graph, samples[:8], pixels=PixelInput(before.mean, before.std))
    # Features that fade by a third move every score by a fifth of its size.
    assert relative_error(model.graph, result.graph, samples[8:]) < 0.05
