"""Builds a graph a node at a time, with each tensor's type at hand."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

from convloom.graph.bounds import check_nodes, check_weights
from convloom.graph.core import Graph, Node, Operator, TensorType, check_inputs


class Namer:
    """Finds names that are in none of the `taken` containers, which may only grow."""

    def __init__(self, *taken: Container[str]) -> None:
        self._taken = taken
        self._numbers: dict[str, int] = {}

    def __call__(self, wanted: str) -> str:
        """`wanted`, with a number after it if it is taken."""
        number = self._numbers.get(wanted, 1)
        name = f"{wanted}_{number}" if number > 1 else wanted
        while any(name in names for names in self._taken):
            number = self._numbers[wanted] = number + 1
            name = f"{wanted}_{number}"
        return name


def unique_name(wanted: str, *taken: Container[str]) -> str:
    """The same for one name. Many names of one stem need a `Namer`, which remembers."""
    return Namer(*taken)(wanted)


class Builder:
    """A growing graph, which stays within the limits. Names that clash are numbered."""

    def __init__(self, inputs: dict[str, TensorType]) -> None:
        check_inputs(inputs)
        self.inputs = inputs
        self.types = dict(inputs)
        self._nodes: dict[str, Node] = {}
        self._node_name, self._tensor_name = Namer(self._nodes), Namer(self.types)
        self._weight_values = 0

    def add(self, name: str, op: Operator, *inputs: str, output: str | None = None) -> str:
        """Append a node and return its tensor, which has the node's name unless `output` is set."""
        result = op.checked_result(*(self.types[tensor] for tensor in inputs))
        self._weight_values += op.stored_values
        check_nodes(len(self._nodes) + 1)
        check_weights(self._weight_values)
        name, output = self._node_name(name), self._tensor_name(output or name)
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


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The graph with other names for those of its nodes' tensors that `names` lists."""

    def new(tensors: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(tensor, tensor) for tensor in tensors)

    nodes = tuple(
        replace(node, inputs=new(node.inputs), output=names.get(node.output, node.output))
        for node in graph.nodes
    )
    return Graph(graph.inputs, nodes, new(graph.outputs))
