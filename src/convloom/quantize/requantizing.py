"""What it takes to quantize more nodes of a graph that is partly in integers already.

Its integer nodes stay as they are, and the quantizer passes over them as it does over the host's.
The conversions around them give the scales of the tensors that they exchange with the new nodes.
"""

from __future__ import annotations

from dataclasses import replace

from convloom.graph.builder import pruned
from convloom.graph.core import Graph, Node
from convloom.graph.ops.integer import INTEGER_TYPES, Dequantize, Quantize
from convloom.quantize.convolutions import fit_conv, identity
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import plain_epilogue
from convloom.quantize.ranges import Range


def is_partly_quantized(graph: Graph) -> bool:
    """Whether a graph has integer nodes: it is a program's, and not a model's."""
    return any(isinstance(node.op, Quantize) for node in graph.nodes)


def boundary_encodings(graph: Graph) -> dict[str, Encoding]:
    """The encoding of each float tensor that a graph converts to or from integers."""
    found = {}
    for node in graph.nodes:
        if isinstance(node.op, Quantize):
            found[node.inputs[0]] = Encoding.of(node.op, node.op.bits)
        elif isinstance(node.op, Dequantize):
            bits = INTEGER_TYPES[graph.types[node.inputs[0]].dtype]
            found[node.output] = Encoding.of(node.op, bits)
    return found


def boundary_ranges(graph: Graph) -> dict[str, Range]:
    """The ranges from which the quantizer arrives at `boundary_encodings` again."""
    return {name: encoding.range for name, encoding in boundary_encodings(graph).items()}


def without_round_trips(graph: Graph) -> Graph:
    """The graph with no integers that are made float only to be quantized again.

    Where both encodings are the same, the integers pass on as they are. Where they differ, as
    around a max pool that the host ran, a convolution changes the scale on the accelerator.
    """
    nodes: list[Node] = []
    same: dict[str, str] = {}
    for node in graph.nodes:
        node = replace(node, inputs=tuple(same.get(name, name) for name in node.inputs))
        before = graph.producers.get(node.inputs[0]) if node.inputs else None
        if not (before and isinstance(before.op, Dequantize) and isinstance(node.op, Quantize)):
            nodes.append(node)
            continue
        (integers,) = (same.get(name, name) for name in before.inputs)
        source = Encoding.of(before.op, INTEGER_TYPES[graph.types[integers].dtype])
        target = Encoding.of(node.op, node.op.bits)
        if source.matches(target):
            same[node.output] = integers
        else:
            rescale = fit_conv(identity(len(source.step)), source, (), plain_epilogue(target), 8)
            nodes.append(Node(node.name, rescale, (integers,), node.output))
    return pruned(Graph(graph.inputs, tuple(nodes), graph.outputs))
