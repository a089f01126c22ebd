"""Recognises depth-to-space and space-to-depth, however an exporter has spelled them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops import layout
from convloom.graph.rewriting import is_map

_MOVES = layout.Reshape, layout.Transpose, layout.Slice, layout.Gather, layout.Concat
_MOST_NODES = 24
"""YOLO's Focus takes nine, and TensorFlow's converters put transposes around those."""
_MOST_VALUES = 1 << 24
_MOST_PHASES = 64


def shuffles_as_single_nodes(graph: Graph) -> Graph:
    """The same function, with each such tangle of reshapes, transposes and slices as one node."""
    places = {node: at for at, node in enumerate(graph.nodes)}
    nodes = [_single_node(graph, node, places) or node for node in graph.nodes]
    return graph if nodes == [*graph.nodes] else pruned(replace(graph, nodes=tuple(nodes)))


def _single_node(graph: Graph, node: Node, places: dict[Node, int]) -> Node | None:
    result = graph.types[node.output]
    if not is_map(result) or math.prod(result.shape) > _MOST_VALUES:
        return None
    for source, nodes in _sources(graph, node, places):
        shape = graph.types[source].shape
        if not is_map(graph.types[source]) or math.prod(shape) != math.prod(result.shape):
            continue
        small, large = sorted((shape[2:], result.shape[2:]))
        block = large[0] // small[0], large[1] // small[1]
        whole = (small[0] * block[0], small[1] * block[1]) == large
        if not (whole and 1 < math.prod(block) <= _MOST_PHASES):
            continue
        values = {source: np.arange(math.prod(shape), dtype=np.int32).reshape(shape)}
        for each in nodes:
            values[each.output] = each.op.run(*(values[name] for name in each.inputs))
        op = _guess(shape, values[node.output], block)
        if np.array_equal(op.run(values[source]), values[node.output]):
            return Node(node.name, op, (source,), node.output)
    return None


def _sources(graph: Graph, last: Node, places: dict[Node, int]) -> Iterator[tuple[str, list[Node]]]:
    """Each tensor from which data movement alone makes a node's result, with that movement."""
    nodes, needed, node = list[Node](), set[str](), last
    while isinstance(node.op, _MOVES) and len(nodes) < _MOST_NODES:
        nodes.insert(0, node)
        needed = needed - {node.output} | {*node.inputs}
        if len(needed) == 1:
            yield next(iter(needed)), nodes
        if not (makers := [graph.producers[name] for name in needed if name in graph.producers]):
            return
        node = max(makers, key=places.__getitem__)


def _guess(shape: tuple[int, ...], moved: Array, block: tuple[int, int]) -> Operator:
    """The shuffle that agrees with the moved indices in their first block."""
    rows, columns = block
    if moved.shape[1] < shape[1]:
        order = moved[0, :, :rows, :columns].ravel() // math.prod(shape[2:])
        return layout.PixelShuffle(block, order.astype(np.int64))
    channel, y, x = np.unravel_index(moved[0, :, 0, 0], shape[1:])
    order = (channel * rows + y % rows) * columns + x % columns
    return layout.PixelUnshuffle(block, order.astype(np.int64))
