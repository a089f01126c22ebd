"""Operators whose results are their inputs' values, and so keep those values' scales.

Their integer form is the float operator itself, and they add no noise of their own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.layout import DATA_MOVEMENTS, Concat, DataMovement, Gather, Pad, PadMode
from convloom.graph.ops.pool import MaxPool
from convloom.graph.rewriting import Names
from convloom.graph.window import Window
from convloom.quantize.convolutions import scaling
from convloom.quantize.ranges import UNBOUNDED, Interval, Observed, Range, enclosing, hull
from convloom.quantize.rules.base import FitContext, LayerRule, Op, Rule
from convloom.quantize.rules.resize import lower_interpolations


class KeepsValues(LayerRule[Op]):
    """What all of these operators share. Their own kernels show where each value goes."""

    @property
    def input_channels(self) -> list[int]:
        """How many channels each input has."""
        return [math.prod(self.graph.types[name].shape[1:2]) for name in self.node.inputs]

    def routes(self) -> tuple[Array, Array]:
        """Each (input channel, output channel) between which values pass.

        The input channels are numbered on through all of the inputs.
        """
        maps, count = [], 0
        for name in self.node.inputs:
            shape = self.graph.types[name].shape
            numbers = np.arange(count, count + shape[1], dtype=np.int32)
            maps.append(np.broadcast_to(numbers.reshape(-1, 1, 1), shape))
            count += shape[1]
        moved = self.op.run(*maps).reshape(self.channels, -1)
        changes = np.ones(moved.shape, bool)
        changes[:, 1:] = moved[:, 1:] != moved[:, :-1]
        routes = np.unique(np.nonzero(changes)[0] * count + moved[changes])
        return routes % count, routes // count

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return enclosing(inputs)

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        low, high = hull(*inputs)
        if all((lows == low).all() and (highs == high).all() for lows, highs in inputs):
            return low, high
        return self._channel_ranges(inputs)

    def _channel_ranges(self, inputs: Sequence[Range]) -> Range:
        lows, highs = (
            _by_channel(self.op.run(*map(self._filled, self.node.inputs, ends)))
            for ends in zip(*inputs, strict=True)
        )
        return lows.min(axis=1, initial=0), highs.max(axis=1, initial=0)

    def _filled(self, name: str, values: Array) -> Array:
        shape = self.graph.types[name].shape
        return np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - 2)), shape or (1,))

    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        (inputs, outputs), counts = self.routes(), self.input_channels
        shares = gain[outputs] / np.bincount(outputs)[outputs]
        return np.split(np.bincount(inputs, shares, sum(counts)), np.cumsum(counts)[:-1])

    def integer_form(self, context: FitContext) -> Operator:
        return self.op


def _by_channel(values: Array) -> Array:
    return values.swapaxes(0, 1).reshape(values.shape[1], -1) if values.ndim > 1 else values[None]


class DataMovementRule(KeepsValues[DataMovement]):
    """Any rearrangement of one tensor, by the traits that it declares."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node)
        self.reads_pixels = not self.op.mixes_channels

    def input_range(self, at: int, result: Range) -> Range | None:
        if self.op.drops_values or not self.op.keeps_values:
            return None
        same = self.op.keeps_channels and self.input_channels[at] == len(result[0])
        return result if same else hull(result)

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        if self.op.adds_values:  # Its kernel would insert the integer 0, and not the zero point.
            raise self.refusal()
        return super().lower(inputs, names)


class PadRule(DataMovementRule):
    """A border of zeros is the padding of a convolution that copies its input.

    Any other value is taken off before that, and added again after it.
    """

    op: Pad

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node)
        self.reads_pixels = self.op.mode is PadMode.CONSTANT

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        return super().bounds(inputs) if self.op.keeps_values else UNBOUNDED

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        return super().derived_range(inputs) if self.op.keeps_values else None

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        _, (before, after), (top, bottom), (left, right) = self.op.pads
        node, value = replace(self.node, inputs=inputs), self.op.value
        if self.op.mode is not PadMode.CONSTANT:
            sides = self.graph.types[self.node.inputs[0]].shape
            steps = [
                Gather(axis, np.pad(np.arange(sides[axis]), self.op.pads[axis], self.op.mode.value))
                for axis in (3, 2)
                if any(self.op.pads[axis])
            ]
            return lower_interpolations(node, steps, names)
        window, (channels,) = Window(pads=(top, left, bottom, right)), self.input_channels
        conv = replace(scaling(np.ones(self.channels), value), window=window)
        if before + after:
            weight = np.eye(self.channels, channels, -before, np.float32)
            conv = replace(conv, weight=weight[:, :, None, None], groups=1)
        if not value:
            return [replace(node, op=conv)]
        shifted = names.fresh(node.name, "shifted")
        first = Node(shifted, scaling(np.ones(channels), -value), inputs, shifted)
        return [first, replace(node, op=conv, inputs=(shifted,))]


class ConcatRule(KeepsValues[Concat]):
    """Each part keeps its own scales."""

    reads_pixels = False

    def input_range(self, at: int, result: Range) -> Range | None:
        if self.op.axis != 1:
            return result
        own = slice(sum(self.input_channels[:at]), sum(self.input_channels[: at + 1]))
        return result[0][own], result[1][own]


class MaxPoolRule(KeepsValues[MaxPool]):
    """Each channel keeps its scale, since the greatest integer is the greatest value."""

    def routes(self) -> tuple[Array, Array]:
        return np.arange(self.channels), np.arange(self.channels)

    def _channel_ranges(self, inputs: Sequence[Range]) -> Range:
        return inputs[0]

    def input_range(self, at: int, result: Range) -> Range | None:
        # A pool's range says nothing of the low values, which another reader may need.
        return result if len(self.graph.consumers[self.node.inputs[at]]) == 1 else None


RULES: dict[type[Operator], type[Rule[Any]]] = {
    **dict.fromkeys(DATA_MOVEMENTS, DataMovementRule),
    Pad: PadRule,
    Concat: ConcatRule,
    MaxPool: MaxPoolRule,
}
