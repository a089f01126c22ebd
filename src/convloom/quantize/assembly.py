"""Joins the integer and the host operators into one graph."""

from __future__ import annotations

from convloom.graph.core import Graph, Node, Operator
from convloom.graph.rewriting import Names
from convloom.partition import in_fewest_segments
from convloom.quantize.composite import Composite
from convloom.quantize.encoding import Encoding
from convloom.quantize.lowering import Lowered
from convloom.quantize.requantizing import is_partly_quantized, without_round_trips


def assemble(
    lowered: Lowered, encodings: dict[str, Encoding], operators: dict[str, Operator]
) -> tuple[Graph, dict[str, str]]:
    """The graph with `operators` in place of the float ones, and each tensor's name in integers.

    A tensor keeps its name in the form in which it is made, except that an output's is the float's.
    """
    graph, names = lowered.graph, Names(lowered.graph)
    outputs = set(graph.outputs)
    nodes: list[Node] = []
    integers: dict[str, str] = {}
    reals = {name: name for name in graph.inputs}

    def integer(name: str) -> str:
        if name not in integers:
            integers[name] = names.fresh(name, "int")
            step = names.fresh(name, "quantize")
            nodes.append(Node(step, encodings[name].quantize, (name,), integers[name]))
        return integers[name]

    def real(name: str) -> str:
        if name not in reals:
            reals[name] = name if name in outputs else names.fresh(name, "float")
            step = names.fresh(name, "dequantize")
            nodes.append(Node(step, encodings[name].dequantize, (integers[name],), reals[name]))
        return reals[name]

    for node in graph.nodes:
        name = node.output
        if name in operators:
            inputs = tuple(map(integer, node.inputs))
            integers[name] = names.fresh(name, "int") if name in outputs else name
            whole = Node(node.name, op := operators[name], inputs, integers[name])
            nodes += op.nodes(whole, names) if isinstance(op, Composite) else [whole]
        else:
            reals[name] = name
            nodes.append(Node(node.name, node.op, tuple(map(real, node.inputs)), name))
    for name in graph.outputs:
        real(name)
    joined = Graph(graph.inputs, tuple(nodes), graph.outputs)
    if is_partly_quantized(graph):
        joined = without_round_trips(joined)
    return in_fewest_segments(joined), integers
