"""Quantizes a network at one choice of widths: its scales, and then its layers in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

from convloom.errors import CompileError
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.quantize.assembly import assemble
from convloom.quantize.calibration import Calibrated
from convloom.quantize.encoding import Encoding
from convloom.quantize.lowering import Lowered
from convloom.quantize.precision import Widths
from convloom.quantize.rules.base import FitContext
from convloom.quantize.samples import Progress, Samples, evenly_spaced
from convloom.quantize.scales import choose_encodings

HELD_SAMPLES = 32
"""Means and covariances converge long before ranges do, so only this many samples are held."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A quantized network, beside the float graph whose tensors it stands for."""

    widths: Widths
    lowered: Lowered
    encodings: dict[str, Encoding]
    operators: dict[str, Operator]
    """The integer operator that makes each of the accelerator's tensors."""
    graph: Graph
    integer_names: dict[str, str]
    """What `graph` calls the integer form of each float tensor."""


def fit(network: Calibrated, widths: Widths, samples: Samples, progress: Progress) -> Fitted:
    """Choose the scales, and round the weights to suit `samples`."""
    lowered = network.lowered
    encodings = choose_encodings(lowered, network.calibration, widths.tensors, network.prequantized)
    operators = _Fitter(network, samples, encodings).operators(widths.weights, progress)
    return Fitted(widths, lowered, encodings, operators, *assemble(lowered, encodings, operators))


class _Fitter:
    """Fits each layer on the integer results of those before it, for a few samples."""

    def __init__(
        self, network: Calibrated, samples: Samples, encodings: dict[str, Encoding]
    ) -> None:
        self._network, self._encodings, lowered = network, encodings, network.lowered
        needed = len(samples) if lowered.sources - network.prequantized.keys() else 0
        held = [samples[index] for index in evenly_spaced(needed, HELD_SAMPLES)]
        self._count = len(held)
        self._reals = {name: [sample[name] for sample in held] for name in lowered.graph.inputs}
        self._integers: dict[str, list[Array]] = {}

    def operators(self, wide_weights: Set[str], progress: Progress) -> dict[str, Operator]:
        lowered = self._network.lowered
        readers = Counter(name for node in lowered.graph.nodes for name in node.inputs)
        operators: dict[str, Operator] = {}
        for node in lowered.graph.nodes:
            if len(operators) == len(lowered.made):
                break
            if node.output in lowered.made:
                operators[node.output] = self._fit(node, 16 if node.output in wide_weights else 8)
                progress("quantizing", len(operators), len(lowered.made))
            self._run(node, operators.get(node.output))
            readers.subtract(node.inputs)
            for name in (*node.inputs, node.output):
                if not readers[name]:
                    self._reals.pop(name, None)
                    self._integers.pop(name, None)
        return operators

    def _fit(self, node: Node, weight_bits: int) -> Operator:
        network = self._network
        calibration = None if node.output in network.prequantized else network.calibration
        samples = [self._integer(name) if calibration else () for name in node.inputs]
        context = FitContext(self._encodings, weight_bits, calibration, samples)
        try:
            return network.lowered.rules[node.output].integer_form(context)
        except CompileError as error:
            raise CompileError(f"node {node.name!r}: {error}") from error

    def _run(self, node: Node, integer: Operator | None) -> None:
        """Run a node's integer operator, or on the host its own."""
        fetch, results = (self._integer, self._integers) if integer else (self._real, self._reals)
        inputs = [fetch(name) for name in node.inputs]
        results[node.output] = [
            (integer or node.op).run(*(values[index] for values in inputs))
            for index in range(self._count)
        ]

    def _integer(self, name: str) -> list[Array]:
        if name not in self._integers:
            self._integers[name] = list(map(self._encodings[name].quantize.run, self._reals[name]))
        return self._integers[name]

    def _real(self, name: str) -> list[Array]:
        if name in self._reals:
            return self._reals[name]
        return list(map(self._encodings[name].dequantize.run, self._integers[name]))
