"""From a quantized graph to instruction streams: lower, place, tile, schedule, synchronise, emit."""

from __future__ import annotations

from itertools import groupby

from convloom.compiler.emit import emit
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.compiler.schedule import schedule
from convloom.compiler.synchronise import synchronise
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
            plan = place(network, board, trace=trace)
            work = schedule(network, plan, board.accelerator)
            segments.append(emit(network, plan, work, synchronise(work.steps, plan.space_words)))
    return tuple(segments)
