"""Each operator goes to the accelerator, and stays near to float on unseen samples."""

import numpy as np
import pytest
from support.quantizing import RELU, RELU6, Net, checked, leaky, relative_error, segments

from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Add, ChannelScale
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.layout import (
    Concat,
    Gather,
    Pad,
    Reorg,
    Reshape,
    Slice,
    SpaceToDepth,
    Transpose,
    Upsample,
)
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.graph.window import Window

LIMITS = {"int8": 0.03, "mixed": 0.03, "int16": 0.001}
both_widths = pytest.mark.parametrize("precision", ["int8", "int16"])
SILU = Activation(ActivationKind.SILU)
ACTIVATIONS = {
    "none": None,
    "relu": RELU,
    "relu6": RELU6,
    "clip": Activation(ActivationKind.CLIP, low=0.25, high=1.5),
    "leaky": leaky(0.1),
    "steep": leaky(7.0),
    "silu": SILU,
}
UNEVEN = np.float32([1, 30, 0.05, 4, 1, 0.2, 9, 2])


def accelerated(net, output, precision, slack=1):
    graph = net.graph([output])
    result = checked(graph, net.samples(), precision=precision)
    assert (result.host_reasons, segments(result.graph)) == ({}, 1)
    assert relative_error(graph, result.graph, net.samples(4)) < LIMITS[precision] * slack
    return result.graph


def convs(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, IntConv)]


def uneven(net):
    """A map whose channels differ widely in size, so that a wrong scale shows."""
    weight = net.normal(8, 4, 3, 3, scale=1 / 6) * UNEVEN.reshape(-1, 1, 1, 1)
    return net.conv("x", weight=weight, bias=UNEVEN / 2)


@both_widths
@pytest.mark.parametrize(
    ("groups", "window"),
    [
        (1, Window((3, 3), (2, 1), (1, 2), (0, 1, 2, 3))),
        (2, Window((3, 3), pads=(1, 1, 1, 1))),
        (8, Window((3, 3), (2, 2), pads=(1, 1, 0, 0))),
    ],
)
def test_convolutions(groups, window, precision):
    net = Net()
    accelerated(net, net.conv(uneven(net), 16, groups=groups, window=window), precision)


@both_widths
@pytest.mark.parametrize("kind", ActivationKind)
@pytest.mark.parametrize("size", [0.01, 1, 8])
def test_every_activation_is_one_stage(kind, size, precision):
    net = Net()
    activation = Activation(kind, slope=0.2, low=-size, high=size)
    weight, bias = net.normal(8, 4, 3, 3, scale=size / 6), net.normal(8, scale=size / 4)
    output = net.conv("x", weight=weight, bias=bias, activation=activation)
    assert len(convs(accelerated(net, output, precision, slack=2))) == 1


@both_widths
@pytest.mark.parametrize("before", ACTIVATIONS)
@pytest.mark.parametrize("after", ACTIVATIONS)
def test_activations_on_either_side_of_a_residual(before, after, precision):
    net = Net()
    first = net.conv("x")
    pair = {"activation": ACTIVATIONS[before], "post_activation": ACTIVATIONS[after]}
    graph = accelerated(net, net.conv(first, residual=first, **pair), precision, slack=2)
    fits = before == "none" or (before, after) == ("silu", "none")
    fits |= before in ("relu", "leaky") and after not in ("leaky", "silu")
    assert (len(convs(graph)) == 2) == (fits and "steep" not in (before, after))


@pytest.mark.parametrize("before", ACTIVATIONS)
@pytest.mark.parametrize("after", ACTIVATIONS)
def test_two_activations_without_a_residual(before, after):
    net = Net()
    output = net.conv("x", activation=ACTIVATIONS[before], post_activation=ACTIVATIONS[after])
    accelerated(net, output, "int16", slack=2)


@both_widths
@pytest.mark.parametrize(
    "slope", [0, 0.003, 0.1, 0.5, 1, -0.3, 3.9, 4, -4.5, 250, [0, 0.1, -1, 6, 1, -20, 0.25, 2]]
)
def test_any_leaky_slope(slope, precision):
    net = Net()
    accelerated(net, net.conv("x", activation=leaky(slope)), precision)


@both_widths
def test_a_gentle_slope_on_a_channel_that_is_always_negative(precision):
    net = Net()
    output = net.conv("x", bias=np.full(8, -50, np.float32), activation=leaky(2**-10))
    accelerated(net, output, precision)


@both_widths
@pytest.mark.parametrize(
    "op",
    [
        RELU,
        SILU,
        ChannelScale(-1 / UNEVEN, UNEVEN / 10),
        MaxPool(Window((3, 3), (2, 2), pads=(1, 1, 1, 1))),
        MaxPool(Window((2, 2), pads=(0, 0, 1, 1))),
        AveragePool(Window((12, 12))),
        AveragePool(Window((3, 3), (2, 2), pads=(1, 1, 2, 2))),
        AveragePool(Window((5, 3), pads=(2, 1, 2, 1)), counted_pads=(2, 1, 1, 0)),
        Slice(1, 2, 7),
        Gather(1, np.array([4, 0, 5, 1, 1, 7])),
        Upsample((2, 3)),
        SpaceToDepth(2),
        Reorg(2),
        Pad(((0, 0), (0, 0), (1, 2), (0, 3))),
        Pad(((0, 0), (2, 3), (1, 0), (0, 0))),
    ],
    ids=lambda op: type(op).__name__,
)
def test_an_operator_between_convolutions(op, precision):
    net = Net()
    accelerated(net, net.conv(net.add("op", op, uneven(net))), precision, slack=2)


@both_widths
@pytest.mark.parametrize("op", [Add(), Add(RELU), Add(SILU), Concat(1)], ids=repr)
def test_joins(op, precision):
    net = Net()
    joined = net.add("join", op, uneven(net), net.conv("x", activation=RELU))
    accelerated(net, net.conv(joined), precision, slack=2)


@pytest.mark.parametrize("precision", LIMITS)
def test_reorg_after_concat_ties_channels_of_different_layers(precision):
    net = Net()
    parts = net.conv("x", 3, activation=RELU), uneven(net), net.conv("x", 1, activation=SILU)
    moved = net.add("reorg", Reorg(2), net.add("join", Concat(1), *parts))
    accelerated(net, net.conv(moved), precision)


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_hidden_fully_connected_layers(order, precision):
    net = Net((1, 4, 6, 5))
    turned = net.add("turn", Transpose(order), net.conv("x", activation=RELU))
    hidden = net.linear(net.add("flatten", Reshape((1, 240)), turned), 32, RELU)
    hidden = net.add("silu", SILU, net.linear(hidden, 24))
    graph = net.graph([net.linear(hidden, 10, name="classifier")])
    result = checked(graph, net.samples(40), precision=precision)
    assert result.host_reasons.keys() == {"silu:row", "classifier"}
    assert [conv.window.kernel for conv in convs(result.graph)] == [(3, 3), (6, 5), (1, 1), (1, 1)]
    assert segments(result.graph) == 1
    assert relative_error(graph, result.graph, net.samples(8)) < LIMITS[precision]


def test_a_network_of_rows_alone():
    net = Net((1, 20))
    graph = net.graph([net.linear(net.linear("x", 30, RELU), 5)])
    result = checked(graph, net.samples(40))
    assert len(convs(result.graph)) == 1
    assert relative_error(graph, result.graph, net.samples(8)) < LIMITS["int8"]
