"""Runs a graph with its operators' reference kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from convloom.errors import UsageError
from convloom.graph.core import Array, Graph, Node, TensorType


def steps(graph: Graph, inputs: Mapping[str, Array]) -> Iterator[tuple[Node, Array]]:
    """Run the graph, yielding each node and its result. A tensor is freed after its last use."""
    for name, expected in graph.inputs.items():
        if name not in inputs:
            raise UsageError(f"the model's input {name!r}, {expected}, is not given")
        given = TensorType(inputs[name].shape, inputs[name].dtype.name)
        if given != expected:
            raise UsageError(f"the model's input {name!r} is {expected}, not {given}")
    values = dict(inputs)
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    for node in graph.nodes:
        result = graph.run(node, *(values[name] for name in node.inputs))
        for name in node.inputs:
            readers[name] -= 1
            if not readers[name]:
                del values[name]
        if readers[node.output]:
            values[node.output] = result
        yield node, result


def execute(
    graph: Graph, inputs: Mapping[str, Array], keep: Iterable[str] = ()
) -> dict[str, Array]:
    """The graph's outputs in order, and then the tensors named in `keep`."""
    wanted = dict.fromkeys((*graph.outputs, *keep))
    found = dict(inputs)
    found.update(
        (node.output, value) for node, value in steps(graph, inputs) if node.output in wanted
    )
    return {name: found[name] for name in wanted}
