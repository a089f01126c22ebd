"""Applies local rewrite rules to a graph until none fires."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from convloom import limits
from convloom.graph.builder import pruned
from convloom.graph.core import Graph, Node, Operator

Op = TypeVar("Op", bound=Operator)


class Draft:
    """A graph that is being rewritten. Nodes are known by the tensor that they make."""

    def __init__(self, graph: Graph) -> None:
        self.types = graph.types
        self.nodes = dict(graph.producers)
        self.position = {node.output: at for at, node in enumerate(graph.nodes)}
        # Being an output counts as a read, so that no rule fuses an output away.
        self._reads = Counter(graph.outputs)
        self._reads.update(name for node in graph.nodes for name in node.inputs)
        stored = sum(node.op.stored_values for node in graph.nodes)
        self._spare_values = limits.SPARE_VALUES + 2 * stored

    def afford(self, values: int) -> bool:
        """Whether a rule may make so many constants. A small graph can stand for huge ones."""
        if values > self._spare_values:
            return False
        self._spare_values -= values
        return True

    def maker(self, tensor: str, kind: type[Op]) -> tuple[Node, Op] | None:
        """The node that makes a tensor, and its operator, if that is of this kind."""
        node = self.nodes.get(tensor)
        return (node, node.op) if node is not None and isinstance(node.op, kind) else None

    def private_maker(self, tensor: str) -> Node | None:
        """The node that makes a tensor which is read just once, so that the two may merge."""
        return self.nodes.get(tensor) if self._reads[tensor] == 1 else None

    def replace(self, node: Node) -> None:
        """Put a node in the place of the one that made its tensor, and drop what that frees."""
        self._reads.update(node.inputs)
        released = list(self.nodes[node.output].inputs)
        self.nodes[node.output] = node
        while released:
            name = released.pop()
            self._reads[name] -= 1
            if not self._reads[name] and name in self.nodes:
                released.extend(self.nodes.pop(name).inputs)


Rule = Callable[[Draft, Node], Node | None]
"""Gives another way to make a node's tensor, from tensors made before it, or declines."""


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """The graph once no rule fires, without dead nodes."""
    graph = pruned(graph)
    draft, changed = Draft(graph), True
    while changed:
        changed = False
        for tensor in list(draft.nodes):
            for rule in rules:
                replacement = rule(draft, draft.nodes[tensor])
                if replacement is not None:
                    draft.replace(replacement)
                    changed = True
    return Graph(graph.inputs, tuple(draft.nodes.values()), graph.outputs)
