"""Seeded networks of every operator, in any order."""

import numpy as np
import pytest
from support.quantizing import RELU, RELU6, Net, checked, leaky, relative_error, segments

from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Add, ChannelScale
from convloom.graph.ops.layout import Concat, Pad, Reorg, Slice, SpaceToDepth, Upsample
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.graph.window import Window
from convloom.passes import optimize

TABLES = ActivationKind.SILU, ActivationKind.MISH, ActivationKind.HARD_SWISH, ActivationKind.TANH
ACTIVATIONS = RELU, RELU6, leaky(0.1), leaky(-5.0), *map(Activation, TABLES)
LIMITS = {"int8": 0.08, "mixed": 0.08, "auto": 0.08, "int16": 0.005}


def grow(net, tensor):
    def pick(options):
        return options[net.random.integers(len(options))]

    _, channels, height, width = net.shape(tensor)
    peers = [name for name in net.types if net.shape(name)[2:] == (height, width)]
    twins = [name for name in peers if net.shape(name)[1] == channels]
    same = Window((3, 3), pads=(1, 1, 1, 1))
    steps = [
        (pick(ACTIVATIONS),),
        (ChannelScale(1 + net.normal(channels, scale=0.3), net.normal(channels, scale=0.2)),),
        (Add(), pick(twins)),
        (Concat(1), pick(peers)),
        (Slice(1, channels // 3, channels),),
        (pick([MaxPool(same), AveragePool(same)]),),
        (Pad(((0, 0), (0, 0), (0, 2), (2, 0))),),
    ]
    if max(height, width) < 12:
        steps.append((Upsample((2, 2)),))
    if height % 2 == width % 2 == 0 and channels < 32:
        steps.append((SpaceToDepth(2) if channels % 4 else Reorg(2),))
    if net.random.random() < 0.3:
        if net.random.random() < 0.3:
            return net.conv(tensor, channels, groups=channels)
        return net.conv(tensor, pick([3, 4, 8, 12]), pick([1, 3]))
    op, *others = pick(steps)
    return net.add(type(op).__name__, op, tensor, *others)


@pytest.mark.parametrize("seed", range(48))
def test_a_random_network(seed):
    net, precision = Net(seed=seed), list(LIMITS)[seed % 4]
    tensor = "x"
    for _ in range(12):
        tensor = grow(net, tensor)
    graph = net.graph([net.conv(tensor)])
    result = checked(optimize(graph) if seed % 3 else graph, net.samples(), precision=precision)
    assert (result.host_reasons, segments(result.graph)) == ({}, 1)
    assert relative_error(graph, result.graph, net.samples(3)) < LIMITS[precision]
    assert np.isfinite(list(result.errors.values())).all()
