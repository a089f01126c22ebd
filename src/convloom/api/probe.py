"""Finds out what a model's outputs are, by running only what follows its last layers.

Exporters spell a softmax or a box decoding in many ways, and all of them behave alike. Where the
layers give zeros, raw offsets are zeros, probabilities are even, and decoded boxes are the priors.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from convloom.errors import ModelError
from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops.activation import activate
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Softmax
from convloom.graph.ops.integer import Dequantize
from convloom.graph.ops.layout import Reshape, Transpose
from convloom.graph.ops.rounding import FakeQuantize
from convloom.vision.boxes import Floats
from convloom.vision.tables import Columns, read_rows

_NOISE = 0.5
_MOST_BYTES = 1 << 29
"""Over ten times what the decoding of a YOLOv8 at 640x640 makes."""


class UndecodableError(ModelError):
    """Outputs that are too large to be a detector's."""


@dataclass(frozen=True)
class Probe:
    """The outputs of a model whose last layers give known values."""

    at_rest: dict[str, Array]
    """For zeros."""
    stirred: dict[str, Array]
    """For noise."""
    cells: dict[str, int]
    """The size of the largest map that each output is made from."""
    planes: frozenset[str]
    """The outputs that are maps with their channels first."""

    def kind(self, *parts: Columns) -> str:
        """Whether scores are `raw`, or have been through a `softmax` or a `sigmoid`."""
        both = np.concatenate([read_rows(parts, each) for each in (self.at_rest, self.stirred)])
        if not ((both >= 0) & (both <= 1)).all() or not read_rows(parts, self.at_rest).any():
            return "raw"
        return "softmax" if np.allclose(both.sum(axis=1), 1, atol=1e-3) else "sigmoid"

    def is_even(self, *parts: Columns) -> bool:
        """Whether all values are alike at rest, as scores and offsets are and priors are not."""
        rest = read_rows(parts, self.at_rest)
        return bool(np.allclose(rest, rest.flat[0]))

    def has_sizes(self, *parts: Columns) -> bool:
        """Whether boxes are decoded: at rest they differ, and each has a size or a far corner."""
        return not self.is_even(*parts) and bool((read_rows(parts, self.at_rest)[:, 2:] > 0).all())


def probe(graph: Graph) -> Probe:
    """What follows the last layers of a float or a quantized graph, run twice."""
    if any(isinstance(node.op, FakeQuantize) for node in graph.nodes):
        from convloom.quantize.unrounding import without_rounding

        graph, _ = without_rounding(graph, {})
    layers = {node.output: node for node in graph.nodes if _is_layer(graph, node)}
    inputs = {**graph.inputs, **{name: graph.types[name] for name in layers}}
    nodes = tuple(node for node in graph.nodes if node.output not in layers)
    tail = pruned(Graph(inputs, nodes, graph.outputs))
    fed = {name: kind for name, kind in inputs.items() if tail.consumers[name]}
    fed |= {name: inputs[name] for name in graph.outputs if name in inputs}
    tail = Graph(fed, tail.nodes, tail.outputs)
    check_decodable(tail.types.values())
    random = np.random.default_rng(0)

    def outputs(spread: float) -> dict[str, Array]:
        values = {
            name: _activated(layers.get(name), random.uniform(-spread, spread, kind.shape))
            for name, kind in fed.items()
        }
        with np.errstate(all="ignore"):
            return execute(tail, {name: values[name].astype(fed[name].dtype) for name in fed})

    cells = {name: _cells(kind) for name, kind in fed.items()}
    planes = {name for name, kind in fed.items() if len(kind.shape) == 4}
    for node in tail.nodes:
        cells[node.output] = max((cells[name] for name in node.inputs), default=0)
        if planes.intersection(node.inputs) and not isinstance(node.op, Reshape | Transpose):
            planes.add(node.output)
    return Probe(outputs(0), outputs(_NOISE), cells, frozenset(planes))


def check_decodable(tensors: Collection[TensorType]) -> None:
    """Refuses to allocate whatever a file's shapes ask for."""
    if (total := sum(tensor.size_bytes for tensor in tensors)) > _MOST_BYTES:
        raise UndecodableError(
            f"the model's last layers make {total:,} bytes, which is too much to decode as boxes: "
            "choose a smaller --size, or --head raw"
        )


def maker(graph: Graph, tensor: str) -> Node | None:
    """The node that computes a tensor's values, before they are rearranged or rounded."""
    node = graph.producers.get(tensor)
    while node and isinstance(node.op, Reshape | Transpose | FakeQuantize):
        node = graph.producers.get(node.inputs[0])
    return node


def in_fractions(boxes: Floats) -> bool:
    """Whether boxes at rest are in fractions of the input. In pixels, most would be far larger."""
    return bool(np.median(np.abs(boxes)) < 2)


def describe_outputs(graph: Graph) -> str:
    """Each output with its type, for a message."""
    return ", ".join(f"{name} {graph.types[name]}" for name in graph.outputs)


def _is_layer(graph: Graph, node: Node) -> bool:
    """Whether a node has weights, other than those that average a softmax's bins into a box."""
    if not isinstance(node.op, Conv | Linear):
        return isinstance(node.op, Dequantize)
    source = maker(graph, node.inputs[0])
    return source is None or not isinstance(source.op, Softmax) or len(node.op.weight) > 1


def _activated(layer: Node | None, sums: Array) -> Array:
    for field in ("activation", "post_activation"):
        sums = activate(getattr(layer.op, field, None) if layer else None, sums)
    return sums


def _cells(tensor: TensorType) -> int:
    return math.prod(tensor.shape[2:])
