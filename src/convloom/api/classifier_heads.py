"""A classifier's output: whether its row holds logits or probabilities, and in which units."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convloom.api.probe import Tail, is_layer, maker
from convloom.errors import ModelError
from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Operator
from convloom.graph.ops.activation import ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Constant, Softmax, Unary, UnaryKind
from convloom.graph.ops.ranking import TopK
from convloom.graph.ops.rounding import FakeQuantize, has_rounding
from convloom.vision.postprocess import Postprocess

_SPREADS = (0, 0.5, 8)
"""Of the noise that the last layers are made to give. The first run is on zeros."""
_EXTREMES = ((60, 0), (1e4, 0), (1, 1e4), (1, -1e4))
"""Spreads and means that take whatever has no bounds far beyond 0 and 1."""
_SLACK = 1e-3


def row_length(graph: Graph) -> int | None:
    """The number of values in the graph's output, if that is a lone row of floats."""
    if len(graph.outputs) != 1:
        return None
    tensor = graph.types[graph.outputs[0]]
    length = math.prod(tensor.shape)
    is_row = length == max(tensor.shape, default=1) and tensor.dtype.startswith("float")
    return length if is_row else None


def find_classifier(graph: Graph) -> Postprocess | None:
    """The head of a model that gives one row, with a score for each class."""
    classes = row_length(graph)
    if classes is None:
        return None
    head, last = Postprocess("classify", classes), maker(graph, graph.outputs[0])
    if last is None or (is_layer(graph, last) and _ends_in_sums(last.op)):
        return head
    if isinstance(last.op, Softmax) and not last.op.log:
        return replace(head, probabilities=True)
    if integers := _integer_output(graph):
        name, (zero, one) = integers
        found = find_classifier(pruned(replace(graph, outputs=(name,))))
        if found is None:
            return None
        low, high = (zero + (one - zero) * end for end in found.score_range)
        return replace(found, score_range=(low, high))
    tail = Tail(graph)
    if any(isinstance(node.op, TopK) for node in tail.graph.nodes):
        return None  # The row holds the best classes' numbers or scores, not one for each class.
    return _by_behaviour(head, tail, clamps_logits=has_rounding(graph))


def _by_behaviour(head: Postprocess, tail: Tail, clamps_logits: bool) -> Postprocess:
    """Probabilities stay within 0 and 1 whatever the last layers give, and logits do not."""
    names = list(_sources(tail.graph))
    runs = [tail.run(spread, keep=names) for spread in _SPREADS]
    for spread, mean in _EXTREMES:
        with suppress(ModelError):  # A layer of the user's may refuse such values.
            runs.append(tail.run(spread, mean, names))
    output, *earlier = (np.stack([run[name].ravel() for run in runs]) for name in names)
    # A quantized model's logits stop at the ends of their range, but zeros stay zeros.
    if _are_fractions(output) and (output[0].any() or not clamps_logits):
        return replace(head, probabilities=True)
    for source in earlier:
        if _are_fractions(source) and source[0].any() and (ends := _scaling(source, output)):
            return replace(head, probabilities=True, score_range=ends)
    whole = output[np.isfinite(output).all(axis=1)].astype(np.float64)
    totals = whole.sum(axis=1)
    if len(whole) > 2 and whole.min() >= 0 and np.ptp(totals) < _SLACK * totals[0]:
        return replace(head, probabilities=True, score_range=(0.0, float(f"{totals[0]:.5g}")))
    # Negative distances are never positive either, but they are logits.
    if not (output > _SLACK).any() and any(_takes_logarithm(node.op) for node in tail.graph.nodes):
        return replace(head, logarithms=True)
    return head


def _sources(graph: Graph) -> Iterator[str]:
    """The output, and before it each tensor from which alone the next is made, value by value."""
    name = graph.outputs[0]
    count = math.prod(graph.types[name].shape)
    while math.prod(graph.types[name].shape) == count:
        yield name
        node = graph.producers.get(name)
        varying = {each for each in node.inputs if not _is_constant(graph, each)} if node else ()
        if len(varying) != 1:
            return
        (name,) = varying


def _integer_output(graph: Graph) -> tuple[str, tuple[float, float]] | None:
    """For an output that is a quantized tensor's integers: that tensor, and its 0 and 1 in them."""
    last = maker(graph, graph.outputs[0])
    if last is None or last.op != Unary(UnaryKind.FLOOR):
        return None
    for name in _sources(graph):
        node = graph.producers.get(name)
        if node and isinstance(op := node.op, FakeQuantize) and op.scale.size == 1:
            return name, (op.zero.item(), op.zero.item() + 1 / op.scale.item())
    return None


def _scaling(source: Array, output: Array) -> tuple[float, float] | None:
    """What 0 and 1 become, if the output is the source times a positive factor plus an offset."""
    known = np.isfinite(source) & np.isfinite(output)
    x, y = source[known].astype(np.float64), output[known].astype(np.float64)
    if not x.size or np.ptp(x) < _SLACK:
        return None
    factor, offset = np.polyfit(x, y, 1)
    if factor <= 0 or np.abs(x * factor + offset - y).max() > 0.01 * factor:
        return None
    low, high = (round(float(end), 4) for end in (offset, offset + factor))
    return (low, high) if low < high else None


def _are_fractions(values: Array) -> bool:
    """NaN does not count against it, since exp(x) / sum(exp(x)) overflows on large logits."""
    return not ((values < -_SLACK) | (values > 1 + _SLACK)).any() and not np.isnan(values).all()


def _takes_logarithm(op: Operator) -> bool:
    if isinstance(op, Softmax):
        return op.log
    return getattr(op, "kind", None) in (UnaryKind.LOG, ActivationKind.SOFTPLUS)


def _is_constant(graph: Graph, tensor: str) -> bool:
    return tensor in graph.producers and isinstance(graph.producers[tensor].op, Constant)


def _ends_in_sums(op: Operator) -> bool:
    """Whether this is a layer with no activation."""
    if isinstance(op, Conv):
        return op.activation is None and op.post_activation is None
    return isinstance(op, Linear) and op.activation is None
