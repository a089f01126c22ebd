"""Chooses which weights and tensors have 16 bits."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass

from convloom.graph.core import Node
from convloom.quantize.lowering import Lowered
from convloom.quantize.rewriting import downstream, upstream
from convloom.quantize.sharing import share_widths

PRECISIONS = ("int8", "mixed", "int16", "auto")


@dataclass(frozen=True)
class Widths:
    """What has 16 bits. A convolution's weights go by the tensor that it makes."""

    weights: frozenset[str] = frozenset()
    tensors: frozenset[str] = frozenset()


def widenable(lowered: Lowered) -> list[frozenset[str]]:
    """The sets of tensors that can have 16 bits, each as a whole. Pixels never can."""
    return [names for names in share_widths(lowered) if names.isdisjoint(lowered.photos)]


def _widen(lowered: Lowered, weights: Iterable[str], tensors: Set[str]) -> Widths:
    """Those weights and tensors, with all that share the tensors' width."""
    wide = (names for names in widenable(lowered) if any(name in tensors for name in names))
    return Widths(frozenset(weights), frozenset().union(*wide))


def fixed_widths(lowered: Lowered, precision: str) -> Widths:
    """The widths of `int8`, `mixed` or `int16`."""
    if precision == "int16":
        # The other convolutions have one weight a channel, which 8 bits hold exactly.
        return _widen(lowered, lowered.layers, lowered.sources)
    if precision == "int8":
        return Widths()

    def is_layer(node: Node) -> bool:
        return node.output in lowered.layers

    layers = list(filter(is_layer, lowered.nodes))
    before, after = upstream(lowered.graph, is_layer), downstream(lowered.graph, is_layer)
    first = [node for node in layers if after.isdisjoint(node.inputs)]
    last = {node for node in layers if node.output not in before}
    # What follows a last convolution would round its 16 bits away again.
    tail = downstream(lowered.graph, lambda node: node in last).intersection(lowered.sources)
    inputs = {node.inputs[0] for node in last}
    return _widen(lowered, (node.output for node in (*first, *last)), inputs | tail)
