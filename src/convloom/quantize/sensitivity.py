"""Precision `auto`: measures what each rounding costs at the outputs, and widens the worst."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from convloom.contract.arithmetic import WEIGHT_LIMIT
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv
from convloom.quantize.calibration import Progress, Samples
from convloom.quantize.comparison import energy
from convloom.quantize.encoding import Encoding
from convloom.quantize.lowering import Lowered
from convloom.quantize.precision import Widths, widen
from convloom.quantize.rewriting import spread
from convloom.quantize.sharing import share_widths

_SAMPLES = 4
_TRIAL_MACS = 2 * 10**12
"""A network whose trials would take more multiplies than this is measured on fewer samples."""
_NOISE_LEFT = 0.25
"""Widening stops once this share of the noise is left, which is half of the error."""
_MORE_WORK = 0.5
"""It may add this share of the 8-bit graph's multiplies."""
_MOST_WIDENED = 0.1
"""It may take this share of the candidates."""
_NEGLIGIBLE = 0.01
"""A candidate with less than this share of the noise is never worth it."""


@dataclass(frozen=True)
class _Candidate:
    widths: Widths
    noise: float


def measured_widths(
    lowered: Lowered,
    encodings: dict[str, Encoding],
    operators: dict[str, Operator],
    samples: Samples,
    progress: Progress,
) -> Widths:
    """The widths to use, given the encodings and the operators of the 8-bit graph."""
    candidates = _measure(lowered, encodings, operators, samples, progress)
    total = left = sum(candidate.noise for candidate in candidates)
    widths, base = Widths(), _work(lowered, Widths())
    most = max(1, int(_MOST_WIDENED * len(candidates)))
    candidates = [each for each in candidates if each.noise > _NEGLIGIBLE * total]
    for _ in range(most):
        now = _work(lowered, widths)
        costs = {each: _work(lowered, _joined(widths, each.widths)) - now for each in candidates}
        allowed = [each for each in candidates if now + costs[each] <= (1 + _MORE_WORK) * base]
        # One layer may be most of a small network: if it is most of the noise too, it is taken.
        allowed += (each for each in candidates if each.noise > total / 2)
        if not allowed or left <= _NOISE_LEFT * total:
            break
        best = max(allowed, key=lambda each: each.noise / (costs[each] + base / 100 + 1))
        candidates.remove(best)
        widths, left = _joined(widths, best.widths), left - best.noise
    return widths


def _joined(one: Widths, other: Widths) -> Widths:
    return Widths(one.weights | other.weights, one.tensors | other.tensors)


def _work(lowered: Lowered, widths: Widths) -> int:
    """The byte multiplies of a frame."""
    return sum(
        lowered.graph.macs(node)
        << (node.output in widths.weights) + (node.inputs[0] in widths.tensors)
        for node in lowered.nodes
    )


def _measure(
    lowered: Lowered,
    encodings: dict[str, Encoding],
    operators: dict[str, Operator],
    samples: Samples,
    progress: Progress,
) -> list[_Candidate]:
    """Round one set of weights or tensors at a time, and leave all else float."""
    graph, sources = lowered.graph, set(lowered.sources)
    trials = [Widths(frozenset([n.output])) for n in lowered.nodes if n.output in lowered.layers]
    for names in dict.fromkeys(share_widths(lowered).values()):
        if (widths := widen(lowered, (), names)).tensors:
            trials.append(widths)
    noises, signal = np.zeros((len(trials), len(graph.outputs))), np.zeros(len(graph.outputs))
    affordable = _TRIAL_MACS // (len(trials) * _work(lowered, Widths()) + 1)
    chosen = spread(len(samples), min(_SAMPLES, max(1, affordable)))
    for count, index in enumerate(chosen):
        exact = execute(graph, samples[index], graph.types)
        signal += [energy(exact[name]) for name in graph.outputs]
        for at, trial in enumerate(trials):
            changes = {name: _rounding(encodings[name]) for name in trial.tensors & sources}
            for name in trial.weights:
                changes[name] = _with_weights(
                    graph.producers[name], operators[name], encodings, exact
                )
            results = _rerun(graph, exact, changes)
            noises[at] += [energy(results[name] - exact[name]) for name in graph.outputs]
            progress(
                "measuring sensitivity", count * len(trials) + at + 1, len(chosen) * len(trials)
            )
    relative = noises @ np.divide(1, signal, out=np.zeros(len(signal)), where=signal > 0)
    return [_Candidate(*pair) for pair in zip(trials, relative.tolist(), strict=True)]


_Change = Callable[[Array], Array]


def _rounding(encoding: Encoding) -> _Change:
    return lambda values: encoding.dequantize.run(encoding.quantize.run(values))


def _with_weights(
    node: Node, integer: Operator, encodings: dict[str, Encoding], exact: Mapping[str, Array]
) -> _Change:
    """A node's result with the real values of its 8-bit weights, and its mean corrected."""
    conv, inputs = node.op, [exact[name] for name in node.inputs]
    assert isinstance(conv, Conv) and isinstance(integer, IntConv)
    shape = conv.groups, len(conv.weight) // conv.groups, conv.weight.shape[1], -1
    steps = encodings[node.inputs[0]].step.reshape(conv.groups, 1, -1, 1)
    scaled, rounded = conv.weight.reshape(shape) * steps, integer.weight.reshape(shape)
    unit = np.abs(scaled).max(axis=(2, 3), keepdims=True) / WEIGHT_LIMIT
    error = (rounded * unit - scaled) / steps
    means = inputs[0].mean(axis=(0, 2, 3)).reshape(conv.groups, 1, -1, 1)
    weight = conv.weight + error.reshape(conv.weight.shape).astype(np.float32)
    bias = conv.bias - (error * means).sum(axis=(2, 3)).reshape(-1).astype(np.float32)
    return lambda _: replace(conv, weight=weight, bias=bias).run(*inputs)


def _rerun(graph: Graph, exact: dict[str, Array], changes: dict[str, _Change]) -> dict[str, Array]:
    """Every tensor, with only what the changes reach computed again."""
    values = dict(exact)
    values.update((name, changes[name](exact[name])) for name in graph.inputs if name in changes)
    for node in graph.nodes:
        if any(values[name] is not exact[name] for name in node.inputs):
            values[node.output] = node.op.run(*(values[name] for name in node.inputs))
        if node.output in changes:
            values[node.output] = changes[node.output](values[node.output])
    return values
