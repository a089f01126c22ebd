"""Rewrites products of two activations, and softmaxes between them, as operators on maps.

Exporters surround these with reshapes, transposes and slices, in many spellings. Each tensor on the
way is followed as a `_View`, and where a layer reads one again, it is made anew from maps.
"""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.conv import MatMul
from convloom.graph.ops.elementwise import ChannelScale, Constant, Div, Mul, Softmax
from convloom.graph.ops.layout import Concat, Reshape, Slice, Transpose
from convloom.graph.rewriting import is_map
from convloom.partition.matrices import Block, Matrices, Matrix, NoMapError, Size
from convloom.partition.products import MapProduct

_MOST_VALUES = 1 << 24
_MOST_PARTS = 64
"""Each head of an attention takes layers of its own."""


class Origin(NamedTuple):
    """A new tensor holds some of the values of the model's `tensor`, times `factor`."""

    tensor: str
    factor: float


class _View(NamedTuple):
    numbers: Array
    """For each value, which value of which matrix it is, but for the factor."""
    factor: float = 1.0


def attention_on_maps(graph: Graph, body: set[str]) -> tuple[Graph, dict[str, Origin]]:
    """The same function, rewritten within `body`, and what each new product stands for."""
    if not any(isinstance(n.op, MatMul | Softmax) and n.output in body for n in graph.nodes):
        return graph, {}
    tracer = _Tracer(graph)
    for node in graph.nodes:
        if node.output in body:
            with suppress(NoMapError):
                tracer.follow(node)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.output in tracer.followed and is_map(graph.types[node.output]):
            readers = {reader.output for reader in graph.consumers[node.output]}
            if not readers <= tracer.followed.keys():
                with suppress(NoMapError):
                    node = tracer.remade(node)
        nodes += [*tracer.matrices.nodes, node]
        tracer.matrices.nodes.clear()
    return pruned(Graph(graph.inputs, tuple(nodes), graph.outputs)), tracer.origins


