"""From a quantized graph to instruction streams."""

from __future__ import annotations

from itertools import groupby

from convloom.compiler.capacity import check_plan, check_size
from convloom.compiler.emit import emit
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.compiler.search import carry_out, search
from convloom.contract.hardware import Board
from convloom.contract.segment import Segment
from convloom.graph.core import Graph, Node
from convloom.graph.ops.integer import INTEGER_TYPES

__all__ = ["accelerated_runs", "check_size", "compile_graph"]


def accelerated_runs(graph: Graph) -> list[tuple[Node, ...]]:
    """The nodes of each segment: each run of adjacent nodes whose tensors are all integers."""

    def on_accelerator(node: Node) -> bool:
        return all(graph.types[name].dtype in INTEGER_TYPES for name in (*node.inputs, node.output))

    runs = groupby(graph.nodes, on_accelerator)
    return [tuple(nodes) for accelerated, nodes in runs if accelerated]


def compile_graph(graph: Graph, board: Board, *, trace: bool = False) -> tuple[Segment, ...]:
    """The graph's segments.

    With `trace`, tiles and places stay the same, but every tensor is also stored for the host.
    """
    check_size(graph, board)
    segments = []
    for nodes in accelerated_runs(graph):
        network = lower(graph, nodes, board.accelerator)
        plan = place(network, board)
        check_plan(network, plan, board.accelerator)
        best = search(network, plan, board)
        if trace:
            plan = best.plan.traced()
            check_plan(network, plan, board.accelerator)
            best = carry_out(network, plan, board)
        segments.append(emit(network, best))
    return tuple(segments)
