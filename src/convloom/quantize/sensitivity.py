"""Precision `auto`: measures what each rounding costs at the outputs, and widens the worst."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np

from convloom.contract.arithmetic import WEIGHT_LIMIT
from convloom.graph.core import Array, Node, Operator
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv
from convloom.quantize.calibration import Progress, Samples
from convloom.quantize.comparison import energy
from convloom.quantize.encoding import Encoding
from convloom.quantize.lowering import Lowered
from convloom.quantize.precision import Widths, widenable
from convloom.quantize.rewriting import spread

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
_FIRST_TRIALS = 200
"""A trial runs the whole network. So where there are more candidates than this, neighbours are
tried together, and a group is halved and tried again only if its noise is not negligible."""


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
    singles = [Widths(frozenset([n.output])) for n in lowered.nodes if n.output in lowered.layers]
    singles += [Widths(tensors=names) for names in widenable(lowered)]
    work = _work_of(lowered)
    widths, base = Widths(), work(Widths())
    affordable = _TRIAL_MACS // (min(len(singles), _FIRST_TRIALS) * base + 1)
    chosen = [samples[at] for at in spread(len(samples), min(_SAMPLES, max(1, affordable)))]
    trials = _Trials(lowered, encodings, operators, chosen, progress)
    candidates, total = _noisy(singles, trials)
    left = total
    for _ in range(max(1, int(_MOST_WIDENED * len(singles)))):
        now = work(widths)
        costs = {each: work(_joined([widths, each.widths])) - now for each in candidates}
        allowed = [each for each in candidates if now + costs[each] <= (1 + _MORE_WORK) * base]
        # One layer may be most of a small network: if it is most of the noise too, it is taken.
        allowed += (each for each in candidates if each.noise > total / 2)
        if not allowed or left <= _NOISE_LEFT * total:
            break
        best = max(allowed, key=lambda each: each.noise / (costs[each] + base / 100 + 1))
        candidates.remove(best)
        widths, left = _joined([widths, best.widths]), left - best.noise
    return widths


def _joined(parts: Sequence[Widths]) -> Widths:
    weights = frozenset[str]().union(*(each.weights for each in parts))
    return Widths(weights, frozenset[str]().union(*(each.tensors for each in parts)))


def _work_of(lowered: Lowered) -> Callable[[Widths], int]:
    """A function that counts the byte multiplies of a frame."""
    layers = [(lowered.graph.macs(node), node.output, node.inputs[0]) for node in lowered.nodes]
    return lambda widths: sum(
        macs << (output in widths.weights) + (source in widths.tensors)
        for macs, output, source in layers
    )


def _noisy(singles: list[Widths], trials: _Trials) -> tuple[list[_Candidate], float]:
    """Those of `singles` whose noise is not negligible, and the noise of all."""
    starts = spread(len(singles), _FIRST_TRIALS)
    waiting = [range(*ends) for ends in pairwise([*starts, len(singles)])]
    noises: dict[range, float] = {}
    while waiting:
        groups = [_joined(singles[span.start : span.stop]) for span in waiting]
        noises.update(zip(waiting, trials.noises(groups), strict=True))
        least = _NEGLIGIBLE * sum(noises.values())
        waiting = []
        for span in [span for span, noise in noises.items() if len(span) > 1 and noise > least]:
            del noises[span]
            waiting += span[: len(span) // 2], span[len(span) // 2 :]
    total = sum(noises.values())
    found = sorted((span.start, noise) for span, noise in noises.items())
    return [_Candidate(singles[at], n) for at, n in found if n > _NEGLIGIBLE * total], total


@dataclass(frozen=True, eq=False)
class _Trials:
    """Rounds some weights and tensors at a time, and leaves all else float."""

    lowered: Lowered
    encodings: dict[str, Encoding]
    operators: dict[str, Operator]
    samples: Samples
    progress: Progress

    def noises(self, trials: Sequence[Widths]) -> list[float]:
        """For each trial, the outputs' squared errors over their squared values."""
        graph, done = self.lowered.graph, count(1)
        noises, signal = np.zeros((len(trials), len(graph.outputs))), np.zeros(len(graph.outputs))
        for sample in self.samples:
            exact = execute(graph, sample, graph.types)
            signal += [energy(exact[name]) for name in graph.outputs]
            for at, trial in enumerate(trials):
                results = self._rerun(trial, exact)
                noises[at] += [energy(results[name] - exact[name]) for name in graph.outputs]
                self.progress("measuring sensitivity", next(done), len(self.samples) * len(trials))
        relative = noises @ np.divide(1, signal, out=np.zeros(len(signal)), where=signal > 0)
        return list(map(float, relative))

    def _rerun(self, trial: Widths, exact: dict[str, Array]) -> dict[str, Array]:
        """Every tensor, with only what the trial reaches computed again."""
        graph, values = self.lowered.graph, dict(exact)

        def round_off(name: str) -> None:
            if name in trial.tensors and name in self.lowered.sources:
                encoding = self.encodings[name]
                values[name] = encoding.dequantize.run(encoding.quantize.run(values[name]))

        for name in graph.inputs:
            round_off(name)
        for node in graph.nodes:
            inputs = [values[name] for name in node.inputs]
            if node.output in trial.weights:
                values[node.output] = self._rounded(node, exact[node.inputs[0]]).run(*inputs)
            elif any(values[name] is not exact[name] for name in node.inputs):
                values[node.output] = node.op.run(*inputs)
            round_off(node.output)
        return values

    def _rounded(self, node: Node, source: Array) -> Conv:
        """A convolution with the real values of its 8-bit weights, and its mean corrected."""
        conv, integer = node.op, self.operators[node.output]
        assert isinstance(conv, Conv) and isinstance(integer, IntConv)
        shape = conv.groups, len(conv.weight) // conv.groups, conv.weight.shape[1], -1
        steps = self.encodings[node.inputs[0]].step.reshape(conv.groups, 1, -1, 1)
        scaled, rounded = conv.weight.reshape(shape) * steps, integer.weight.reshape(shape)
        unit = np.abs(scaled).max(axis=(2, 3), keepdims=True) / WEIGHT_LIMIT
        error = (rounded * unit - scaled) / steps
        means = source.mean(axis=(0, 2, 3)).reshape(conv.groups, 1, -1, 1)
        weight = conv.weight + error.reshape(conv.weight.shape).astype(np.float32)
        bias = conv.bias - (error * means).sum(axis=(2, 3)).reshape(-1).astype(np.float32)
        return replace(conv, weight=weight, bias=bias)
