"""Lays a graph's tensors out in one arena, and turns its nodes into steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.backends.cpu import exact, lowering
from convloom.backends.cpu.chains import find_chains, link
from convloom.backends.cpu.operators import (
    ARITHMETIC,
    ATTENTION_LOWERINGS,
    DATA_MOVEMENT,
    MAP_LOWERINGS,
    has_kernel,
)
from convloom.backends.cpu.steps import ALIGNMENT_BYTES, PlanningBuilder, address, row_tasks
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.elementwise import Constant, Softmax
from convloom.graph.ops.integer import Quantize
from convloom.graph.ops.layout import Pad, Reshape, Transpose
from convloom.passes.memory import plan_memory

_CHANNELS_LAST = 0, 2, 3, 1
_LONGEST_RUN_BYTES = 1 << 16
_LONGEST_STRIDED_RUN = 32
_MOST_MATRICES = 256
_MOST_PLANES = 4
_ON_MAPS = MAP_LOWERINGS | ATTENTION_LOWERINGS


class Plan:
    """A graph's arena and steps. `tensors` are NCHW views, even of maps stored channels-last."""

    def __init__(self, graph: Graph, steps: PlanningBuilder) -> None:
        self._graph, self._steps = graph, steps
        native = {node for node in graph.nodes if has_kernel(graph, node, or_exact=True)}
        self._channels_last = _channels_last(graph, native)
        self.chains = find_chains(graph, native, steps.threads)
        inner = {node.output for chain in self.chains for node in chain[:-1]}
        memory = plan_memory(graph, self._channels_last, ALIGNMENT_BYTES, inner)
        # Constants follow the activations, so that a gather reaches all inputs from one base.
        offsets, size_bytes = dict(memory.offsets_bytes), memory.activation_bytes
        constants = {n.output: n.op.value for n in graph.nodes if isinstance(n.op, Constant)}
        for name, value in constants.items():
            offsets[name] = size_bytes
            size_bytes += value.nbytes + -value.nbytes % ALIGNMENT_BYTES
        self._arena = steps.zeros((size_bytes,), np.uint8)
        self.tensors = {
            name: self._shaped(name, self._arena[at : at + kind.size_bytes].view(kind.dtype))
            for name, at in offsets.items()
            for kind in [graph.types[name]]
        }
        for name, value in constants.items():
            self.tensors[name][...] = value
        for name in inner:  # Lowering needs only their shapes and types.
            self.tensors[name] = np.broadcast_to(
                np.zeros((), graph.types[name].dtype), graph.types[name].shape
            )
        self.work: dict[Node, list[Any] | None] = {}
        """Each node's steps, or None if it is left to NumPy."""
        for node in graph.nodes:
            if node.output in memory.elided or node.output in constants:
                self.work[node] = []
            else:
                self.work[node] = self._plan(node) if node in native else None
        for chain in self.chains:
            layers = [step for node in chain for step in self.work[node] or ()]
            self.work |= {node: [] for node in chain} | {chain[-1]: [link(steps, layers), *layers]}

        self.read_in_place = self._read_in_place()
        """An input that the first step reads where it lies, if it is dense."""

    def _read_in_place(self) -> str | None:
        graph = self._graph
        node, work = next(((n, w) for n, w in self.work.items() if w != []), (None, None))
        if node is None or work is None or len(graph.inputs) != 1:
            return None
        ((name, kind),) = graph.inputs.items()
        if kind.dtype != "float32" or len(kind.shape) != 4 or kind.shape[0] != 1:
            return None
        if name not in self._channels_last:
            is_alone = graph.consumers[name] == [node] and name not in graph.outputs
            return name if is_alone and isinstance(node.op, Quantize) else None
        if not 1 < kind.shape[1] <= _MOST_PLANES:
            return None
        work.insert(
            0, lowering.interleave(self._steps, self._as_stored(name, self.tensors[name])[0])
        )
        return name

    def _shaped(self, name: str, flat: Array) -> Array:
        shape = self._graph.types[name].shape
        if name not in self._channels_last:
            return flat.reshape(shape)
        return flat.reshape([shape[axis] for axis in _CHANNELS_LAST]).transpose(0, 3, 1, 2)

    def _as_stored(self, name: str, tensor: Array) -> Array:
        return tensor.transpose(_CHANNELS_LAST) if name in self._channels_last else tensor

    def _plan(self, node: Node) -> list[Any] | None:
        op, tensors = node.op, [self.tensors[name] for name in (node.output, *node.inputs)]
        is_last = [name in self._channels_last for name in (node.output, *node.inputs)]
        if isinstance(op, Linear):
            return lowering.linear(self._steps, op, *tensors)
        if isinstance(op, DATA_MOVEMENT):
            return [self._data_movement(node)]
        if isinstance(op, Softmax):
            axis, stored = (
                op.axis % tensors[0].ndim,
                (self._as_stored(node.output, t) for t in tensors),
            )
            axis = _CHANNELS_LAST.index(axis) if is_last[0] else axis
            if len(set(is_last)) > 1:
                return None
            return self._rounded(node, [lowering.softmax(self._steps, axis, op.log, *stored)])
        if isinstance(op, MatMul):
            return None if any(is_last) else self._matrix_product(node)
        if type(op) in ARITHMETIC:
            return self._rounded(node, self._arithmetic(node))
        frames = zip(*(tensor.transpose(_CHANNELS_LAST) for tensor in tensors), strict=True)
        is_sum = isinstance(op, Conv) and self._graph.is_quantized
        lower: Callable[..., list[Any]] = exact.weighted_sum if is_sum else _ON_MAPS[type(op)]
        return [step for maps in frames for step in lower(self._steps, op, *maps)]

    def _rounded(self, node: Node, planned: list[Any] | None) -> list[Any] | None:
        return exact.made_exact(node, planned) if self._graph.is_quantized else planned

    def _arithmetic(self, node: Node) -> list[Any] | None:
        """One step, if all the tensors can be seen as matrices of one shape."""
        shape = self.tensors[node.output].shape
        views = [
            self._as_stored(node.output, np.broadcast_to(self.tensors[name], shape))
            for name in (node.output, *node.inputs)
        ]
        activation = getattr(node.op, "activation", None)
        activation = node.op if isinstance(node.op, Activation) else activation
        last = max(len(shape) - 1, 0)
        # A slope for each channel needs the channels as columns. Otherwise, long rows are faster.
        by_channel = activation is not None and np.ndim(activation.slope)
        splits = [last] if by_channel else range(last + 1)
        for split in sorted(splits, key=lambda at: abs(math.prod(views[0].shape[at:]) - 1024)):
            matrices = [view.reshape(math.prod(view.shape[:split]), -1) for view in views]
            if all(
                address(matrix) == address(view)
                and (matrix.shape[1] == 1 or matrix.strides[1] <= 4)
                for matrix, view in zip(matrices, views, strict=True)
            ):
                mode = ARITHMETIC[type(node.op)]
                return [
                    lowering.elementwise(self._steps, mode, activation, matrices[0], matrices[1:])
                ]
        return None

    def _addresses(self, name: str) -> Array:
        """Each value's place in the arena. They start at 1, so that a 0 can mark padding."""
        tensor = self.tensors[name]
        first = 1 + address(tensor) - address(self._arena)
        kind = np.int32 if self._arena.nbytes < 1 << 30 else np.int64
        return self._shaped(
            name, np.arange(first, first + tensor.nbytes, tensor.itemsize, dtype=kind)
        )

    def _matrix_product(self, node: Node) -> list[Any] | None:
        """For each matrix, a fully connected layer, whose weights are packed in every frame."""
        result, left = self.tensors[node.output], self.tensors[node.inputs[0]]
        places, stack = self._addresses(node.inputs[1]), result.shape[:-2]
        if places.itemsize != 4 or math.prod(stack) > _MOST_MATRICES:
            return None
        left, places = (np.broadcast_to(each, stack + each.shape[-2:]) for each in (left, places))
        steps: list[Any] = []
        for index in np.ndindex(stack):
            # The planner only copies floats, so it packs their addresses just as well.
            layer = Linear(places[index].T.view(np.float32), np.zeros(result.shape[-1], np.float32))
            (product,) = lowering.linear(self._steps, layer, result[index], left[index])
            product.skips_zeros = False  # These weights may turn out to be infinite.
            packed = self._steps.array_at(product.weights, np.int32)
            steps += self._gather(packed, packed - 1, 0), product
        return steps

    def _data_movement(self, node: Node) -> Any:
        """A gather, found by running the operator on its inputs' addresses."""
        op, addresses = node.op, map(self._addresses, node.inputs)
        moved = (replace(op, value=0) if isinstance(op, Pad) else op).run(*addresses)
        sources = self._as_stored(node.output, moved).ravel() - 1
        pad_value = op.value if isinstance(op, Pad) else 0
        return self._gather(self.tensors[node.output], sources, pad_value)

    def _gather(self, result: Array, sources: Array, pad_value: float) -> Any:
        """Copies from places in the arena, in contiguous runs. A place of -1 is padding."""
        size = result.itemsize
        before, after = sources[:-1], sources[1:]
        follows = np.where(before < 0, after < 0, after - before == size)
        run = int(np.gcd.reduce(np.flatnonzero(~follows) + 1, initial=len(sources)))
        if run == 1 and size == 4 and (step := self._transposition(result, sources)):
            return step
        while run * size > _LONGEST_RUN_BYTES and run % 2 == 0:
            run //= 2
        runs = len(sources) // run
        return self._steps.step(
            "MOVE",
            **row_tasks(runs, run),
            height=runs,
            run_bytes=run * size,
            input=self._arena,
            output=result,
            sources=self._steps.constant(sources[::run], np.int64),
            pad_value=self._steps.constant(
                np.full(run * (sources < 0).any(), pad_value), result.dtype
            ),
        )

    def _transposition(self, result: Array, sources: Array) -> Any:
        """A gather in short runs of evenly spaced floats, taken in the order of their sources."""
        gaps = np.diff(sources)
        if sources.min() < 0 or not gaps.size or gaps[0] <= 0:
            return None
        even = int(np.gcd.reduce(np.flatnonzero(gaps != gaps[0]) + 1, initial=len(sources)))
        run = max(each for each in range(1, _LONGEST_STRIDED_RUN + 1) if even % each == 0)
        order = np.argsort(sources[::run], kind="stable")
        return run > 1 and self._steps.step(
            "MOVE",
            **row_tasks(len(order), run),
            height=len(order),
            run_bytes=4 * run,
            input=self._arena,
            input_column=int(gaps[0]) // 4,
            output=result,
            sources=self._steps.constant(sources[::run][order], np.int64),
            targets=self._steps.constant(4 * run * order, np.int64),
        )


def _channels_last(graph: Graph, native: set[Node]) -> set[str]:
    """The maps to store channels-last: those of convolutions and pools, and those that follow.

    What follows a matrix product stays as it is, since another usually does.
    """
    on_maps = (node for node in native if type(node.op) in _ON_MAPS)
    chosen: set[str] = set()
    for node in on_maps:
        chosen.update((node.output, *(() if isinstance(node.op, Quantize) else node.inputs)))
    matrices: set[str] = set()
    for node in graph.nodes:
        if len(graph.types[node.output].shape) != 4:
            continue
        follows = matrices.intersection(node.inputs) and chosen.isdisjoint(node.inputs)
        feeds_a_map = isinstance(node.op, Softmax) and node.output in chosen
        if isinstance(node.op, MatMul) or (follows and not feeds_a_map):
            matrices.add(node.output)
        elif node in native and (type(node.op) in ARITHMETIC or feeds_a_map):
            chosen.update(n for n in (*node.inputs, node.output) if len(graph.types[n].shape) == 4)
        elif not isinstance(node.op, Reshape | Transpose) and chosen.intersection(node.inputs):
            chosen.add(node.output)
    return chosen
