"""Decides which nodes run on the accelerator, and says why the others do not."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import groupby

from convloom.contract.capabilities import ALL_CAPABILITIES, Capabilities
from convloom.errors import CompileError
from convloom.graph.core import Graph, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Linear
from convloom.graph.ops.elementwise import ChannelScale, Softmax
from convloom.graph.ops.integer import Dequantize, Quantize, is_integer
from convloom.graph.ops.layout import Reshape, Transpose
from convloom.graph.ops.resize import Resize
from convloom.graph.rewriting import is_channels_last, upstream
from convloom.partition.attention import Origin, attention_on_maps
from convloom.partition.deconvolution import deconvolutions_as_convolutions
from convloom.partition.fully_connected import fully_connected_as_convolutions
from convloom.partition.needs import obstacle
from convloom.partition.shuffles import shuffles_as_single_nodes

_CLASSIFIER = "a classifier this small stays in float, for its scores' precision"
_DECODING = "it decodes the last layer's result, which needs float's range and precision"
_STRANDED = "it lies between host operators, with no convolution to repay the transfer"


@dataclass(frozen=True, eq=False)
class Partition:
    """Where each float node of a graph is to run."""

    graph: Graph
    """The same function, with what the accelerator runs in another form rewritten."""
    accelerated: tuple[Node, ...]
    """The float nodes that belong on the accelerator, and so are to be quantized."""
    host_reasons: dict[str, str]
    """Why each of the other float nodes stays on the host, by its name."""
    origins: dict[str, Origin]
    """What the rewritten matrix products stand for in the model."""
    classifiers: frozenset[str]
    """The results of the last fully connected layers that have become convolutions."""


def partition(graph: Graph, capabilities: Capabilities = ALL_CAPABILITIES) -> Partition:
    """Place the float nodes of a graph, which may be a model's or a quantized one."""
    connected = {node.name for node in graph.nodes if isinstance(node.op, Linear)}
    graph = deconvolutions_as_convolutions(fully_connected_as_convolutions(graph))
    graph, origins = attention_on_maps(graph, _body(graph))
    graph = shuffles_as_single_nodes(graph)
    floats, body = [node for node in graph.nodes if not _is_quantized(graph, node)], _body(graph)
    host: dict[str, str] = {}
    for node in floats:
        last = node.output not in body and not is_layer(graph, node)
        if isinstance(node.op, Linear) and graph.types[node.output].shape[0] == 1:
            host[node.output] = _CLASSIFIER
        elif reason := obstacle(graph, node, capabilities):
            host[node.output] = reason
        elif last and _decodes(graph, node, host):
            host[node.output] = _DECODING
    # The accelerator would take the rows of an image in NHWC for its channels.
    images = {name for name in body if name in graph.inputs and is_channels_last(graph.types[name])}
    for island in _islands(graph, host):
        fed = any(name in host or name in images for node in island for name in node.inputs)
        if fed and not any(node.op.has_weights for node in island):
            host.update((n.output, _STRANDED) for n in island if not _is_quantized(graph, n))
    host |= dict.fromkeys(_between_host_operators(graph, floats, host), _STRANDED)
    accelerated = tuple(node for node in floats if node.output not in host)
    return Partition(
        graph,
        accelerated,
        {node.name: host[node.output] for node in floats if node.output in host},
        origins,
        frozenset(node.output for node in accelerated if node.name in connected) - body,
    )


def in_fewest_segments(graph: Graph) -> Graph:
    """A quantized graph reordered: the host and the accelerator take turns, and do all they can."""
    turns: dict[str, int] = {}
    for node in graph.nodes:
        earliest = max((turns.get(name, 0) for name in node.inputs), default=0)
        turns[node.output] = earliest + (earliest % 2 != is_integer(graph, node))
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=lambda node: turns[node.output])))


def segment_nodes(
    graph: Graph, capabilities: Capabilities = ALL_CAPABILITIES
) -> list[tuple[Node, ...]]:
    """The nodes of each segment of a quantized graph: its runs of adjacent integer nodes.

    A design that cannot run one of those nodes is refused.
    """
    runs = groupby(graph.nodes, lambda node: is_integer(graph, node))
    segments = [tuple(nodes) for integer, nodes in runs if integer]
    for node in (node for nodes in segments for node in nodes):
        if reason := obstacle(graph, node, capabilities):
            raise CompileError(
                f"node {node.name!r} ({type(node.op).__name__}): {reason}. It was quantized for "
                "another design: compile the model itself for this board"
            )
    return segments


def is_layer(graph: Graph, node: Node) -> bool:
    """Whether a node has trained weights. The fixed convolution that ends YOLO's DFL has none."""
    if not node.op.has_weights:
        return False
    source = graph.producers.get(node.inputs[0])
    while source is not None and isinstance(source.op, Reshape | Transpose):
        source = graph.producers.get(source.inputs[0])
    after_softmax = source is not None and isinstance(source.op, Softmax)
    return not after_softmax or graph.types[node.output].shape[1] > 1


def _body(graph: Graph) -> set[str]:
    """The tensors that some layer follows."""
    return upstream(graph, lambda node: is_layer(graph, node))


def _is_quantized(graph: Graph, node: Node) -> bool:
    """Whether a node works on integers, or converts to or from them."""
    return isinstance(node.op, Quantize | Dequantize) or is_integer(graph, node)


def _decodes(graph: Graph, node: Node, host: Container[str]) -> bool:
    """Whether a node that no layer follows is the start of the decoding, or comes after it."""
    scores = isinstance(node.op, Activation) and node.op.kind is ActivationKind.SIGMOID
    starts = (scores or isinstance(node.op, ChannelScale)) and node.inputs[0] not in graph.inputs
    starts |= isinstance(node.op, Softmax | Resize)
    return starts or any(name in host for name in node.inputs)


def _between_host_operators(graph: Graph, floats: list[Node], host: Container[str]) -> list[str]:
    """The nodes that wait for a host operator, and reach a layer only through another.

    Each would be a segment of its own, although a layer's result is among what it reads.
    """
    own = [node for node in floats if node.output not in host and not node.op.has_weights]
    waits = {n.output for n in floats if n.output in host and n.inputs}
    for node in own:
        if not waits.isdisjoint(node.inputs):
            waits.add(node.output)
    stranded = dict.fromkeys((n.output for n in floats if n.output in host), False)
    for node in reversed(own):
        if node.output in waits and all(n.output in stranded for n in graph.consumers[node.output]):
            stranded[node.output] = True
    return [name for name, moved in stranded.items() if moved]


def _islands(graph: Graph, host: dict[str, str]) -> list[list[Node]]:
    """The accelerator's nodes, in connected sets."""
    islands, seen = [], set(host)
    for first in graph.nodes:
        island, waiting = [], [first]
        while waiting:
            node = waiting.pop()
            if node.output not in seen:
                seen.add(node.output)
                island.append(node)
                waiting += graph.consumers[node.output]
                waiting += (graph.producers[n] for n in node.inputs if n in graph.producers)
        if island:
            islands.append(island)
    return islands
