"""Estimates how strongly noise in each channel reaches the graph's outputs."""

from __future__ import annotations

import math

import numpy as np

from convloom.graph.core import Array, Node
from convloom.graph.ops.conv import Conv
from convloom.quantize.activations import slopes
from convloom.quantize.calibration import Calibration
from convloom.quantize.lowering import Lowered
from convloom.quantize.placement import MOVES
from convloom.quantize.ranges import Observed
from convloom.quantize.sharing import channel_routes

_LEAST_PASSED = 0.01
"""A channel that the calibration never switched on may still pass noise on other photos."""


def noise_gains(lowered: Lowered, calibration: Calibration) -> dict[str, Array]:
    """For each channel, the outputs' squared error for unit white noise over all of its map.

    It is carried back through the squared weights, so only the ratios within a tensor are
    reliable. The host's operators are taken to treat all channels alike.
    """
    graph = lowered.graph
    gains = {name: np.zeros(lowered.channels(name)) for name in calibration.tensors}
    totals = dict.fromkeys(graph.types, 0.0)
    totals.update((name, float(math.prod(graph.types[name].shape))) for name in graph.outputs)
    for node in reversed(graph.nodes):
        total = totals[node.output]
        if node.output in gains:
            gains[node.output] += total / len(gains[node.output])
            total = float(gains[node.output].sum())
        if node.output in lowered.made:
            shares = _carried(lowered, node, gains[node.output], calibration.tensors[node.output])
            for name, share in zip(node.inputs, shares, strict=True):
                gains[name] += share
        else:
            for name in node.inputs:
                totals[name] += total
    return gains


def _carried(lowered: Lowered, node: Node, gain: Array, seen: Observed) -> list[Array]:
    """The gain of each of a node's inputs through that node."""
    op, counts = node.op, [lowered.channels(name) for name in node.inputs]
    if isinstance(op, MOVES):
        inputs, outputs = channel_routes(lowered, node)
        shares = gain[outputs] / np.bincount(outputs)[outputs]
        return np.split(np.bincount(inputs, shares, sum(counts)), np.cumsum(counts)[:-1])
    if not isinstance(op, Conv):
        return [gain]
    positive = np.maximum(seen.positive.mean(axis=0), _LEAST_PASSED)
    before, after = (
        positive + (1 - positive) * slopes(activation, len(gain)) ** 2
        for activation in (op.activation, op.post_activation)
    )
    weight = op.weight.reshape(op.groups, len(gain) // op.groups, op.weight.shape[1], -1)
    energy = np.einsum("goct,goct->goc", weight, weight, dtype=np.float64)
    through = (gain * before * after).reshape(op.groups, 1, -1) @ energy
    return [through.reshape(-1), gain * after][: len(counts)]
