"""Arithmetic on single values. What the accelerator runs of it is a 1x1 depthwise convolution."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Add, ChannelScale, Constant, Mul, Sub
from convloom.graph.rewriting import Names
from convloom.quantize.activations import activation_bounds
from convloom.quantize.convolutions import fit_conv, identity, scaling
from convloom.quantize.epilogue import LARGEST_PRODUCT, product_epilogue
from convloom.quantize.ranges import (
    UNBOUNDED,
    Calibration,
    Interval,
    Observed,
    Range,
    choose_range,
    hull,
)
from convloom.quantize.rules.base import FitContext, LayerRule, Op, Rule
from convloom.quantize.rules.convolution import lower_convolution


class _AsConvolution(Rule[Op], ABC):
    @abstractmethod
    def convolution(self) -> Conv:
        """The convolution that gives the same result from the same inputs."""

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        return lower_convolution(replace(self.node, inputs=inputs), self.convolution(), names)


class _ActivationRule(_AsConvolution[Activation]):
    def convolution(self) -> Conv:
        return replace(identity(self.channels), activation=self.op)

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return activation_bounds(self.op)


class _BinaryRule(Rule[Op]):
    """The hardware's second operand may broadcast, so the whole map must come first."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node)
        whole = graph.types[node.inputs[0]] == graph.types[node.output]
        self.order = 1 if whole else -1
        self.reads_pixels = whole and isinstance(node.op, Add)


class _AddRule(_BinaryRule[Add]):
    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        conv = replace(identity(self.channels), post_activation=self.op.activation)
        return lower_convolution(replace(self.node, inputs=inputs[:: self.order]), conv, names)

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return activation_bounds(self.op.activation) if self.op.activation else _by_sign(inputs)


class _SubRule(_BinaryRule[Sub]):
    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        """A residual cannot be negated, so it is the left side, or a negated copy of the right."""
        (left, right), node = inputs, self.node
        kind = self.graph.types[node.inputs[1]]
        negation = scaling(np.full(kind.shape[1], -1.0))
        if kind == self.graph.types[node.output]:
            return [replace(node, op=negation, inputs=(right, left))]
        negated = names.fresh(node.name, "negated")
        total = replace(node, op=identity(self.channels), inputs=(left, negated))
        return [Node(negated, negation, (right,), negated), total]


class _ChannelScaleRule(_AsConvolution[ChannelScale]):
    def convolution(self) -> Conv:
        return scaling(self.op.scale, self.op.offset)


class _MulRule(_BinaryRule[Mul], LayerRule[Mul]):
    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        return [replace(self.node, inputs=inputs[:: self.order])]

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return _by_sign(inputs)

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        shapes = (self.graph.types[name].shape for name in self.node.inputs)
        if len({len(shape) for shape in shapes}) > 1:  # Their channels lie along other axes.
            inputs = [hull(each) for each in inputs]
        corners = np.array([left * right for left, right in product(*inputs)])
        return corners.min(axis=0), corners.max(axis=0)

    def calibrated_range(self, calibration: Calibration, noise_gain: Array, bits: int) -> Range:
        pixels = math.prod(self.graph.types[self.node.output].shape[2:])
        return choose_range(
            calibration.tensors[self.node.output], noise_gain, pixels, bits, gated=True
        )

    def feasible_range(self, wanted: Range, input_spans: Sequence[Array]) -> Range:
        low, high = wanted
        return low, np.maximum(high, low + input_spans[0] * input_spans[1] / LARGEST_PRODUCT)

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        return [self.gathered(gain, name) for name in self.node.inputs]

    def integer_form(self, context: FitContext) -> Operator:
        source, factor = (context.encodings[name] for name in self.node.inputs)
        epilogue = product_epilogue(factor, context.encodings[self.node.output])
        return fit_conv(identity(self.channels), source, (), epilogue, 8)


class _ConstantRule(Rule[Constant]):
    def fixed_range(self) -> Range | None:
        low, high = self.bounds(())
        return (np.array([low]), np.array([high])) if math.isfinite(high - low) else None

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return float(self.op.value.min(initial=0)), float(self.op.value.max(initial=0))


def _by_sign(inputs: Sequence[Interval]) -> Interval:
    """A sum or a product is not negative if none of its terms is."""
    return (0.0, math.inf) if all(low >= 0 for low, _ in inputs) else UNBOUNDED


RULES: dict[type[Operator], type[Rule[Any]]] = {
    Activation: _ActivationRule,
    Add: _AddRule,
    ChannelScale: _ChannelScaleRule,
    Mul: _MulRule,
    Sub: _SubRule,
    Constant: _ConstantRule,
}
