"""Turns hidden or large fully connected layers into convolutions whose kernel covers the map."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node, Operator, TensorType
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Add, ChannelScale
from convloom.graph.ops.layout import Concat, Reshape, Transpose
from convloom.graph.rewriting import Names, is_map, upstream
from convloom.graph.window import Window

_LEAST_LAST_WEIGHTS = 1 << 18
"""From this size on, a last layer takes a small board's processor milliseconds. A smaller one stays
in float, which costs next to nothing."""


def fully_connected_as_convolutions(graph: Graph) -> Graph:
    """The same function, with every vector between two weighted layers held as a 1x1 map.

    So is the result of a last layer that is large enough to repay its rounding.
    """
    hidden = upstream(graph, lambda node: node.op.has_weights)
    hidden.update(
        node.output
        for node in graph.nodes
        if isinstance(node.op, Linear) and node.op.weight.size >= _LEAST_LAST_WEIGHTS
    )
    rewriter = _Rewriter(graph)
    for node in graph.nodes:
        node = replace(node, inputs=tuple(map(rewriter.unflattened, node.inputs)))
        shape = graph.types[node.output].shape
        if node.output not in hidden or len(shape) != 2 or shape[0] != 1:
            rewriter.add(node)
        elif isinstance(node.op, Linear):
            rewriter.add_connected(node, node.op)
        else:
            rewriter.add_row(node)
    return pruned(Graph(graph.inputs, tuple(rewriter.made.values()), graph.outputs))


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.made: dict[str, Node] = {}
        self._types = dict(graph.inputs)
        self._names = Names(graph)

    def add(self, node: Node) -> None:
        self.made[node.output] = node
        self._types[node.output] = node.op.infer(*(self._types[name] for name in node.inputs))

    def unflattened(self, name: str) -> str:
        """The map that `name` equals, if it was only flattened and shaped back."""
        source, _ = self._origin(name, (Reshape,))
        return source if self._types[source] == self._types[name] else name

    def add_connected(self, node: Node, linear: Linear) -> None:
        source, steps = self._origin(node.inputs[0], (Reshape, Transpose))
        if not is_map(self._types[source]):
            column = self._names.fresh(source, "map")
            self.add(Node(column, Reshape((1, linear.weight.shape[1], 1, 1)), (source,), column))
            source = column
        shape = self._types[source].shape
        places: Array = np.arange(math.prod(shape)).reshape(shape)
        for step in steps:
            places = step.run(places)
        order = np.argsort(places.reshape(-1))
        weight = linear.weight if (np.diff(order) == 1).all() else linear.weight[:, order]
        window = Window((shape[2], shape[3]))
        conv = Conv(weight.reshape(-1, *shape[1:]), linear.bias, window, 1, linear.activation)
        self._add_as_map(node, conv, (source,))

    def add_row(self, node: Node) -> None:
        """Add a node that makes a row, as a map if its inputs are maps of one pixel."""
        sources = tuple(self._origin(name, (Reshape,))[0] for name in node.inputs)
        if isinstance(node.op, Activation | ChannelScale | Add | Concat) and all(
            self._types[source] == TensorType((*self._types[name].shape, 1, 1))
            for name, source in zip(node.inputs, sources, strict=True)
        ):
            self._add_as_map(node, node.op, sources)
        else:
            self.add(node)

    def _add_as_map(self, node: Node, op: Operator, inputs: tuple[str, ...]) -> None:
        result = self._names.fresh(node.output, "map")
        self.add(Node(node.name, op, inputs, result))
        row = Reshape(self._types[result].shape[:2])
        self.add(Node(self._names.fresh(node.name, "row"), row, (result,), node.output))

    def _origin(self, name: str, kinds: tuple[type[Operator], ...]) -> tuple[str, list[Operator]]:
        """The earliest map from which such operators alone make `name`, and those operators."""
        origin: tuple[str, list[Operator]] = name, []
        steps: list[Operator] = []
        while name in self.made and isinstance(self.made[name].op, kinds):
            steps = [self.made[name].op, *steps]
            name = self.made[name].inputs[0]
            if is_map(self._types[name]):
                origin = name, steps
        return origin
