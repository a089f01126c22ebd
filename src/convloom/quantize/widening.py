"""Chooses the 16-bit layers by measurement: the fewest that pass, or the best within a budget."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from convloom.errors import CompileError
from convloom.graph.builder import pruned
from convloom.graph.core import Graph
from convloom.quantize.calibration import Calibrated
from convloom.quantize.comparison import TOLERANCE, Checks, Comparison, compare, last_results
from convloom.quantize.fitting import Fitted, fit
from convloom.quantize.precision import Precision, Widths, fixed_widths
from convloom.quantize.samples import Progress, Samples
from convloom.quantize.sensitivity import Sensitivity, measure_sensitivity

_AIM = 0.6
"""The share of `TOLERANCE` that widening aims at, since the checks are few and also guide it."""
_NEAR_WIDEST = 1.25
"""Where even the widest graph misses that aim, it is enough to come this near to its error."""
_MOST_FITS = 6
_LEAST_COST = 0.01
"""Any widening is taken to cost this share of a frame, besides what it is seen to."""
_MACS_A_WEIGHT, _MACS_A_RESULT = 100, 64
"""About what a small board could multiply while it fetches a weight, and finishes a value."""

_NOISE_LEFT = 0.25
"""`auto` stops once this share of the noise is left, which is half of the error."""
_MORE_WORK = 0.5
"""It may add this share of the 8-bit graph's multiplies."""
_MOST_WIDENED = 0.1
"""It may take this share of the candidates."""


class BeyondHelpError(CompileError):
    """A network whose error is too large even with 16 bits throughout."""


@dataclass(frozen=True, eq=False)
class Attempt:
    """A quantized graph, and how it does on the checks."""

    fitted: Fitted
    comparison: Comparison


class Widener:
    """Quantizes one network at several widths. Every choice is fitted and measured for real."""

    def __init__(
        self, network: Calibrated, samples: Samples, checks: Checks, progress: Progress
    ) -> None:
        self._network, self._samples = network, samples
        self.checks, self._progress = checks, progress
        self._kept: dict[Widths, Attempt] = {}
        self._sensitivity: Sensitivity | None = None

    def attempt(self, widths: Widths, *, layers: bool = True) -> Attempt:
        """The network at these widths. `layers` asks for every tensor's error."""
        if widths in self._kept:
            return self._kept[widths]
        fitted = fit(self._network, widths, self._samples, self._progress)
        result = Attempt(fitted, compare(fitted, self.checks, self._progress, layers=layers))
        if widths == Widths():
            self._kept[widths] = result
        return result

    def widest(self) -> Attempt:
        """Sixteen bits throughout."""
        return self.attempt(fixed_widths(self._network.lowered, Precision.INT16))

    def fewest(self, poor: Attempt, widest: Attempt) -> Attempt:
        """Widen a failed attempt by as few candidates as make it pass. Those go first that
        remove most noise for their time.

        The trials say how much noise each count of them leaves, which is only roughly so. Each
        real measurement scales that forecast, and narrows the interval in which the count lies.
        """
        base = poor.fitted.widths
        waiting = [each for each in self._measured().candidates if base | each.widths != base]
        now = self._time(base)
        spare = _LEAST_COST * now
        waiting.sort(key=lambda each: -each.noise / (self._time(base | each.widths) - now + spare))
        left = np.cumsum([0, *(each.noise for each in reversed(waiting))])[::-1]
        floor = widest.comparison.excess
        aim = min(max(_AIM * TOLERANCE / self.checks.tolerance, _NEAR_WIDEST * floor), 1)
        best, scale, too_few, enough = widest, 1.0, 0, len(waiting)
        for fits in range(_MOST_FITS):
            if enough - too_few <= max(1, enough // 16):
                break
            count = int(np.argmax(left * scale <= aim**2 - floor**2))
            if fits >= _MOST_FITS // 2 and best is widest:
                count = max(count, (too_few + enough) // 2)
            count = min(max(count, too_few + 1 + too_few // 16), enough - max(1, enough // 16))
            tried = self.attempt(reduce(or_, (each.widths for each in waiting[:count]), base))
            excess = tried.comparison.excess
            if excess <= aim:
                best, enough = tried, count
            else:
                too_few = count
            scale = max(excess**2 - floor**2, 0) / max(left[count], 1e-12)
        return best

    def within_budget(self) -> Widths:
        """The widths of `auto`: greedily, whatever removes most noise for each added multiply."""
        measured, widths, base = self._measured(), Widths(), self._work(Widths())
        candidates, left = measured.notable, measured.total
        for _ in range(max(1, int(_MOST_WIDENED * measured.singles))):
            now = self._work(widths)
            costs = {each: self._work(widths | each.widths) - now for each in candidates}
            allowed = [each for each in candidates if now + costs[each] <= (1 + _MORE_WORK) * base]
            # One layer may be most of a small network: if it is most of the noise too, it is taken.
            allowed += (each for each in candidates if each.noise > measured.total / 2)
            if not allowed or left <= _NOISE_LEFT * measured.total:
                break
            best = max(allowed, key=lambda each: each.noise / (costs[each] + base / 100 + 1))
            candidates.remove(best)
            widths, left = widths | best.widths, left - best.noise
        return widths

    def _work(self, widths: Widths) -> int:
        """How many 8x8-bit multiplies a frame takes at these widths."""
        graph = self._network.lowered.graph
        return sum(
            graph.macs(node) << (node.output in widths.weights) + (node.inputs[0] in widths.tensors)
            for node in self._network.lowered.nodes
        )

    def _time(self, widths: Widths) -> int:
        """A frame's time in multiplies, with each layer held up by the slowest of its needs."""
        graph, total = self._network.lowered.graph, 0
        for node in self._network.lowered.nodes:
            passes = (node.output in widths.weights) + (node.inputs[0] in widths.tensors)
            array = max(graph.macs(node), _MACS_A_WEIGHT * node.op.stored_values) << passes
            values = math.prod(graph.types[node.output].shape) << (node.output in widths.tensors)
            total += max(array, _MACS_A_RESULT * values)
        return total

    def _measured(self) -> Sensitivity:
        if self._sensitivity is None:
            narrow = self.attempt(Widths())
            # Clipping shows on few samples, so the trials take those that fare worst.
            order = np.argsort(-narrow.comparison.by_sample, kind="stable").tolist()
            self._sensitivity = measure_sensitivity(
                self._network, narrow.fitted, self.checks, order, self._progress
            )
        return self._sensitivity


def beyond_help(widest: Attempt, checks: Checks, advice: str) -> BeyondHelpError:
    """The refusal of a network that is poor in 16 bits. It names where the error grows most."""
    graph, errors = widest.fitted.lowered.graph, widest.comparison.errors
    ends = () if checks.raw else last_results(widest.fitted.lowered)
    graph = pruned(Graph(graph.inputs, graph.nodes, tuple(ends) or graph.outputs))
    before = {n: max((errors.get(name, 0) for name in n.inputs), default=0) for n in graph.nodes}
    # Once a tensor is all noise, what later layers add to that no longer matters.
    node = max(graph.nodes, key=lambda n: min(errors.get(n.output, 0), 1) - min(before[n], 1))
    source = graph.producers.get(node.inputs[0]) if node.inputs else None
    reads = f", which reads {source.name!r}" if source else ""
    return BeyondHelpError(
        "no width gives a good program. With 16 bits throughout, the error against float still "
        f"jumps from {before[node]:.2%} to {errors[node.output]:.2%} at the layer {node.name!r}"
        f"{reads}. {advice}, or give --precision to have the program anyway"
    )
