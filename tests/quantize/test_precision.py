"""What each precision widens."""

import numpy as np
import pytest
from support.quantizing import RELU, Net, checked, relative_error

from convloom.graph.ops.integer import INTEGER_TYPES, IntConv
from convloom.graph.ops.layout import Concat
from convloom.quantize import quantize, sensitivity


def widths(graph):
    """The bits of each convolution's input, weights and output."""
    bits = {name: INTEGER_TYPES.get(tensor.dtype) for name, tensor in graph.types.items()}
    return {
        node.name: (bits[node.inputs[0]], 8 * node.op.weight.itemsize, bits[node.output])
        for node in graph.nodes
        if isinstance(node.op, IntConv)
    }


def two_heads():
    net = Net()
    second = net.conv(net.conv("x", name="first", activation=RELU), name="second")
    left, right = (net.conv(second, name=name, activation=RELU) for name in ("left", "right"))
    joined = net.add("join", Concat(1), right, net.conv(second, name="beside"))
    return net, net.graph([net.conv(left, name="near"), net.conv(joined, name="far")])


def test_int8_and_int16_are_the_whole_network():
    net, graph = two_heads()
    narrow, wide = (checked(graph, net.samples(4), precision=p) for p in ("int8", "int16"))
    assert (set(widths(narrow.graph).values()), narrow.widened) == ({(8, 8, 8)}, ())
    assert set(widths(wide.graph).values()) == {(16, 16, 16)}
    assert wide.widened == tuple(node.name for node in graph.nodes)


def test_mixed_widens_the_first_weights_and_all_of_each_last_convolution():
    net, graph = two_heads()
    result = checked(graph, net.samples(4), precision="mixed")
    assert widths(result.graph) == {
        "first": (8, 16, 8),
        "second": (8, 8, 8),
        **dict.fromkeys(["left", "right", "beside"], (8, 8, 16)),
        **dict.fromkeys(["near", "far"], (16, 16, 16)),
    }
    assert "second" not in result.widened


@pytest.mark.parametrize("first_trials", [200, 2], ids=["one by one", "in groups"])
def test_auto_widens_the_tensor_that_matters(first_trials, monkeypatch):
    monkeypatch.setattr(sensitivity, "_FIRST_TRIALS", first_trials)
    net = Net()
    tensor = net.conv(net.conv("x", activation=RELU), activation=RELU)
    # A large offset leaves the signal few steps, and the next layer takes the offset away.
    tensor = net.conv(tensor, name="offset", bias=np.full(8, 40, np.float32))
    weight = net.normal(8, 8, 1, 1, scale=0.35)
    tensor = net.conv(tensor, 8, 1, name="back", weight=weight, bias=-40 * weight.sum((1, 2, 3)))
    graph, samples, unseen = net.graph([net.conv(net.conv(tensor))]), net.samples(), net.samples(4)
    plain, auto = (checked(graph, samples, precision=p) for p in ("int8", "auto"))
    assert auto.widened == ("offset", "back")
    errors = [relative_error(graph, result.graph, unseen) for result in (plain, auto)]
    assert errors[1] < errors[0] / 3


def test_auto_makes_no_more_trials_for_a_deeper_network(monkeypatch):
    monkeypatch.setattr(sensitivity, "_FIRST_TRIALS", 8)
    monkeypatch.setattr(sensitivity, "_NEGLIGIBLE", 0.3)
    net, tensor, told = Net((1, 4, 4, 4)), "x", []
    for _ in range(40):
        tensor = net.conv(tensor, 4, 1)
    graph = net.graph([tensor])
    quantize(graph, net.samples(1), precision="auto", progress=lambda *step: told.append(step[0]))
    assert 8 <= told.count("measuring sensitivity") < 40
