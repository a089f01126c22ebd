"""The scaled table: a scale for each channel after SiLU and its kin, and a bend that stays fine."""

import numpy as np
import pytest
from support.quantizing import Net, checked, relative_error

from convloom.graph.execute import execute
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.integer import IntConv
from convloom.quantize import quantize
from convloom.quantize.activations import is_bent_relu

SIZES = np.float32([200, 30, 3, 1, 0.3, 0.1, 0.05, 0.03])
KINDS = [kind for kind in ActivationKind if is_bent_relu(Activation(kind))]
SILU = Activation(ActivationKind.SILU)


def uneven(kind, residual=None):
    """A layer whose channels differ 7,000-fold in size, and a layer that evens them out."""
    net, activation = Net(), Activation(kind)
    weight = net.normal(8, 4, 3, 3, scale=1 / 6) * SIZES.reshape(-1, 1, 1, 1)
    fields = {"post_activation" if residual == "before" else "activation": activation}
    if residual:
        small = net.normal(8, 4, 1, 1, scale=0.3) * SIZES.reshape(-1, 1, 1, 1)
        fields["residual"] = net.conv("x", 8, 1, name="other", weight=small, bias=0 * SIZES)
    made = net.conv("x", name="nonlinear", weight=weight, bias=0 * SIZES, **fields)
    scales, at_zero = (1 / SIZES).reshape(-1, 1, 1, 1), activation.run(np.zeros(1, np.float32))
    even = net.conv(made, 8, 1, name="even", groups=8, weight=scales, bias=-at_zero / SIZES)
    return net, net.graph([even])


@pytest.mark.parametrize("residual", [None, "before", "after"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.value)
def test_small_channels_are_right_beside_large_ones_in_int8(kind, residual):
    net, graph = uneven(kind, residual)
    result = checked(graph, net.samples())
    assert relative_error(graph, result.graph, net.samples(4)) < 0.06
    assert not result.widened
    assert sum(isinstance(n.op, IntConv) for n in result.graph.nodes) == len(graph.nodes)


def test_a_model_that_carries_a_scale_for_each_channel_needs_no_samples():
    net, graph = uneven(ActivationKind.SILU)
    ends = {"x": np.ones(4), "nonlinear": np.maximum(SIZES, 0.05), "even": np.ones(8)}
    result = quantize(graph, ranges={name: (-5 * each, 5 * each) for name, each in ends.items()})
    assert relative_error(graph, result.graph, net.samples(4)) < 0.06


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("size", [0.01, 1, 30, 1000])
@pytest.mark.parametrize("kind", [ActivationKind.SILU, ActivationKind.HARD_SWISH])
def test_the_bend_is_right_whatever_the_range_of_the_layer(kind, size, precision):
    net, sizes = Net((1, 2, 16, 16)), np.float32([size, min(size, 2)])
    fields = {"weight": sizes.reshape(2, 1, 1, 1), "bias": 0 * sizes, "groups": 2}
    graph = net.graph([net.conv("x", 2, 1, activation=Activation(kind), **fields)])
    samples = net.samples()
    made = checked(graph, samples, precision=precision).graph
    (exact,), (found,) = (execute(each, samples[0]).values() for each in (graph, made))
    errors = np.abs(found - exact).max(axis=(0, 2, 3)) / np.ptp(exact, axis=(0, 2, 3))
    assert errors[1] < (0.02 if precision == "int8" else 0.001)
    assert errors[0] < (0.02 if precision == "int8" else 0.004)


def test_the_margin_of_16_bits_does_not_stretch_the_bend_of_a_wide_channel():
    net, sizes = Net((1, 2, 16, 16)), np.float32([20, 0.05])
    fields = {"weight": sizes.reshape(2, 1, 1, 1), "bias": 0 * sizes, "groups": 2}
    graph, samples = net.graph([net.conv("x", 2, 1, activation=SILU, **fields)]), net.samples()
    made = checked(graph, samples, precision="int16").graph
    (exact,), (found,) = (execute(each, samples[0]).values() for each in (graph, made))
    assert np.abs(found - exact).max() < 0.02


def test_layers_share_their_table():
    net = Net()
    graph = net.graph([net.conv(net.conv("x", activation=SILU), activation=SILU)])
    stages = [n.op.stage for n in checked(graph, net.samples()).graph.nodes if n.op.has_weights]
    np.testing.assert_array_equal(stages[0].table, stages[1].table)
