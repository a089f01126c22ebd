"""Resizing, an axis at a time. Unless it is cubic, it keeps to its input's range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.contract.arithmetic import WEIGHT_LIMIT, dropped_bits, input_offset
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.integer import IntInterpolate
from convloom.graph.ops.layout import Gather
from convloom.graph.ops.resize import Interpolate, Resize, ResizeMode
from convloom.graph.rewriting import Names
from convloom.quantize.epilogue import Multiplier, floor_loss, plain_epilogue
from convloom.quantize.ranges import UNBOUNDED, Interval, Observed, Range, enclosing, hull
from convloom.quantize.rules.base import FitContext, LayerRule, Rule


def lower_interpolations(
    node: Node, steps: Sequence[Gather | Interpolate], names: Names
) -> list[Node]:
    """Nodes that take these steps in turn, in place of `node`."""
    nodes: list[Node] = []
    for step in steps:
        if isinstance(step, Gather):
            step = Interpolate(
                step.axis, step.indices[:, None], np.ones((len(step.indices), 1), "f4")
            )
        name = names.fresh(node.name, "rows" if step.axis == 2 else "columns")
        nodes.append(Node(name, step, (nodes[-1].output,) if nodes else node.inputs, name))
    return [*nodes[:-1], replace(nodes[-1], name=node.name, output=node.output)]


class _ResizeRule(Rule[Resize]):
    reads_pixels = False

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return UNBOUNDED if self.op.mode is ResizeMode.CUBIC else enclosing(inputs)

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        if self.op.mode is ResizeMode.CUBIC:
            return None
        return hull(inputs[0]) if any(each.axis == 1 for each in self.op.axes) else inputs[0]

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        steps = self.op.steps(self.graph.types[self.node.inputs[0]].shape)
        # Columns cost more than rows, so they go where the map is smaller.
        grows = all(each.scale >= 1 for each in self.op.axes)
        steps.sort(key=lambda step: step.axis, reverse=grows)
        return lower_interpolations(replace(self.node, inputs=inputs), steps, names)


def _whole_weights(weights: Array) -> tuple[Array, int]:
    """Weights that each sum to exactly the same total, and the total at which they err least."""

    def rounded(total: int) -> Array:
        edges = np.rint(np.cumsum(weights / weights.sum(axis=1, keepdims=True), axis=1) * total)
        return np.array(np.diff(edges, prepend=0, axis=1), np.int8)

    totals = range(WEIGHT_LIMIT, WEIGHT_LIMIT // 2, -1)
    best = min(totals, key=lambda total: round(np.abs(rounded(total) / total - weights).max(), 6))
    return rounded(best), best


class _InterpolateRule(LayerRule[Interpolate]):
    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return enclosing(inputs) if self.op.weights.min() >= 0 else UNBOUNDED

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        return inputs[0] if self.op.weights.min() >= 0 and self.op.axis > 1 else None

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        return [gain]

    def integer_form(self, context: FitContext) -> Operator:
        source, (weights, total) = (
            context.encodings[self.node.inputs[0]],
            _whole_weights(self.op.weights),
        )
        epilogue, dropped = (
            plain_epilogue(context.encodings[self.node.output]),
            1 << dropped_bits(8, source.bits),
        )
        multiplier = Multiplier.near(source.step / total / epilogue.unit)
        level = source.quantize.zero_point - input_offset(source.bits)
        bias = multiplier.bias(
            np.zeros(self.channels), total * level / dropped - floor_loss(dropped)
        )
        return IntInterpolate(
            self.op.axis, self.op.indices, weights, epilogue.after(multiplier, bias)
        )


RULES: dict[type[Operator], type[Rule[Any]]] = {Resize: _ResizeRule, Interpolate: _InterpolateRule}
