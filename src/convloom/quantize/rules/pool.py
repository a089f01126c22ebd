"""The average pool: a sum of equal weights, with an output stage for each of its divisors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from convloom.contract.arithmetic import dropped_bits, input_offset
from convloom.errors import CompileError
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.integer import IntAveragePool, PoolRegion
from convloom.graph.ops.pool import AveragePool
from convloom.graph.rewriting import Names
from convloom.graph.window import Window
from convloom.quantize.epilogue import LARGEST_SUM, Multiplier, floor_loss, plain_epilogue
from convloom.quantize.ranges import Interval, Observed, Range, enclosing
from convloom.quantize.rules.base import FitContext, LayerRule, Rule

_LEAST_SIDE, _LEAST_VALUES = 7, 1 << 15
"""A tap takes a pass, which is slow for a single pixel. So where a window is as wide as a map of
this size, each column is pooled first."""


class _AveragePoolRule(LayerRule[AveragePool]):
    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        node, window = replace(self.node, inputs=inputs), self.op.window
        (rows, columns), shape = window.kernel, self.graph.types[self.node.inputs[0]].shape
        plain = window.dilation == (1, 1) and not any(window.pads)
        large = min(rows, columns) >= _LEAST_SIDE and math.prod(shape) >= _LEAST_VALUES
        if not (plain and large and columns == shape[3]):
            return [node]
        down, half = Window((rows, 1), (window.stride[0], 1)), names.fresh(node.name, "columns")
        across = replace(node, op=AveragePool(Window((1, columns))), inputs=(half,))
        return [Node(half, AveragePool(down), inputs, half), across]

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return enclosing(inputs)

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        return inputs[0]

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        return [gain]

    def integer_form(self, context: FitContext) -> Operator:
        (name,), window = self.node.inputs, self.op.window
        source, taps = context.encodings[name], math.prod(window.kernel)
        epilogue = plain_epilogue(context.encodings[self.node.output])
        # The sum and the bias may each reach 128 * weight * taps, and carries a little more.
        weight = min(64, LARGEST_SUM // (260 * taps))
        if not weight:
            raise CompileError(f"its window of {taps} values overflows the sum: pool in two steps")
        dropped = 1 << dropped_bits(8, source.bits)
        # The pad value is whole where the zero point of pixels is not, so it is counted apart.
        zero_point, pad = source.quantize.zero_point, source.pad_value.astype(float)
        divisors, regions = self.op.divisors(*self.graph.types[name].shape[2:]), []
        for rows, columns in product(_runs(divisors), _runs(divisors.T)):
            divisor = int(divisors[rows[0], columns[0]])
            multiplier = Multiplier.near(source.step / (weight * divisor) / epilogue.unit)
            level = zero_point * divisor + pad * (taps - divisor) - input_offset(source.bits) * taps
            sums = weight * level / dropped - floor_loss(dropped)
            bias = multiplier.bias(np.zeros(self.channels), sums)
            regions.append(PoolRegion(rows, columns, epilogue.after(multiplier, bias)))
        return IntAveragePool(window, weight, source.pad_value, tuple(regions))


def _runs(rows: Array) -> list[tuple[int, int]]:
    """The (start, stop) of each run of equal rows."""
    changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
    return list(pairwise([0, *changes.tolist(), len(rows)]))


RULES: dict[type[Operator], type[Rule[Any]]] = {AveragePool: _AveragePoolRule}
