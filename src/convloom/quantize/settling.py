"""Writes what calibration decides into a float graph, which then needs no samples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convloom.contract.arithmetic import input_offset
from convloom.graph.core import Graph
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv
from convloom.quantize.calibration import Progress, Samples, calibrate
from convloom.quantize.encoding import Encoding, choose_encodings
from convloom.quantize.fitting import fit_operators, tail_of
from convloom.quantize.lowering import PixelInput, lower
from convloom.quantize.ranges import Range
from convloom.quantize.stages import Multiplier, Tail

_JUST_BELOW = 1 - 2.0**-19
"""A multiplier is rounded up. This is less than its last bit, and more than float32's error."""


def settle(
    graph: Graph,
    samples: Samples,
    *,
    pixels: PixelInput | None = None,
    progress: Progress = lambda what, done, total: None,
) -> tuple[Graph, dict[str, Range]]:
    """A graph and `ranges` of which `quantize` makes the 8-bit graph that these samples give.

    Calibration rounds weights so that their errors cancel, and corrects biases. Those weights and
    biases take the float ones' place. Only tables, and the layers that lowering rewrites, such as
    a hidden fully connected one, come out differently without the samples.
    """
    lowered = lower(graph, pixels)
    calibration = calibrate(lowered, samples, progress)
    encodings = choose_encodings(lowered, calibration, frozenset(), {})
    fitted = fit_operators(lowered, calibration, samples, encodings, set(), set(), progress)
    accelerated = {node.output: node for node in lowered.nodes}
    nodes = list(graph.nodes)
    for at, node in enumerate(nodes):
        low, integer = accelerated.get(node.output), fitted.get(node.output)
        if not (low and isinstance(integer, IntConv) and isinstance(node.op, Conv)):
            continue
        if isinstance(low.op, Conv) and low.op.weight is node.op.weight:
            tail = tail_of(low, low.op, encodings, calibration)
            nodes[at] = replace(node, op=_real(node.op, integer, encodings[low.inputs[0]], tail))
    ranges = {
        name: each.range
        for name, each in encodings.items()
        if name in lowered.sources and name not in lowered.photos
    }
    return Graph(graph.inputs, tuple(nodes), graph.outputs), ranges


def _real(conv: Conv, integer: IntConv, source: Encoding, tail: Tail) -> Conv:
    """`conv` with the real values of the integer weights and biases: `fit_conv` undone."""
    multiplier = Multiplier(integer.stage.shift, integer.stage.gain)
    whole = integer.weight.reshape(conv.groups, -1, *integer.weight.shape[1:]).astype(float)
    step, zero = (each.reshape(conv.groups, 1, -1, 1, 1) for each in (source.step, source.zero))
    worth = (multiplier.value * tail.fine_step).reshape(conv.groups, -1, 1, 1, 1)
    weight = (whole * worth / step * _JUST_BELOW).reshape(conv.weight.shape)
    at_zero = (whole * (zero - input_offset(source.bits))).sum(axis=(2, 3, 4)).reshape(-1)
    fine = (integer.stage.bias + at_zero) * multiplier.value - multiplier.loss
    bias = fine * tail.fine_step + tail.origin
    return replace(conv, weight=weight.astype(np.float32), bias=bias.astype(np.float32))
