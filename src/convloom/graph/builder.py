"""Builds a graph a node at a time, with each tensor's type at hand."""

from __future__ import annotations

from collections.abc import Container, Iterable

from convloom.graph.core import Graph, Node, Operator, TensorType


def unique_name(wanted: str, *taken: Container[str]) -> str:
    """`wanted`, with a number after it if it is taken."""
    name, number = wanted, 1
    while any(name in names for names in taken):
        number += 1
        name = f"{wanted}_{number}"
    return name


class Builder:
    """A growing graph. Names that clash are numbered."""

    def __init__(self, inputs: dict[str, TensorType]) -> None:
        self.inputs = inputs
        self.types = dict(inputs)
        self._nodes: dict[str, Node] = {}

    def add(self, name: str, op: Operator, *inputs: str, output: str | None = None) -> str:
        """Append a node and return its tensor, which has the node's name unless `output` is set."""
        result = op.infer(*(self.types[tensor] for tensor in inputs))
        name, output = unique_name(name, self._nodes), unique_name(output or name, self.types)
        self.types[output] = result
        self._nodes[name] = Node(name, op, inputs, output)
        return output

    def shape(self, tensor: str) -> tuple[int, ...]:
        """A tensor's shape."""
        return self.types[tensor].shape

    def graph(self, outputs: Iterable[str]) -> Graph:
        """The nodes that these outputs need, as a graph."""
        return pruned(Graph(self.inputs, tuple(self._nodes.values()), tuple(outputs)))


def pruned(graph: Graph) -> Graph:
    """The graph without the nodes that no output depends on. Its inputs all stay."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            kept.append(node)
    if len(kept) == len(graph.nodes):
        return graph
    return Graph(graph.inputs, tuple(reversed(kept)), graph.outputs)
