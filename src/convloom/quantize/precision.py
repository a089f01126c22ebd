"""Chooses which weights and tensors have 16 bits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from typing import NoReturn

from convloom.errors import UsageError
from convloom.graph.core import Node
from convloom.graph.rewriting import downstream, upstream
from convloom.quantize.lowering import Lowered
from convloom.quantize.requantizing import boundary_encodings
from convloom.quantize.sharing import share_widths


class Precision(Enum):
    """The choices of `--precision`, by the names that users give them."""

    INT8 = "int8"
    MIXED = "mixed"
    INT16 = "int16"
    AUTO = "auto"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise UsageError(f"the precision is one of {', '.join(PRECISIONS)}, not {value!r}")


PRECISIONS = tuple(each.value for each in Precision)


@dataclass(frozen=True)
class Widths:
    """The weights and tensors that have 16 bits. Weights are named by their layer's result."""

    weights: frozenset[str] = frozenset()
    tensors: frozenset[str] = frozenset()

    def __or__(self, other: Widths) -> Widths:
        return Widths(self.weights | other.weights, self.tensors | other.tensors)

    def touches(self, node: Node) -> bool:
        """Whether a node has wide weights, or reads or makes a wide tensor."""
        return node.output in self.weights or not self.tensors.isdisjoint(
            (*node.inputs, node.output)
        )


def widenable(lowered: Lowered) -> list[frozenset[str]]:
    """The sets of tensors that can have 16 bits, each as a whole. Pixels never can."""
    fixed = lowered.always_wide.union(lowered.images)
    return [names for names in share_widths(lowered) if names.isdisjoint(fixed)]


def _widen(lowered: Lowered, weights: Iterable[str], tensors: Set[str]) -> Widths:
    """Widen these weights and tensors, and every tensor that must be as wide as one of them."""
    wide = (names for names in widenable(lowered) if any(name in tensors for name in names))
    return Widths(frozenset(weights), frozenset().union(*wide))


def inherited_widths(lowered: Lowered) -> Widths:
    """Sixteen bits for each tensor that an already quantized node reads or makes in 16 bits."""
    wide = {name for name, each in boundary_encodings(lowered.graph).items() if each.bits == 16}
    return _widen(lowered, (), wide & lowered.sources) if wide else Widths()


def named_widths(lowered: Lowered, names: Sequence[str], host: Mapping[str, str]) -> Widths:
    """The widths that `--widen` asks for: the named nodes' weights, inputs and results.

    `host` says why each other node is not on the accelerator, for the error that naming one gives.
    """
    nodes = {node.name: node for node in lowered.nodes}
    for name in names:
        if name in host:
            raise UsageError(f"--widen: {name!r} is in float on the host already: {host[name]}")
        if name not in nodes:
            near = " or ".join(map(repr, get_close_matches(name, nodes, 3, 0)))
            hint = f"The nearest names are {near}" if near else "The accelerator runs none"
            raise UsageError(f"--widen: the program has no layer {name!r}. {hint}")
    made = {nodes[name].output for name in names}
    read = {tensor for name in names for tensor in nodes[name].inputs}
    return _widen(lowered, made & lowered.layers, made | read) if names else Widths()


def output_widths(lowered: Lowered, outputs: Collection[str]) -> Widths:
    """Sixteen bits for the results of the last layers, from which these outputs are made."""
    graph = lowered.graph
    hidden = upstream(graph, lambda node: node.output in lowered.layers)
    sources = upstream(graph, lambda node: node.output in outputs).union(outputs)
    return _widen(lowered, (), (sources - hidden) & lowered.sources) if outputs else Widths()


def fixed_widths(lowered: Lowered, precision: Precision | None) -> Widths:
    """The widths that a precision starts from, before anything is measured."""
    if precision is Precision.INT16:
        # The other convolutions have one weight a channel, which 8 bits hold exactly.
        return _widen(lowered, lowered.layers, lowered.sources)
    if precision is not Precision.MIXED:
        return Widths()

    def is_layer(node: Node) -> bool:
        return node.output in lowered.layers

    layers = list(filter(is_layer, lowered.nodes))
    before, after = upstream(lowered.graph, is_layer), downstream(lowered.graph, is_layer)
    first = [node for node in layers if after.isdisjoint(node.inputs)]
    last = {node for node in layers if node.output not in before}
    # What follows a last convolution would round its 16 bits away again.
    following = downstream(lowered.graph, lambda node: node in last).intersection(lowered.sources)
    inputs = {node.inputs[0] for node in last}
    return _widen(lowered, (node.output for node in (*first, *last)), inputs | following)
