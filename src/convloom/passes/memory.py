"""Places a graph's activations in one arena, reusing memory as tensors die.

Tensors share a buffer where that saves a copy: a reshape or a dense slice is a view, a
concatenation's inputs are written straight into it, and arithmetic overwrites a dying input.
"""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from convloom.graph.core import Graph, Node, TensorType
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Binary, ChannelScale, Constant, Unary
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.layout import Concat, Reshape, Slice
from convloom.passes.intervals import Block, pack


@dataclass(frozen=True)
class MemoryPlan:
    """Where each tensor lies. Constants are not activations, and have no place."""

    offsets_bytes: dict[str, int]
    elided: frozenset[str]
    """The tensors whose nodes need not run: views, and concatenations that were written in place.
    """
    activation_bytes: int
    activation_bytes_without_reuse: int


@dataclass(eq=False)
class _Buffer:
    size_bytes: int
    first: int
    last: int
    within: tuple[_Buffer, int] | None = None
    """The buffer that it has become a part of, and its offset there."""

    def outermost(self) -> tuple[_Buffer, int]:
        """The buffer that is part of no other, and this one's offset in it."""
        parts, whole, offset_bytes = [], self, 0
        while whole.within is not None:
            parts.append((whole, whole.within[1]))
            whole = whole.within[0]
        for part, step_bytes in reversed(parts):
            offset_bytes += step_bytes
            part.within = whole, offset_bytes
        return whole, offset_bytes


class _Planner:
    def __init__(self, graph: Graph, channels_last: Set[str], fused: Set[str]) -> None:
        self.types = graph.types
        # With one channel or one pixel, both orders are the same.
        self.interleaved = {
            name
            for name in channels_last
            if 1 < self.types[name].shape[1] < math.prod(self.types[name].shape[1:])
        }
        self.last = dict.fromkeys(graph.inputs, 0)
        steps = list(accumulate((node.output not in fused for node in graph.nodes), initial=0))
        for step, node in zip(steps, graph.nodes, strict=False):
            self.last.update(dict.fromkeys((*node.inputs, node.output), step))
        self.last.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
        self.places: dict[str, tuple[_Buffer, int]] = {}
        self.elided: set[str] = set()
        for name in graph.inputs:
            self._allocate(name, 0)
        for step, node in zip(steps, graph.nodes, strict=False):
            if isinstance(node.op, Constant) or node.output in fused or self._view(node):
                continue
            if fused.isdisjoint(node.inputs) and self._run_in_place(node, step):
                continue
            self._allocate(node.output, step)
            self._concatenate_in_place(node)

    def place(self, name: str) -> tuple[_Buffer, int]:
        """A tensor's outermost buffer, and its offset there."""
        buffer, inner_bytes = self.places[name]
        whole, outer_bytes = buffer.outermost()
        return whole, outer_bytes + inner_bytes

    def _allocate(self, name: str, step: int) -> None:
        self.places[name] = _Buffer(self.types[name].size_bytes, step, self.last[name]), 0

    def _share(self, name: str, other: str, offset_bytes: int = 0) -> None:
        buffer, start_bytes = self.place(other)
        buffer.last = max(buffer.last, self.last[name])
        self.places[name] = buffer, start_bytes + offset_bytes

    def _fills_buffer(self, name: str) -> bool:
        return name in self.places and self.place(name)[0].size_bytes == self.types[name].size_bytes

    def _is_dense_along(self, node: Node, axis: int) -> bool:
        """Whether a range of this axis is one run of bytes, in each of a node's tensors."""
        plain = self.interleaved.isdisjoint((*node.inputs, node.output))
        return plain and math.prod(self.types[node.output].shape[:axis]) == 1

    def _view(self, node: Node) -> bool:
        op, source = node.op, node.inputs[0]
        if source not in self.places:
            return False
        tensor = self.types[source]
        if isinstance(op, Reshape) and self._is_dense_along(node, 0):
            self._share(node.output, source)
        elif isinstance(op, Slice) and op.step == 1 and self._is_dense_along(node, op.axis):
            stride_bytes = TensorType(tensor.shape[op.axis + 1 :], tensor.dtype).size_bytes
            self._share(node.output, source, op.start * stride_bytes)
        else:
            return False
        self.elided.add(node.output)
        return True

    def _run_in_place(self, node: Node, step: int) -> bool:
        if isinstance(node.op, Activation | Binary | ChannelScale | Unary):
            candidates = range(len(node.inputs))
        elif isinstance(node.op, Conv | IntConv):
            candidates = range(1, len(node.inputs))
        else:
            return False
        for index in candidates:
            name = node.inputs[index]
            if self.types[name] != self.types[node.output] or not self._fills_buffer(name):
                continue
            if (name in self.interleaved) != (node.output in self.interleaved):
                continue
            buffers = [self.place(other)[0] for other in node.inputs if other in self.places]
            buffer = self.place(name)[0]
            if buffers.count(buffer) == 1 and buffer.last == step:
                self._share(node.output, name)
                return True
        return False

    def _concatenate_in_place(self, node: Node) -> None:
        """Move each input of a concatenation that has a buffer to itself into the result's."""
        if not isinstance(node.op, Concat):
            return
        if not self._is_dense_along(node, node.op.axis):
            return
        whole, place, moved = self.place(node.output)[0], 0, 0
        for name in node.inputs:
            if self._fills_buffer(name) and (part := self.place(name)[0]) is not whole:
                part.within = whole, place
                whole.first, whole.last = min(whole.first, part.first), max(whole.last, part.last)
                moved += 1
            place += self.types[name].size_bytes
        if moved == len(node.inputs):
            self.elided.add(node.output)


def plan_memory(
    graph: Graph,
    channels_last: Set[str] = frozenset(),
    alignment_bytes: int = 1,
    fused: Set[str] = frozenset(),
) -> MemoryPlan:
    """A place for each input and each node's result, float or integer.

    The maps in `channels_last` are stored as (batch, rows, columns, channels). Each buffer starts
    at a multiple of `alignment_bytes`, though a tensor within one may not. A `fused` tensor has no
    place, since its node and the next run together.
    """
    planner = _Planner(graph, channels_last, fused)
    places = {name: planner.place(name) for name in planner.places}
    buffers = list(dict.fromkeys(buffer for buffer, _ in places.values()))
    tensors = [graph.types[name] for name in places]
    starts, total = pack(
        [Block(buffer.size_bytes, buffer.first, buffer.last) for buffer in buffers],
        alignment=max([alignment_bytes, *(np.dtype(tensor.dtype).itemsize for tensor in tensors)]),
    )
    start_of = dict(zip(buffers, starts, strict=True))
    offsets = {name: start_of[buffer] + offset for name, (buffer, offset) in places.items()}
    without_reuse = sum(tensor.size_bytes for tensor in tensors)
    return MemoryPlan(offsets, frozenset(planner.elided), total, without_reuse)
