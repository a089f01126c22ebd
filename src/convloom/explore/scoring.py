"""A network's cycles on one design: a quick estimate, or the timing model's figure."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from convloom.compiler import compile_graph, modelled_cycles
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.contract.capabilities import capabilities_of
from convloom.contract.hardware import Accelerator, Board
from convloom.errors import CompileError
from convloom.graph.core import Graph
from convloom.graph.ops.integer import IntConv
from convloom.partition import segment_nodes


class Request(NamedTuple):
    """One design to score."""

    design: Accelerator
    rough: bool


def convolution_macs(graph: Graph) -> int:
    """The convolutions' MACs. Divided by an array's size, they are a lower bound on its cycles."""
    return sum(
        node.op.weight.size * graph.types[node.output].shape[2] * graph.types[node.output].shape[3]
        for node in graph.nodes
        if isinstance(node.op, IntConv)
    )


def rough_cycles(graph: Graph, board: Board) -> int:
    """The sum of the tiler's own estimates. It does not see the weight queue's size."""
    segments = segment_nodes(graph, capabilities_of(board.accelerator))
    plans = (place(lower(graph, nodes, board.accelerator), board) for nodes in segments)
    return round(sum(own.cut.cycles for plan in plans for own in plan.stages))


def timed_cycles(graph: Graph, board: Board) -> int:
    """The cycles that `sim` would report for the compiled program."""
    return modelled_cycles(compile_graph(graph, board), board)


@contextmanager
def scorer(graph: Graph, board: Board) -> Iterator[Callable[[Request], int | str]]:
    """The job that workers run. It returns a design's cycles, or why the compiler refuses it."""

    def score(request: Request) -> int | str:
        cycles = rough_cycles if request.rough else timed_cycles
        try:
            return cycles(graph, replace(board, accelerator=request.design))
        except CompileError as error:
            return str(error)

    yield score
