"""Products of two maps, softmax and transposition. Each is a few integer steps.

The array cannot correct for the zero point of weights that change with every frame, so a product
first moves both of its operands to encodings that need no correction. Those weights
have 8 bits, so a 16-bit map takes two passes: one for its nearest 8 bits, and one for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.contract.arithmetic import WEIGHT_LIMIT, dropped_bits, input_offset
from convloom.graph.core import Array, Operator
from convloom.graph.ops.elementwise import Softmax
from convloom.graph.ops.products import IntMatMul, IntTranspose
from convloom.partition.products import MapProduct, MapTranspose
from convloom.quantize.composite import Composite, Steps
from convloom.quantize.convolutions import scaling
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import (
    UNITS_PER_LSB,
    Multiplier,
    floor_loss,
    plain_epilogue,
    sloped_epilogue,
)
from convloom.quantize.ranges import UNBOUNDED, Interval, Observed, Range, enclosing, hull
from convloom.quantize.rules.base import FitContext, LayerRule, Op, Rule
from convloom.quantize.softmax import softmax_steps


def _symmetric_steps(encoding: Encoding) -> Array:
    """For each channel, the step at which its range fits the weights' with no zero point."""
    low, high = encoding.range
    steps: Array = np.maximum(-low, high) / WEIGHT_LIMIT
    return steps


def _as_weights(steps: Array) -> Encoding:
    return Encoding(steps, np.zeros(len(steps)), 8)


def _as_source(steps: Array) -> Encoding:
    """Sixteen bits, with zero at the offset that the array takes off such an input."""
    return Encoding(steps, np.full(len(steps), input_offset(16) / UNITS_PER_LSB), 16)


def _weight_parts(steps: Steps, name: str, units: Array, sign: float = 1.0) -> list[str]:
    """A map times `sign` as weights, and for 16 bits what that leaves of the map itself."""
    high = steps.rescaled("weights", name, _as_weights(units), sign)
    if (own := steps.encodings[name]).bits == 8:
        return [high]
    made, conv = _as_weights(units / (2 * WEIGHT_LIMIT)), scaling(np.full(len(units), -sign))
    return [high, steps.conv("rest", conv, sloped_epilogue(conv, own, made), made, high, name)]


def _joined(steps: Steps, parts: Sequence[str], result: Encoding, sign: float = 1.0) -> Composite:
    """The sum of what was made of those parts."""
    if len(parts) == 1:
        return steps.composite(parts[0])
    conv = scaling(np.full(len(result.step), sign))
    epilogue = sloped_epilogue(conv, steps.encodings[parts[0]], result)
    return steps.composite(steps.conv("sum", conv, epilogue, result, *parts[::-1]))


class _InSteps(LayerRule[Op]):
    reads_pixels = False

    def steps(self, context: FitContext) -> Steps:
        return Steps([(self.graph.types[n], context.encodings[n]) for n in self.node.inputs])

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        counts = (self.graph.types[name].shape[1] for name in self.node.inputs)
        return [np.full(count, gain.sum() / count) for count in counts]


class _ProductRule(_InSteps[MapProduct]):
    @property
    def has_one_scale(self) -> bool:
        return not self.op.by_channel

    @property
    def needs_16_bits(self) -> bool:
        """A softmax turns an error of its input into a relative one, so its scores are fine."""
        return all(
            isinstance(reader.op, Softmax)
            or (getattr(reader.op, "softmax", False) and reader.inputs[1] != self.node.output)
            for reader in self.graph.consumers[self.node.output]
        )

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        source, weights = (np.maximum(-low, high) for low, high in inputs)
        total = 1.0 if self.op.softmax else source.sum()
        most = abs(self.op.scale) * total * (weights if self.op.by_channel else weights.max()[None])
        return -most, most

    def integer_form(self, context: FitContext) -> Operator:
        op, steps, result = self.op, self.steps(context), context.encodings[self.node.output]
        source, weights = steps.inputs
        terms, units = len(steps.encodings[source].step), _symmetric_steps(steps.encodings[weights])
        if op.softmax and not op.by_channel:
            units = np.full(terms, units.max())
        # Every term of a sum must have the same worth, and the 16-bit source has room to see to it.
        by_term, sign = np.ones(terms) if op.by_channel else units, math.copysign(1, op.scale)
        if op.softmax:
            worth = by_term[0] / WEIGHT_LIMIT
        else:
            worth = (_symmetric_steps(steps.encodings[source]) * by_term).max()
        parts, factors = _weight_parts(steps, weights, units, sign), []
        for at, part in enumerate(parts):
            own = steps.encodings[part].step
            factors.append(abs(op.scale) * worth * (own if op.by_channel else own[0] / units[0]))
            if op.by_channel:
                transpose = IntTranspose((1, len(units)))
                parts[at] = steps.add("transposed", transpose, _as_weights(np.ones(terms)), part)
        if op.softmax:
            source = softmax_steps(steps, source, _as_source(worth / by_term))
        else:
            source = steps.rescaled("source", source, _as_source(worth / by_term))
        made = replace(result, bits=16) if parts[1:] else result
        epilogue, zeros = plain_epilogue(made), np.zeros(self.channels)
        for at, factor in enumerate(factors):
            multiplier = Multiplier.near(factor / epilogue.unit)
            bias = multiplier.bias(zeros, zeros - floor_loss(1 << dropped_bits(8, 16)))
            product = IntMatMul(epilogue.after(multiplier, bias))
            parts[at] = steps.add("product", product, made, source, parts[at])
        return _joined(steps, parts, result, sign)


class _SoftmaxRule(_InSteps[Softmax]):
    @property
    def has_one_scale(self) -> bool:
        return True

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return UNBOUNDED if self.op.log else (0.0, 1.0)

    def fixed_range(self) -> Range | None:
        return None if self.op.log else (np.zeros(1), np.ones(1))

    def feasible_range(self, wanted: Range, input_spans: Sequence[Array]) -> Range:
        return np.zeros(self.channels), np.minimum(wanted[1], 1)

    def integer_form(self, context: FitContext) -> Operator:
        steps, result = self.steps(context), context.encodings[self.node.output]
        return steps.composite(softmax_steps(steps, steps.inputs[0], result))


class _TransposeRule(_InSteps[MapTranspose]):
    @property
    def has_one_scale(self) -> bool:
        return True

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return enclosing(inputs)

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        return hull(*inputs)

    def integer_form(self, context: FitContext) -> Operator:
        steps, result = self.steps(context), context.encodings[self.node.output]
        (source,), parts = steps.inputs, []
        own = steps.encodings[source]
        units = np.full(len(own.step), _symmetric_steps(own).max())
        for part in _weight_parts(steps, source, units):
            made = _as_weights(np.full(self.channels, steps.encodings[part].step[0]))
            parts.append(steps.add("transposed", IntTranspose(self.op.size), made, part))
        if len(parts) == 1:
            parts = [steps.rescaled("rescaled", parts[0], result)]
        return _joined(steps, parts, result)


RULES: dict[type[Operator], type[Rule[Any]]] = {
    MapProduct: _ProductRule,
    Softmax: _SoftmaxRule,
    MapTranspose: _TransposeRule,
}
