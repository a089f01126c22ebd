"""A softmax over a map's channels, from a maximum, convolutions and tables.

It is exp(x - L), where L = m + log(sum of exp(x - m)) for each pixel's maximum m. The hardware has
no division, and this needs none.
"""

from __future__ import annotations

import math

import numpy as np

from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.products import ChannelMax
from convloom.graph.window import Window
from convloom.quantize.composite import Steps
from convloom.quantize.convolutions import scaling
from convloom.quantize.encoding import Encoding, uniform
from convloom.quantize.epilogue import sloped_epilogue
from convloom.quantize.tables import lookup_epilogue

_DEEPEST = 12.0
"""Beyond this distance from the maximum, an exponential is below half a 16-bit step."""
_OCTAVES = 4
"""A table's linear pieces follow a logarithm over this many, to within 0.0005. So the sum is taken
several times, each this much smaller, and their clipped logarithms add up to the whole."""


def softmax_steps(steps: Steps, source: str, result: Encoding) -> str:
    """Append the steps, and give their result. All its channels must have one scale."""
    own, channels = steps.encodings[source], len(result.step)
    low, high = (float(end) for end in (own.range[0].min(), own.range[1].max()))
    if np.ptp(own.step) or np.ptp(own.zero_point):
        source = steps.rescaled("aligned", source, own := uniform(low, high, channels, 16))
    top = steps.add("max", ChannelMax(), Encoding(own.step[:1], own.zero_point[:1], 8), source)
    # Of 16 bits the maximum is rounded down, by less than this.
    slack = float(own.step[0]) * (own.bits == 16)

    def exponentials(role: str, reference: str, offset: float, made: Encoding) -> str:
        residual, span = steps.encodings[reference], (-_DEEPEST / 64, _DEEPEST)
        epilogue = lookup_epilogue(lambda x: np.exp(-x), span, residual, made, residual_first=True)
        negated = scaling(np.full(channels, -1.0), offset)
        return steps.conv(role, negated, epilogue, made, source, reference)

    powers = exponentials("exp", top, slack, uniform(0, 1, channels, 16))
    least, reach = max(math.exp(-slack) / 1.05, 2.0**-16), 2.0**_OCTAVES
    count = math.ceil(math.log(1.05 * channels / least, reach))
    shares = np.outer(1 / least / reach ** np.arange(count), np.ones(channels))
    made = uniform(0, 1.01 * math.log(reach), count, 16)
    epilogue = lookup_epilogue(np.log, (1, reach), None, made, residual_first=True)
    logarithms = steps.conv("log", _dense(shares, 0), epilogue, made, powers)
    total = _dense(np.ones((1, count)), slack + math.log(least))
    made = uniform(low, high + slack + math.log(channels) + 1, 1, 16)
    epilogue = sloped_epilogue(total, steps.encodings[top], made)
    whole = steps.conv("logsumexp", total, epilogue, made, logarithms, top)
    return exponentials("softmax", whole, 0, result)


def _dense(weight: Array, bias: float) -> Conv:
    biases = np.full(len(weight), bias, np.float32)
    return Conv(weight.astype(np.float32)[:, :, None, None], biases, Window())
