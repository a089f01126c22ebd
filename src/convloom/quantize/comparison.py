"""Measures how far a quantized graph's tensors lie from the float graph's."""

from __future__ import annotations

import math

import numpy as np

from convloom.graph.core import Array
from convloom.graph.execute import execute, steps
from convloom.quantize.assembly import Assembled
from convloom.quantize.calibration import Progress, Samples
from convloom.quantize.encoding import Encoding
from convloom.quantize.lowering import Lowered
from convloom.quantize.rewriting import spread

_SAMPLES = 4


def energy(values: Array) -> float:
    """The sum of squares."""
    return float(np.square(values, dtype=np.float64).sum())


def layer_errors(
    lowered: Lowered,
    assembled: Assembled,
    encodings: dict[str, Encoding],
    samples: Samples,
    progress: Progress,
) -> dict[str, float]:
    """The relative error of each accelerator node, by its name, on a few of the samples."""
    names = {node.output: assembled.integer_names[node.output] for node in lowered.nodes}
    noise, signal = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0)
    chosen = spread(len(samples), _SAMPLES)
    for done, index in enumerate(chosen, 1):
        sample = samples[index]
        integers = execute(assembled.graph, sample, names.values())
        for node, exact in steps(lowered.graph, sample):
            if (name := node.output) in names:
                noise[name] += energy(encodings[name].dequantize.run(integers[names[name]]) - exact)
                signal[name] += energy(exact)
        progress("comparing", done, len(chosen))
    # Where the float values are all zero, any difference is all error.
    ratios = {n: noise[n] / signal[n] if signal[n] else float(noise[n] > 0) for n in names}
    return {node.name: math.sqrt(ratios[node.output]) for node in lowered.nodes}
