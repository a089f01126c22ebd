"""The questions that the quantizer asks about a node, with the answers that hold by default."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

from convloom.errors import CompileError
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.rewriting import Names
from convloom.quantize.encoding import Encoding
from convloom.quantize.ranges import UNBOUNDED, Calibration, Interval, Observed, Range, choose_range

Op = TypeVar("Op", bound=Operator)


@dataclass(frozen=True, eq=False)
class FitContext:
    """What a node's integer form is made from."""

    encodings: Mapping[str, Encoding]
    weight_bits: int
    calibration: Calibration | None
    """None for a node whose range is pre-quantized, which must not depend on any samples."""
    samples: Sequence[Sequence[Array]]
    """For each input, its integers on a few calibration samples. Empty without a `calibration`."""


class Rule(Generic[Op]):
    """The quantizer's view of one float node, wherever that runs."""

    reads_pixels = True
    """Whether its first input may be raw pixels, whose zero point need not be whole."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node, self.op = graph, node, cast(Op, node.op)

    @property
    def channels(self) -> int:
        """How many channels its result has."""
        return self.graph.types[self.node.output].shape[1]

    def bounds(self, inputs: Sequence[Interval]) -> Interval:
        """Bounds on all of its values, from bounds on its inputs. They may be loose or infinite."""
        return UNBOUNDED

    def fixed_range(self) -> Range | None:
        """A range that its result keeps to whatever its inputs are, if that is fit to be used."""
        return None

    def derived_range(self, inputs: Sequence[Range]) -> Range | None:
        """The same, given the range of each channel of each input."""
        return None

    def input_range(self, at: int, result: Range) -> Range | None:
        """A range that serves for input number `at`, given that of the result."""
        return None

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        """Nodes with a `LayerRule` that make its result from `inputs`, for the accelerator."""
        raise self.refusal()

    def refusal(self) -> CompileError:
        """The error for a node that is placed on the accelerator but has no integer form."""
        return CompileError(
            f"node {self.node.name!r} is placed on the accelerator, but the quantizer has no rule "
            f"that turns a {type(self.op).__name__} into integers"
        )


class LayerRule(Rule[Op], ABC):
    """The rule of an operator that has an integer form: one operator, or a `Composite`."""

    def lower(self, inputs: tuple[str, ...], names: Names) -> list[Node]:
        return [replace(self.node, inputs=inputs)]

    @property
    def has_one_scale(self) -> bool:
        """Whether all channels of its result must share a scale and a zero point."""
        return False

    @property
    def needs_16_bits(self) -> bool:
        """Whether its result has 16 bits at every precision."""
        return False

    def calibrated_range(self, calibration: Calibration, noise_gain: Array, bits: int) -> Range:
        """The range for its result that best suits the samples."""
        pixels = math.prod(self.graph.types[self.node.output].shape[2:])
        seen = calibration.tensors[self.node.output]
        return choose_range(seen, noise_gain, pixels, bits)

    def feasible_range(self, wanted: Range, input_spans: Sequence[Array]) -> Range:
        """`wanted`, widened as far as the hardware needs beside input ranges of these sizes."""
        return wanted

    def gathered(self, gain: Array, name: str) -> Array:
        """Gains for each channel of the result, for an input whose one channel may serve all."""
        return gain if self.graph.types[name].shape[1] == len(gain) else gain.sum(keepdims=True)

    @abstractmethod
    def noise_gains(self, gain: Array, seen: Observed) -> list[Array]:
        """The noise gain of each input's channels, given that of the result's channels."""

    @abstractmethod
    def integer_form(self, context: FitContext) -> Operator:
        """The operator that computes its result in integers."""
