"""Decides which nodes run on the accelerator, and says why the others do not."""

from __future__ import annotations

from convloom.graph.core import Graph, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Add, ChannelScale, Softmax
from convloom.graph.ops.layout import (
    Concat,
    Gather,
    Interleave,
    Pad,
    PadMode,
    Reorg,
    Reshape,
    Slice,
    SpaceToDepth,
    Spread,
    Transpose,
    Upsample,
)
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.quantize.connected import connected_as_convolutions
from convloom.quantize.phases import deconvolutions_in_phases
from convloom.quantize.rewriting import is_map, upstream

MOVES = (MaxPool, Concat, Slice, Gather, Upsample, SpaceToDepth, Reorg, Interleave)
"""Operators whose result is made of their inputs' values, and so has their scales."""
_COMPUTES = (Conv, AveragePool, Activation, ChannelScale, Add, Pad)
ACCELERATED = (*MOVES, *_COMPUTES, Linear, Spread)
"""What the accelerator runs in some of its forms, itself or rewritten."""

_DECODING = "it decodes the last layer's result, which needs float's range and precision"
_STRANDED = "it lies between host operators, with no convolution to repay the transfer"


def with_plain_convolutions(graph: Graph) -> Graph:
    """The same function, with hidden fully connected layers and deconvolutions rewritten."""
    return deconvolutions_in_phases(connected_as_convolutions(graph))


def host_reasons(graph: Graph) -> dict[str, str]:
    """For each node of a float graph that will run on the host, by name, the reason."""
    graph = with_plain_convolutions(graph)
    reasons = host_tensors(graph)
    return {node.name: reasons[node.output] for node in graph.nodes if node.output in reasons}


def host_tensors(graph: Graph) -> dict[str, str]:
    """The tensors that the host makes, with the reason. Hidden `Linear`s are already gone."""
    body = upstream(graph, lambda node: is_layer(graph, node))
    reasons: dict[str, str] = {}
    for node in graph.nodes:
        reason = _lack(graph, node)
        last = node.output not in body and not is_layer(graph, node)
        if reason is None and last and _decodes(graph, node, reasons):
            reason = _DECODING
        if reason is not None:
            reasons[node.output] = reason
    for island in _islands(graph, reasons):
        fed = any(name in reasons for node in island for name in node.inputs)
        if fed and not any(isinstance(node.op, Conv) for node in island):
            reasons.update((node.output, _STRANDED) for node in island)
    return reasons


def _lack(graph: Graph, node: Node) -> str | None:
    """What the accelerator lacks to run a node, if anything."""
    op, types = node.op, [graph.types[name] for name in (*node.inputs, node.output)]
    if isinstance(op, Linear) and types[0].shape[0] == 1:
        return "the classifier stays in float, for its scores' precision"
    if not isinstance(op, MOVES + _COMPUTES):
        return f"the accelerator has no {type(op).__name__}"
    for tensor in types:
        if not is_map(tensor):
            return f"the accelerator takes one feature map, not {tensor}"
    if isinstance(op, Concat) and op.axis != 1:
        return "the accelerator joins maps only by their channels"
    if isinstance(op, Slice) and (op.axis, op.step) != (1, 1):
        return "the accelerator slices only runs of adjacent channels"
    if isinstance(op, Gather) and op.axis != 1:
        return "the accelerator reorders only channels"
    if isinstance(op, Add) and types[0] != types[1]:
        return "the accelerator adds only maps of the same shape"
    if isinstance(op, Pad) and (op.mode is not PadMode.CONSTANT or op.value != 0):
        return "the accelerator pads only with zeros"
    return None


def is_layer(graph: Graph, node: Node) -> bool:
    """Whether a node has weights, other than those that average a softmax's bins into a box."""
    if not isinstance(node.op, Conv | Linear):
        return False
    source = graph.producers.get(node.inputs[0])
    while source is not None and isinstance(source.op, Reshape | Transpose):
        source = graph.producers.get(source.inputs[0])
    return source is None or not isinstance(source.op, Softmax) or len(node.op.weight) > 1


def _decodes(graph: Graph, node: Node, host: dict[str, str]) -> bool:
    """Whether a node that no layer follows is the start of the decoding, or comes after it."""
    scores = isinstance(node.op, Activation) and node.op.kind is ActivationKind.SIGMOID
    starts = (scores or isinstance(node.op, ChannelScale)) and node.inputs[0] not in graph.inputs
    return starts or any(name in host for name in node.inputs)


def _islands(graph: Graph, host: dict[str, str]) -> list[list[Node]]:
    """The accelerator's nodes, in sets that pass tensors to each other."""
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