class _Tracer:
    def __init__(self, graph: Graph) -> None:
        self.matrices = Matrices(graph)
        self.followed: dict[str, _View] = {}
        self.origins: dict[str, Origin] = {}
        self._graph = graph
        self._maps: dict[str, Matrix] = {}
        self._softmax_sources: dict[str, str] = {}

    def follow(self, node: Node) -> None:
        """Find the view of a node's result, if it is data movement, a scaling or a product."""
        op, result = node.op, self._graph.types[node.output]
        if result.dtype != "float32" or not 0 < math.prod(result.shape) <= _MOST_VALUES:
            return
        continues = any(name in self.followed for name in node.inputs)
        if isinstance(op, MatMul):
            self.followed[node.output] = self._product(node, *map(self._view, node.inputs))
        elif isinstance(op, Softmax) and not op.log and continues:
            self.followed[node.output] = self._softmax(node, op.axis, self._view(node.inputs[0]))
        elif isinstance(op, Reshape | Transpose) or (continues and isinstance(op, Slice | Concat)):
            views = [self.followed[n] if n in self.followed else self._view(n) for n in node.inputs]
            joins_maps = not self.followed.keys() >= {*node.inputs} and isinstance(op, Concat)
            if len({view.factor for view in views}) == 1 and not joins_maps:
                moved = op.run(*(view.numbers for view in views))
                self.followed[node.output] = _View(moved, views[0].factor)
        elif continues and (scaled := self._scaled(node)):
            numbers, factor = self._view(scaled[0])
            if numbers.size == math.prod(result.shape):
                self.followed[node.output] = _View(
                    numbers.reshape(result.shape), factor * scaled[1]
                )

    def remade(self, node: Node) -> Node:
        """A node that gives the same map from the accelerator's own."""
        (numbers, factor), shape = self.followed[node.output], self._graph.types[node.output].shape
        rows, size = numbers.reshape(shape[1], -1), (shape[2], shape[3])
        # Channels follow each other in steps of one, or of a row of their matrix.
        step = rows.shape[1] if rows.shape[1] == 1 or rows[0, 1] - rows[0, 0] == 1 else 1
        breaks = (np.diff(rows[:, 0]) != step) | (np.diff(self.matrices.owners(rows[:, 0])) != 0)
        ends = [0, *(np.flatnonzero(breaks) + 1), len(rows)]
        if len(ends) > _MOST_PARTS + 1:
            raise NoMapError
        blocks = [self.matrices.block(rows[start:stop]) for start, stop in pairwise(ends)]
        if any(each.matrix in self._maps.values() and not each.is_direct for each in blocks):
            raise NoMapError  # A transposition alone is not worth the loss of its channels' scales.
        parts = tuple(self.matrices.map_of(block, factor, size) for block in blocks)
        if any(self.matrices.types[name].shape[2:] != size for name in parts):
            raise NoMapError
        return Node(
            node.name, Concat(1) if parts[1:] else Slice(1, 0, shape[1]), parts, node.output
        )

    def _view(self, name: str) -> _View:
        if name in self.followed:
            return self.followed[name]
        tensor = self._graph.types[name]
        if not is_map(tensor) or math.prod(tensor.shape) > _MOST_VALUES:
            raise NoMapError
        if name not in self._maps:
            shape = tensor.shape[1], math.prod(tensor.shape[2:])
            self._maps[name] = self.matrices.new(shape, lambda *_: name)
        return _View(self._maps[name].numbers.reshape(tensor.shape))

    def _scaled(self, node: Node) -> tuple[str, float] | None:
        """The tensor and the one number that a node multiplies it by."""
        op = node.op
        if isinstance(op, ChannelScale) and not op.offset.any() and not np.ptp(op.scale):
            return node.inputs[0], float(op.scale[0])
        for at in (1, 0) if isinstance(op, Mul) else (1,) if isinstance(op, Div) else ():
            maker = self._graph.producers.get(node.inputs[at])
            values = maker.op.value if maker and isinstance(maker.op, Constant) else np.zeros(0)
            if values.size == 1 and (number := float(values.item())):
                return node.inputs[1 - at], number if isinstance(op, Mul) else 1 / number
        return None

    def _product(self, node: Node, left: _View, right: _View) -> _View:
        """An axis of the stack along which only one side varies joins that side's own axis."""
        rank = max(left.numbers.ndim, right.numbers.ndim)
        a, b = (np.array(view.numbers, ndmin=rank) for view in (left, right))
        stack = range(rank - 2)
        of_a, of_b = (
            [at for at in stack if x.shape[at] > y.shape[at]] for x, y in ((a, b), (b, a))
        )
        both = [at for at in stack if at not in of_a + of_b]
        count, terms = math.prod(a.shape[at] for at in both), a.shape[-1]
        if count > _MOST_PARTS:
            raise NoMapError
        # Both sides with the terms of their sums as rows.
        lefts = a.transpose(*both, *of_b, -1, *of_a, -2).reshape(count, terms, -1)
        rights = b.transpose(*both, *of_a, -2, *of_b, -1).reshape(count, terms, -1)
        blocks = zip(map(self.matrices.block, lefts), map(self.matrices.block, rights), strict=True)
        factor = left.factor * right.factor
        results = np.stack([self._multiplied(node, *pair, factor).numbers for pair in blocks])
        order, shape = (
            [*both, *of_a, rank - 2, *of_b, rank - 1],
            self._graph.types[node.output].shape,
        )
        return _View(results.reshape([shape[at] for at in order]).transpose(np.argsort(order)))

    def _multiplied(self, node: Node, left: Block, right: Block, own_factor: float) -> Matrix:
        """The side that gives the result its pixels is the source, and the other the weights."""

        def make(transposed: bool, factor: float, size: Size) -> str:
            pixels, channels = (left, right) if transposed else (right, left)
            source, by_channel = self.matrices.map_of(pixels, 1.0, size), not channels.is_direct
            weights = self.matrices.map_of(channels.turned if by_channel else channels)
            op = MapProduct(own_factor * factor, by_channel, source in self._softmax_sources)
            source = self._softmax_sources.get(source, source)
            name = self.matrices.add(node.name, "product", op, source, weights)
            self.origins[name] = Origin(node.output, factor)
            return name

        return self.matrices.new((len(left.pixels), len(right.pixels)), make, either_way=True)

    def _softmax(self, node: Node, axis: int, view: _View) -> _View:
        """The lines along the axis must be the pixels of a few blocks."""
        moved = np.moveaxis(view.numbers, axis, 0)
        lines = moved.reshape(len(moved), -1)
        results, waiting = np.empty_like(lines), np.ones(lines.shape[1], bool)
        for _ in range(_MOST_PARTS):
            line = self.matrices.block(lines[:, [np.argmax(waiting)]])
            whole = line.matrix.numbers.T if line.transposed else line.matrix.numbers
            whole = whole[line.channels.start : line.channels.stop]
            pixels = np.searchsorted(whole[0], lines[0]).clip(max=whole.shape[1] - 1)
            own = waiting & (whole[:, pixels] == lines).all(axis=0)
            block = line._replace(pixels=range(whole.shape[1]))
            results[:, own] = self._normalized(node, block, view.factor).numbers[:, pixels[own]]
            waiting &= ~own
            if not waiting.any():
                return _View(np.moveaxis(results.reshape(moved.shape), 0, axis))
        raise NoMapError

    def _normalized(self, node: Node, block: Block, factor: float) -> Matrix:
        def make(transposed: bool, unit: float, size: Size) -> str:
            source = self.matrices.map_of(block, factor, size)
            name = self.matrices.add(node.name, "softmax", Softmax(1), source)
            self._softmax_sources[name] = source
            return name

        return self.matrices.new((len(block.channels), len(block.pixels)), make)
