"""Gives every integer tensor its steps and zero points."""

from __future__ import annotations

import math
from collections.abc import Set

import numpy as np

from convloom.graph.core import Array
from convloom.graph.rewriting import upstream
from convloom.partition import is_layer
from convloom.quantize.encoding import Encoding, grid
from convloom.quantize.lowering import Lowered
from convloom.quantize.ranges import Calibration, Ranges, choose_range, with_room_for_logits
from convloom.quantize.sharing import share_scales


def choose_encodings(
    lowered: Lowered, calibration: Calibration | None, wide: Set[str], prequantized: Ranges
) -> dict[str, Encoding]:
    """The encoding of every integer tensor, of which those in `wide` have 16 bits.

    A range in `prequantized` is kept, unless the hardware needs it wider. Others are calibrated.
    """
    sharing = share_scales(lowered)
    gains = _noise_gains(lowered, calibration) if calibration else {}
    bits = {
        name: 16 if name in wide or name in lowered.always_wide else 8 for name in sharing.numbers
    }
    lows, highs = np.zeros(sharing.count), np.zeros(sharing.count)
    hidden = upstream(lowered.graph, lambda node: is_layer(lowered.graph, node))
    for name in lowered.sources:
        rule = lowered.rules.get(name)
        if name in prequantized or calibration is None:
            ends = prequantized[name]
        elif rule is not None:
            ends = rule.calibrated_range(calibration, gains[name], bits[name])
            if name in lowered.layers and name not in hidden:
                ends = with_room_for_logits(ends)
        else:
            pixels = math.prod(lowered.graph.types[name].shape[2:])
            seen = calibration.tensors[name]
            ends = choose_range(seen, gains[name], pixels, bits[name], gated=True)
        if rule is not None:
            inputs = [sharing.numbers[other] for other in rule.node.inputs]
            ends = rule.feasible_range(ends, [highs[at] - lows[at] for at in inputs])
        np.minimum.at(lows, sharing.numbers[name], ends[0])
        np.maximum.at(highs, sharing.numbers[name], ends[1])
    steps, zero_points = grid(lows, highs)
    for name, image in lowered.images.items():
        if name in sharing.numbers:
            steps[sharing.numbers[name]] = 1 / np.array(image.std, float)
            zero_points[sharing.numbers[name]] = np.array(image.mean, float) - 128
    return {
        name: Encoding(steps[at], zero_points[at], bits[name])
        for name, at in sharing.numbers.items()
    }


def _noise_gains(lowered: Lowered, calibration: Calibration) -> dict[str, Array]:
    """For each channel, the outputs' squared error for unit white noise over all of its map.

    It is propagated back through the squared weights, so only the ratios within a tensor are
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
        if rule := lowered.rules.get(node.output):
            shares = rule.noise_gains(gains[node.output], calibration.tensors[node.output])
            for name, share in zip(node.inputs, shares, strict=True):
                gains[name] += share
        else:
            for name in node.inputs:
                totals[name] += total
    return gains
