"""Finds layers whose maps are too large for the cache, and has them take turns row by row."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import pairwise
from typing import Any

from convloom.backends.cpu.abi import CODES, LONGEST_CHAIN, SPARE_BYTES
from convloom.backends.cpu.steps import ALIGNMENT_BYTES, PlanningBuilder, ceil_div
from convloom.graph.core import Graph, Node
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.integer import IntConv

_LEAST_MAP_BYTES = 512 << 10
"""A smaller map stays in the second-level cache as it is."""
_MOST_WEIGHTS = 16 << 10
"""A layer's weights are read again for each row."""
_LEAST_WIDTH = 24
_LEAST_ROWS = 8
"""For each thread, since the rows at a share's edges are made twice."""
_TASKS = 7


def _runs_by_rows(graph: Graph, node: Node, threads: int) -> bool:
    op = node.op
    if not isinstance(op, IntConv | Conv) or isinstance(op, IntConv) != graph.is_quantized:
        return False
    shape, window = graph.types[node.output].shape, op.window
    residuals = {graph.types[name].shape for name in node.inputs[1:]}
    is_depthwise = op.groups == shape[1] == graph.types[node.inputs[0]].shape[1]
    # Other layers may be Winograd's, or read several rows of the map where they lie.
    is_copied = window.stride != (1, 1) and (isinstance(op, IntConv) or any(window.pads[:2]))
    return (
        (is_depthwise or is_copied or window.kernel == (1, 1))
        and residuals <= ({shape, (1, shape[1], 1, 1)} if isinstance(op, IntConv) else {shape})
        and op.weight.size <= _MOST_WEIGHTS
        and shape[0] == 1
        and shape[2] >= _LEAST_ROWS * threads
        and shape[3] >= _LEAST_WIDTH
    )


def find_chains(graph: Graph, native: Set[Node], threads: int) -> list[list[Node]]:
    """Runs of nodes, of which each but the last has the next as its one reader."""
    chains: list[list[Node]] = []
    for node, after in pairwise(graph.nodes):
        if (
            graph.consumers[node.output] == [after]
            and after.inputs[0] == node.output
            and node.output not in graph.outputs
            and graph.types[node.output].size_bytes >= _LEAST_MAP_BYTES
            and all(
                each in native and _runs_by_rows(graph, each, threads) for each in (node, after)
            )
        ):
            if not chains or chains[-1][-1] is not node:
                chains.append([node, after])
            elif len(chains[-1]) < LONGEST_CHAIN:
                chains[-1].append(after)
    return chains


def link(steps: PlanningBuilder, layers: Sequence[Any]) -> Any:
    """The CHAIN step that runs these steps, which must follow it."""
    for layer in layers:
        layer.tasks = 0
    for layer in layers[1:]:
        layer.ring_rows = (layer.kernel_rows - 1) * layer.dilation_down + 1
        value_bytes = {CODES["FLOAT32"]: 4, CODES["INT16"]: 2}.get(layer.input_type, 1)
        size_bytes = layer.ring_rows * layer.width * layer.channels * value_bytes + SPARE_BYTES
        layer.ring_bytes = size_bytes + -size_bytes % ALIGNMENT_BYTES
    steps.ring_bytes = max(steps.ring_bytes, sum(layer.ring_bytes for layer in layers))
    height = layers[-1].output_height
    # A thread goes through its share without a seam, and others may take tasks from its end.
    block = ceil_div(height, steps.threads * _TASKS if steps.threads > 1 else 1)
    return steps.step(
        "CHAIN",
        output_type=layers[-1].output_type,
        parts=len(layers),
        height=height,
        block=block,
        tasks=ceil_div(height, block),
    )
