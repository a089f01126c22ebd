"""Makes the integer operators in order, each on the results of those before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from convloom.errors import CompileError
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.pool import AveragePool
from convloom.quantize.activations import table_of
from convloom.quantize.calibration import Calibration, Progress, Samples
from convloom.quantize.encoding import Encoding
from convloom.quantize.layers import fit_conv, fit_pool
from convloom.quantize.lowering import Lowered
from convloom.quantize.rewriting import spread
from convloom.quantize.stages import Tail, sloped_tail, table_reach, table_tail

HELD_SAMPLES = 32
"""Means and covariances settle long before ranges do, so only this many samples are held."""


def fit_operators(
    lowered: Lowered,
    calibration: Calibration | None,
    samples: Samples,
    encodings: dict[str, Encoding],
    wide_weights: Set[str],
    carried: Set[str],
    progress: Progress,
) -> dict[str, Operator]:
    """The integer operator that makes each of the accelerator's tensors.

    Those whose range is `carried` by the model owe nothing to the samples.
    """
    needed = samples if lowered.sources - carried else ()
    fitter = _Fitter(lowered, calibration, needed, encodings, carried)
    readers = Counter(name for node in lowered.graph.nodes for name in node.inputs)
    operators: dict[str, Operator] = {}
    for node in lowered.graph.nodes:
        if len(operators) == len(lowered.made):
            break
        if node.output in lowered.made:
            try:
                operators[node.output] = fitter.fit(node, 16 if node.output in wide_weights else 8)
            except CompileError as error:
                raise CompileError(f"node {node.name!r}: {error}") from error
            progress("quantizing", len(operators), len(lowered.made))
        fitter.run(node, operators.get(node.output))
        readers.subtract(node.inputs)
        for name in (*node.inputs, node.output):
            if not readers[name]:
                fitter.forget(name)
    return operators


def tail_of(
    node: Node, conv: Conv, encodings: dict[str, Encoding], calibration: Calibration | None
) -> Tail:
    """What follows the multiplier in a convolution's output stage."""
    output = encodings[node.output]
    residual = encodings[node.inputs[1]] if len(node.inputs) > 1 else None
    if (table := table_of(conv)) is None:
        return sloped_tail(conv, residual, output)
    if calibration is None:
        reach = table_reach(table, residual, output)
        return table_tail(conv, table, (-reach, reach), residual, output)
    seen = calibration.table_inputs[node.output]
    ends = float(seen.lows.min()), float(seen.highs.max())
    return table_tail(conv, table, ends, residual, output)


class _Fitter:
    """Holds the live tensors of the partly quantized graph, for a few samples."""

    def __init__(
        self,
        lowered: Lowered,
        calibration: Calibration | None,
        samples: Samples,
        encodings: dict[str, Encoding],
        carried: Set[str],
    ) -> None:
        self._types, self._calibration = lowered.graph.types, calibration
        self._encodings, self._carried = encodings, carried
        held = [samples[index] for index in spread(len(samples), HELD_SAMPLES)]
        self._count = len(held)
        self._reals = {name: [sample[name] for sample in held] for name in lowered.graph.inputs}
        self._integers: dict[str, list[Array]] = {}

    def fit(self, node: Node, weight_bits: int) -> Operator:
        op, name = node.op, node.inputs[0]
        source, output = self._encodings[name], self._encodings[node.output]
        if isinstance(op, AveragePool):
            _, _, height, width = self._types[name].shape
            return fit_pool(op, source, (height, width), output)
        if not isinstance(op, Conv):
            return op
        calibration = None if node.output in self._carried else self._calibration
        tail = tail_of(node, op, self._encodings, calibration)
        return fit_conv(op, source, self._integer(name) if calibration else (), tail, weight_bits)

    def run(self, node: Node, integer: Operator | None) -> None:
        """Run a node's integer operator, or on the host its own."""
        fetch, results = (self._integer, self._integers) if integer else (self._real, self._reals)
        inputs = [fetch(name) for name in node.inputs]
        results[node.output] = [
            (integer or node.op).run(*(values[index] for values in inputs))
            for index in range(self._count)
        ]

    def forget(self, name: str) -> None:
        self._reals.pop(name, None)
        self._integers.pop(name, None)

    def _integer(self, name: str) -> list[Array]:
        if name not in self._integers:
            self._integers[name] = list(map(self._encodings[name].quantize.run, self._reals[name]))
        return self._integers[name]

    def _real(self, name: str) -> list[Array]:
        if name in self._reals:
            return self._reals[name]
        return list(map(self._encodings[name].dequantize.run, self._integers[name]))
