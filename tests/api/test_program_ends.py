"""On `cpu`, a program's float ending runs on kernels or in the native runtime, never in NumPy."""

import numpy as np
import pytest
from support.quantizing import RELU, Net

import convloom
from convloom.graph.core import Graph
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Constant, Mul, Softmax
from convloom.graph.ops.layout import Reshape, Transpose


def anchored(net, y):
    """As YOLOv5 ends. The cpu has a kernel for a product, but not for this broadcast."""
    rows = net.add("t", Transpose((0, 1, 3, 4, 2)), net.add("r", Reshape((1, 3, 4, 12, 12)), y))
    shares = net.add("s", Activation(ActivationKind.SIGMOID), rows)
    return [net.add("m", Mul(), shares, net.add("c", Constant(net.normal(1, 3, 1, 1, 4))))]


ENDINGS = {
    "none": lambda net, y: [y],
    "kernels": lambda net, y: [net.add("s", Softmax(2), y), y],
    "no kernel": lambda net, y: [net.add("s", Softmax(1, log=True), y), y],
    "no plan": anchored,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_ending_is_exact_and_not_left_to_numpy(ending, monkeypatch):
    net = Net((1, 3, 12, 12))
    outputs = ENDINGS[ending](net, net.conv(net.conv("x", activation=RELU), 12))
    program = convloom.compile(
        convloom.Model(net.graph(outputs)), "pynq-z2", net.normal(40, 3, 12, 12)
    )
    x = net.normal(3, 3, 12, 12)
    expected = convloom.Session(program, "reference").run(x)
    with convloom.Session(program, "cpu") as session:
        session.run(x)  # The native runtime records operators through NumPy, once.
        monkeypatch.setattr(Graph, "run", lambda graph, node, *_: pytest.fail(node.name))
        found = session.run(x)
        assert "reference" not in session.placement.values()
    assert list(found) == list(expected)
    for name, values in found.items():
        np.testing.assert_array_equal(values, expected[name])
