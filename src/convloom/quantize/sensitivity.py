"""Measures the error that each rounding alone causes at the last layers, all else in float."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, pairwise
from operator import or_

import numpy as np

from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph
from convloom.graph.execute import execute
from convloom.graph.ops.integer import IntConv
from convloom.quantize.calibration import Calibrated
from convloom.quantize.comparison import Checks, energies, last_results, squared_errors
from convloom.quantize.fitting import Fitted
from convloom.quantize.precision import Widths, widenable
from convloom.quantize.rules.convolution import ConvRule
from convloom.quantize.samples import Progress, Samples, evenly_spaced

_SAMPLES = 4
_TRIAL_MACS = 2 * 10**12
"""A network whose trials would take more multiplies than this is measured on fewer samples."""
_NEGLIGIBLE = 0.01
"""A share of the noise that is not worth telling apart."""
_RUINOUS = 10.0
"""Noise counts only up to this, or one ruinous layer would make all others seem negligible."""
_FIRST_TRIALS = 200
"""A trial runs the whole network. So where there are more candidates than this, neighbours are
tried together, and a group is halved and tried again only if its noise is not negligible."""


@dataclass(frozen=True)
class Candidate:
    """Something to widen, and the noise that this removes: 1 is as much as is tolerated."""

    widths: Widths
    noise: float


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """All that could be widened, the noisiest first."""

    candidates: list[Candidate]
    singles: int
    """How many candidates there would be if no neighbours were tried together."""

    @property
    def total(self) -> float:
        """The noise of all candidates together."""
        return sum(each.noise for each in self.candidates)

    @property
    def notable(self) -> list[Candidate]:
        """The candidates whose noise is not negligible."""
        return [each for each in self.candidates if each.noise > _NEGLIGIBLE * self.total]


def measure_sensitivity(
    network: Calibrated,
    narrow: Fitted,
    checks: Checks,
    order: Sequence[int],
    progress: Progress,
) -> Sensitivity:
    """Measure each candidate's noise, on the first few of the checks that `order` lists.

    The fit `narrow` has 8 bits throughout.
    """
    lowered = network.lowered
    singles = [Widths(frozenset([n.output])) for n in lowered.nodes if n.output in lowered.layers]
    singles += [Widths(tensors=names) for names in widenable(lowered)]
    macs = sum(map(lowered.graph.macs, lowered.nodes))
    affordable = _TRIAL_MACS // (min(len(singles), _FIRST_TRIALS) * macs + 1)
    chosen = [checks.samples[at] for at in order[: min(_SAMPLES, max(1, affordable))]]
    trials = _Trials(network, narrow, chosen, progress)

    def joined(span: range) -> Widths:
        return reduce(or_, singles[span.start : span.stop])

    starts = evenly_spaced(len(singles), _FIRST_TRIALS)
    waiting = [range(*ends) for ends in pairwise([*starts, len(singles)])]
    noises: dict[range, float] = {}
    while waiting:
        found = trials.noises(list(map(joined, waiting))) / checks.tolerance**2
        noises.update(zip(waiting, found.tolist(), strict=True))
        least = _NEGLIGIBLE * min(sum(noises.values()), _RUINOUS)
        waiting = []
        for span in [span for span, noise in noises.items() if len(span) > 1 and noise > least]:
            del noises[span]
            waiting += span[: len(span) // 2], span[len(span) // 2 :]
    spans = sorted(noises, key=lambda span: (-noises[span], span.start))
    candidates = [Candidate(joined(span), noises[span]) for span in spans]
    return Sensitivity(candidates, len(singles))


class _Trials:
    """Rounds some weights and tensors at a time, and leaves all else float."""

    def __init__(
        self,
        network: Calibrated,
        narrow: Fitted,
        samples: Samples,
        progress: Progress,
    ) -> None:
        self._network, self._narrow = network, narrow
        self._samples, self._progress = samples, progress
        graph, ends = network.lowered.graph, tuple(last_results(network.lowered))
        self._graph = pruned(Graph(graph.inputs, graph.nodes, ends or graph.outputs))

    def noises(self, trials: Sequence[Widths]) -> Array:
        """For each trial, the sum of the last layers' squared relative errors."""
        graph, done, total = self._graph, count(1), len(self._samples) * len(trials)
        sums = np.zeros((len(trials), len(graph.outputs), 2, 2))
        for sample in self._samples:
            exact = execute(graph, {name: sample[name] for name in graph.inputs}, graph.types)
            for at, trial in enumerate(trials):
                results = self._rerun(trial, exact)
                sums[at] += [energies(results[name], exact[name]) for name in graph.outputs]
                self._progress("measuring sensitivity", next(done), total)
        result: Array = squared_errors(sums).max(axis=2).sum(axis=1)
        return result

    def _rerun(self, trial: Widths, exact: dict[str, Array]) -> dict[str, Array]:
        """Every tensor, with only what the trial reaches computed again."""
        values = dict(exact)

        def round_off(name: str) -> None:
            if name in trial.tensors and name in self._network.lowered.sources:
                values[name] = self._narrow.encodings[name].rounded(values[name])

        for name in self._graph.inputs:
            round_off(name)
        for node in self._graph.nodes:
            name, inputs = node.output, [values[name] for name in node.inputs]
            if name in trial.weights:
                source, integer = node.inputs[0], self._narrow.operators[name]
                assert isinstance(integer, IntConv)
                conv = ConvRule(self._graph, node).with_weight_noise(
                    integer, self._narrow.encodings[source], exact[source]
                )
                node = replace(node, op=conv)
            if name in trial.weights or any(values[n] is not exact[n] for n in node.inputs):
                values[name] = node.op.run(*inputs)
            round_off(name)
        return values
