"""Convolutions: the model's own, and those that stand for an add, an activation or a border."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.contract.arithmetic import (
    WEIGHT_LIMIT,
)
from convloom.graph.core import Array, Node, Operator
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.pool import AveragePool
from convloom.graph.rewriting import Names
from convloom.quantize import tables
from convloom.quantize.activations import (
    STEEPEST_SLOPE,
    activation_bounds,
    deepest,
    is_bent_relu,
    is_clamp,
    is_table,
    slopes,
)
from convloom.quantize.convolutions import fit_conv, identity, scaling
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import (
    LARGEST_RATIO,
    Epilogue,
    sloped_epilogue,
)
from convloom.quantize.ranges import (
    Calibration,
    Interval,
    Observed,
    Range,
    choose_range,
    tensor_range,
)
from convloom.quantize.rules.base import FitContext, LayerRule, Rule

_LEAST_PASSED = 0.01
"""A channel that the calibration never switched on may still pass noise on other images."""


class ConvRule(LayerRule[Conv]):
    """A convolution with its activations. A second input is its residual."""

    @property
    def table(self) -> Activation | None:
        """The activation that it looks up in the table, if any."""
        return next(filter(is_table, (self.op.activation, self.op.post_activation)), None)

    @property
    def last_activation(self) -> Activation | None:
        """The activation that it ends with, unless it ends with a sum."""
        adds = len(self.node.inputs) > 1
        return self.op.post_activation or (None if adds else self.op.activation)

    @property
    def linear_part(self) -> Conv:
        """The convolution without its activations."""
        return replace(self.op, activation=None, post_activation=None)

    @property
    def has_one_scale(self) -> bool:
        return self.table is not None and not is_bent_relu(self.table)

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        return lower_convolution(replace(self.node, inputs=inputs), self.op, names)

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return activation_bounds(self.last_activation)

    def fixed_range(self) -> Range | None:
        low, high = activation_bounds(self.last_activation)
        return (np.array([low]), np.array([high])) if math.isfinite(high - low) else None

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        """The worst case, which is close only where a convolution has few terms."""
        conv = self.op
        terms = [self._grouped_weight * end.reshape(conv.groups, 1, -1, 1) for end in inputs[0]]
        least, greatest = (f(*terms).sum(axis=(2, 3)).reshape(-1) for f in (np.minimum, np.maximum))
        ends = _activated(conv.activation, (least + conv.bias, greatest + conv.bias))
        for residual in inputs[1:]:
            ends = ends[0] + residual[0], ends[1] + residual[1]
        return _activated(conv.post_activation, ends)

    def calibrated_range(self, calibration: Calibration, noise_gain: Array, bits: int) -> Range:
        farthest = (
            0.0 if self.table is None else calibration.table_inputs[self.node.output].farthest
        )
        scaled = is_bent_relu(self.table) and not tables.plain_is_finer(farthest, bits)
        if self.table is None or scaled:
            pixels = math.prod(self.graph.types[self.node.output].shape[2:])
            seen, readers = (
                calibration.tensors[self.node.output],
                self.graph.consumers[self.node.output],
            )
            averaged = scaled and any(isinstance(each.op, AveragePool) for each in readers)
            low, high = choose_range(seen, noise_gain, pixels, bits, averaged=averaged)
        else:
            # A bounded result is often a score, and must be able to rise above those seen.
            generous = bits == 16 or math.isfinite(activation_bounds(self.table)[1])
            # The table's own result must fit too, even if a residual is then added to it.
            (low, high), (term_low, term_high) = (
                tensor_range(seen[self.node.output], generous=generous)
                for seen in (calibration.tensors, calibration.table_outputs)
            )
            low, high = np.minimum(low, term_low), np.maximum(high, term_high)
        least, greatest = activation_bounds(last := self.last_activation)
        if bits == 16 and (least, greatest) == (0, 1):  # A gate may open, and there is room for it.
            high = np.ones(len(high))
        if last is not None and is_bent_relu(last):
            least = deepest(last)
        low, high = np.maximum(low, min(least, 0)), np.minimum(high, max(greatest, 0))
        if self.table is not None and scaled:
            high = np.maximum(high, low + tables.least_span(self.table, farthest))
        return low, high

    def feasible_range(self, wanted: Range, input_spans: Sequence[Array]) -> Range:
        """Wide enough for nothing to saturate within the epilogue."""
        low, high = wanted
        if self.table is not None and self.last_activation is not None:
            return low, high
        slope = np.abs(slopes(self.op.activation or self.op.post_activation, len(low)))
        before_slope = np.divide(-low, slope, out=np.zeros(len(low)), where=slope >= 2**-16)
        inner = np.max(np.broadcast_arrays(before_slope, *input_spans[1:]), axis=0)
        return low, np.maximum(high, low + inner / LARGEST_RATIO)

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        positive = np.maximum(seen.positive.mean(axis=0), _LEAST_PASSED)
        before, after = (
            positive + (1 - positive) * slopes(activation, len(gain)) ** 2
            for activation in (self.op.activation, self.op.post_activation)
        )
        weight = self._grouped_weight
        energy = np.einsum("goct,goct->goc", weight, weight, dtype=np.float64)
        through = (gain * before * after).reshape(self.op.groups, 1, -1) @ energy
        return [
            through.reshape(-1),
            *(self.gathered(gain * after, n) for n in self.node.inputs[1:]),
        ]

    def with_weight_noise(self, integer: IntConv, source: Encoding, sample: Array) -> Conv:
        """The float convolution with the real values of 8-bit weights, and its bias corrected."""
        conv, steps = self.op, source.step.reshape(self.op.groups, 1, -1, 1)
        scaled = self._grouped_weight * steps
        rounded = integer.weight.reshape(scaled.shape)
        # The unit is not always the largest weight over 127: a bias or a grid may have set it.
        squares = np.square(rounded, dtype=float).sum(axis=(2, 3), keepdims=True)
        peaks = np.abs(scaled).max(axis=(2, 3), keepdims=True)
        fitted = (scaled * rounded).sum(axis=(2, 3), keepdims=True) / np.maximum(squares, 1)
        full = np.abs(rounded).max(axis=(2, 3), keepdims=True) >= WEIGHT_LIMIT - 1
        error = (rounded * np.where(full, peaks / WEIGHT_LIMIT, fitted) - scaled) / steps
        means = sample.mean(axis=(0, 2, 3)).reshape(conv.groups, 1, -1, 1)
        weight = conv.weight + error.reshape(conv.weight.shape).astype(np.float32)
        bias = conv.bias - (error * means).sum(axis=(2, 3)).reshape(-1).astype(np.float32)
        return replace(conv, weight=weight, bias=bias)

    def integer_form(self, context: FitContext) -> Operator:
        source = context.encodings[self.node.inputs[0]]
        epilogue = self.epilogue(context.encodings, context.calibration)
        return fit_conv(self.op, source, context.samples[0], epilogue, context.weight_bits)

    def epilogue(
        self, encodings: Mapping[str, Encoding], calibration: Calibration | None
    ) -> Epilogue:
        """What follows the multiplier in its output stage."""
        node, table = self.node, self.table
        output = encodings[node.output]
        residual = encodings[node.inputs[1]] if len(node.inputs) > 1 else None
        if table is None:
            return sloped_epilogue(self.op, residual, output)
        first = self.op.activation is None
        if calibration is None:
            reach = tables.table_reach(table, residual, output)
            ends = -reach, reach
        else:
            seen = calibration.table_inputs[node.output]
            ends = float(seen.lows.min()), float(seen.highs.max())
        farthest, alike = (
            max(-ends[0], ends[1]),
            not np.ptp(output.step) + np.ptp(output.zero_point),
        )
        # A stated range that is too narrow for the whole bend says nothing of the table's input.
        unsure = calibration is None and not tables.holds_the_bend(table, output)
        if is_bent_relu(table) and not (
            alike and (unsure or tables.plain_is_finer(farthest, output.bits))
        ):
            return tables.scaled_epilogue(table, farthest, residual, output, residual_first=first)
        span = tables.changing_span(table.run, ends, output)
        return tables.lookup_epilogue(table.run, span, residual, output, residual_first=first)

    @property
    def _grouped_weight(self) -> Array:
        """(groups, outputs of a group, inputs of a group, taps)."""
        weight, groups = self.op.weight, self.op.groups
        return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _activated(activation: Activation | None, ends: Range) -> Range:
    if activation is None:
        return ends
    values = activation.run(np.linspace(*ends, 1024))
    return values.min(axis=0), values.max(axis=0)


def lower_convolution(node: Node, conv: Conv, names: Names) -> list[Node]:
    """`node` with `conv` as its operator, in parts if one epilogue cannot do all that it asks."""
    before, after, channels = conv.activation, conv.post_activation, len(conv.weight)
    adds = len(node.inputs) > 1
    if before is None and not adds:
        before, after = after, None
    if before is not None and before.kind is ActivationKind.HARD_SIGMOID and not adds:
        # As a clamp it needs no table, so a gate that is nearly shut gets a fine scale of its own.
        factor = np.float32(before.slope)
        conv = replace(
            conv, weight=conv.weight * factor, bias=conv.bias * factor + np.float32(before.offset)
        )
        before = Activation(ActivationKind.CLIP, low=0.0, high=1.0)
    first = replace(conv, activation=before, post_activation=None)
    second, first_inputs = replace(identity(channels), post_activation=after), 1
    if (steep := np.abs(slope := slopes(before, channels)) > STEEPEST_SLOPE).any():
        # leaky(x, a) = -a * leaky(-x, 1 / a)
        sign = np.where(steep, -1, 1).astype(np.float32)
        gentle = np.divide(1, slope, out=slope.copy(), where=steep).astype(np.float32)
        weight, leaky = conv.weight * sign.reshape(-1, 1, 1, 1), ActivationKind.LEAKY
        first = Conv(weight, conv.bias * sign, conv.window, conv.groups, Activation(leaky, gentle))
        second = replace(scaling(np.where(steep, -slope, 1)), post_activation=after)
    elif not (adds and before is not None and before.kind is ActivationKind.CLIP):
        if _share_an_epilogue(before, after, channels):
            return [replace(node, op=replace(first, post_activation=after))]
        first_inputs = 2
    between = names.fresh(node.output, "part")
    parts = lower_convolution(
        Node(node.name, first, node.inputs[:first_inputs], between), first, names
    )
    inputs = between, *node.inputs[first_inputs:]
    rest = Node(names.fresh(node.name, "rest"), second, inputs, node.output)
    return parts + lower_convolution(rest, second, names)


def _share_an_epilogue(before: Activation | None, after: Activation | None, channels: int) -> bool:
    if before is None:
        return bool(np.abs(slopes(after, channels)).max() <= STEEPEST_SLOPE)
    if is_table(before) or before.kind is ActivationKind.CLIP:
        return after is None
    return is_clamp(after)


RULES: dict[type[Operator], type[Rule[Any]]] = {Conv: ConvRule}
