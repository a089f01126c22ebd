"""The ranges that a model carries, passed on to the tensors for which it names none."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from convloom.errors import ModelError, UsageError
from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.layout import (
    Concat,
    Gather,
    Pad,
    Reshape,
    Slice,
    Spread,
    Transpose,
    Upsample,
)
from convloom.graph.ops.pool import AveragePool, Interpolate, MaxPool
from convloom.quantize.activations import bounds, last_activation
from convloom.quantize.lowering import Lowered
from convloom.quantize.placement import MOVES
from convloom.quantize.ranges import Range

Ranges = Mapping[str, Range]
"""By tensor: one pair, or one for each position of axis 1."""


def keeps_values(op: Operator) -> bool:
    """Whether each of an operator's results is one of its inputs' values, or zero."""
    return isinstance(op, (*MOVES, Reshape, Spread, Transpose)) or (
        isinstance(op, Pad) and not op.value
    )


def carried_ranges(graph: Graph, lowered: Lowered, ranges: Ranges) -> dict[str, Range]:
    """The range of each channel, for those of `lowered.sources` that the model settles.

    `lowered` is made of `graph`, whose tensors `ranges` names.
    """
    if not ranges:
        return {}
    known = along_moves(graph, ranges)
    for node in graph.nodes:
        is_row = len(graph.types[node.output].shape) == 2 and not isinstance(node.op, Reshape)
        if is_row and node.output in known:
            known.setdefault(f"{node.output}:map", known[node.output])
    for name, photo in lowered.photos.items():
        mean, std = np.broadcast_arrays(photo.mean, photo.std)
        known[name] = -mean / std, (255 - mean) / std
    known = along_moves(lowered.graph, known)
    for node in lowered.graph.nodes:
        if node.output not in known and (ends := _bounded(lowered, node, known)) is not None:
            known[node.output] = ends
    return {name: _spread(lowered.graph, name, known) for name in lowered.sources if name in known}


def check_complete(lowered: Lowered, ranges: Ranges) -> None:
    """Refuse a graph that rounds some tensor whose range is not known."""
    if missing := [name for name in lowered.sources if name not in ranges]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UsageError(
            f"the model carries no scale for the tensor {missing[0]!r}{others}, so give "
            "--calibration: a folder of about 100 photos like those that it will see"
        )


def along_moves(graph: Graph, ranges: Ranges) -> dict[str, Range]:
    """`ranges`, and those of the tensors that hold the same values."""
    known = dict(ranges)
    for node in reversed(graph.nodes):
        op = node.op
        if node.output not in known or not keeps_values(op) or isinstance(op, Slice | Gather):
            continue
        for at, name in enumerate(node.inputs):
            # A pool's range says nothing of the low values, which another reader may need.
            if name not in known and (
                not isinstance(op, MaxPool) or len(graph.consumers[name]) == 1
            ):
                known[name] = _moved_back(graph, node, at, known)
    for node in graph.nodes:
        if node.output not in known and keeps_values(node.op) and known.keys() >= {*node.inputs}:
            known[node.output] = _moved(graph, node, known)
    return known


def _channels(graph: Graph, name: str) -> int:
    return math.prod(graph.types[name].shape[1:2])


def _spread(graph: Graph, name: str, known: Ranges) -> Range:
    low, high = (np.asarray(end, float).reshape(-1) for end in known[name])
    count = _channels(graph, name)
    if not {len(low), len(high)} <= {1, count}:
        raise ModelError(
            f"the model carries {len(low)} ranges for {name!r}, which is {graph.types[name]}: "
            "export it again, with one for the tensor or one for each channel"
        )
    return np.minimum(low, np.zeros(count)), np.maximum(high, np.zeros(count))


def _hull(*ranges: Range) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return np.array([min(map(np.min, lows))]), np.array([max(map(np.max, highs))])


def _along_channels(graph: Graph, name: str, values: Array) -> Array:
    shape = graph.types[name].shape
    return np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - 2)), shape or (1,))


def _by_channel(values: Array) -> Array:
    return values.swapaxes(0, 1).reshape(values.shape[1], -1) if values.ndim > 1 else values[None]


def _moved(graph: Graph, node: Node, known: Ranges) -> Range:
    inputs = [_spread(graph, name, known) for name in node.inputs]
    low, high = _hull(*inputs)
    if all((lows == low).all() and (highs == high).all() for lows, highs in inputs):
        return low, high
    if isinstance(node.op, MaxPool):
        return inputs[0]
    lows, highs = (
        _by_channel(node.op.run(*map(_along_channels, [graph] * len(ends), node.inputs, ends)))
        for ends in zip(*inputs, strict=True)
    )
    return lows.min(axis=1, initial=0), highs.max(axis=1, initial=0)


def _moved_back(graph: Graph, node: Node, at: int, known: Ranges) -> Range:
    op, (low, high) = node.op, _spread(graph, node.output, known)
    counts = [_channels(graph, name) for name in node.inputs]
    if isinstance(op, Concat) and op.axis == 1:
        own = slice(sum(counts[:at]), sum(counts[: at + 1]))
        return low[own], high[own]
    stay = isinstance(op, Concat | MaxPool | Pad | Reshape | Upsample) and counts[at] == len(low)
    return (low, high) if stay else _hull((low, high))


def _bounded(lowered: Lowered, node: Node, known: Ranges) -> Range | None:
    """A range that nothing can exceed, where that is close enough to be of use."""
    op, graph = node.op, lowered.graph
    if isinstance(op, Conv):
        low, high = bounds(last_activation(node))
        if math.isfinite(high - low):
            return np.array([low]), np.array([high])
    if node.output in lowered.layers or not known.keys() >= {*node.inputs}:
        return None
    if keeps_values(op):
        return _moved(graph, node, known)
    inputs = [_spread(graph, name, known) for name in node.inputs]
    if isinstance(op, AveragePool):
        return inputs[0]
    if isinstance(op, Interpolate) and op.weights.min() >= 0:
        return _hull(inputs[0]) if op.axis == 1 else inputs[0]
    if not isinstance(op, Conv):
        return None
    # It stands for an add, a scaling, a border or an activation, and so has few terms.
    weight = op.weight.reshape(op.groups, len(op.weight) // op.groups, op.weight.shape[1], -1)
    terms = [weight * end.reshape(op.groups, 1, -1, 1) for end in inputs[0]]
    least, greatest = (f(*terms).sum(axis=(2, 3)).reshape(-1) for f in (np.minimum, np.maximum))
    ends = _activated(op.activation, (least + op.bias, greatest + op.bias))
    for residual in inputs[1:]:
        ends = ends[0] + residual[0], ends[1] + residual[1]
    return _activated(op.post_activation, ends)


def _activated(activation: Activation | None, ends: Range) -> Range:
    if activation is None:
        return ends
    values = activation.run(np.linspace(*ends, 1024))
    return values.min(axis=0), values.max(axis=0)
