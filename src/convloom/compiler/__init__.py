"""From a quantized graph to instruction streams."""

from __future__ import annotations

from itertools import groupby

from convloom.compiler.emit import emit
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.compiler.search import carry_out, search
from convloom.contract.hardware import Board
from convloom.contract.segment import Segment
from convloom.graph.core import Graph, Node
from convloom.graph.ops.integer import INTEGER_TYPES

__all__ = ["compile_graph"]


def compile_graph(graph: Graph, board: Board, *, trace: bool = False) -> tuple[Segment, ...]:
    """A segment for each run of adjacent integer nodes.

    With `trace`, tiles and places stay the same, but every tensor is also stored for the host.
    """

    def on_accelerator(node: Node) -> bool:
        return all(graph.types[name].dtype in INTEGER_TYPES for name in (*node.inputs, node.output))

    segments = []
    for accelerated, nodes in groupby(graph.nodes, on_accelerator):
        if accelerated:
            network = lower(graph, tuple(nodes), board.accelerator)
            best = search(network, place(network, board), board)
            if trace:
                best = carry_out(network, best.plan.traced(), board)
            segments.append(emit(network, best))
    return tuple(segments)
