"""From a quantized graph to instruction streams."""

from __future__ import annotations

from collections.abc import Sequence

from convloom.compiler.capacity import check_plan, check_size
from convloom.compiler.emit import emit
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.compiler.search import generate, search
from convloom.contract.capabilities import capabilities_of
from convloom.contract.hardware import Board
from convloom.contract.isa import Unit
from convloom.contract.segment import Segment
from convloom.contract.timing.timeline import Timeline
from convloom.graph.core import Graph
from convloom.partition import segment_nodes

__all__ = ["check_size", "compile_graph", "modelled_cycles"]


def compile_graph(graph: Graph, board: Board, *, trace: bool = False) -> tuple[Segment, ...]:
    """The graph's segments.

    With `trace`, tiles and places stay the same, but every tensor is also stored for the host.
    """
    check_size(graph, board)
    segments = []
    for nodes in segment_nodes(graph, capabilities_of(board.accelerator)):
        network = lower(graph, nodes, board.accelerator)
        plan = place(network, board)
        check_plan(plan, board.accelerator)
        best = search(plan, board)
        if trace:
            plan = best.plan.traced()
            check_plan(plan, board.accelerator)
            best = generate(plan, board)
        segments.append(emit(network, best))
    return tuple(segments)


def modelled_cycles(segments: Sequence[Segment], board: Board) -> int:
    """A frame's cycles in the timing model, which are those that `sim` reports."""
    played = (Timeline([each.instructions(unit) for unit in Unit], board) for each in segments)
    return sum(timeline.counters["cycles"] for timeline in played)
