"""Rewrites a float graph so that each accelerator node becomes exactly one integer node."""

from __future__ import annotations

from collections.abc import KeysView
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from convloom.errors import UsageError
from convloom.graph.core import Graph, Node
from convloom.graph.ops.layout import Transpose
from convloom.graph.rewriting import Names, is_channels_last
from convloom.partition import Origin, Partition
from convloom.quantize.convolutions import identity
from convloom.quantize.rules import layer_rule_for, rule_for
from convloom.quantize.rules.base import LayerRule
from convloom.quantize.rules.convolution import ConvRule


@dataclass(frozen=True)
class PixelInput:
    """Says that the model's input is (pixels - mean) / std, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Lowered:
    """A float graph in which each of the accelerator's nodes has an integer form."""

    graph: Graph
    nodes: tuple[Node, ...]
    """The nodes that are to be quantized."""
    layers: frozenset[str]
    """Results of the model's own convolutions, not of those that stand for an add or such."""
    images: dict[str, PixelInput]
    """The tensors that enter the accelerator as plain pixels."""
    origins: dict[str, Origin]
    classifiers: frozenset[str]
    """As `Partition` has both."""

    @cached_property
    def always_wide(self) -> frozenset[str]:
        """The tensors that have 16 bits at every precision. No data movement reads them.

        A classifier's scores are among them: a class that no sample showed needs room to win.
        """
        return self.classifiers.union(n for n, rule in self.rules.items() if rule.needs_16_bits)

    @cached_property
    def made(self) -> frozenset[str]:
        """The tensors that the accelerator makes."""
        return frozenset(node.output for node in self.nodes)

    @cached_property
    def entries(self) -> KeysView[str]:
        """The float tensors that the accelerator reads."""
        read = (name for node in self.nodes for name in node.inputs)
        return dict.fromkeys(name for name in read if name not in self.made).keys()

    @cached_property
    def sources(self) -> KeysView[str]:
        """The tensors that are rounded, and so have scales of their own, in order."""
        computed = (node.output for node in self.nodes if not node.op.keeps_values)
        return dict.fromkeys((*self.entries, *computed)).keys()

    @cached_property
    def rules(self) -> dict[str, LayerRule[Any]]:
        """The rule of each of `nodes`, by the tensor that it makes."""
        return {node.output: layer_rule_for(self.graph, node) for node in self.nodes}

    @cached_property
    def convolutions(self) -> dict[str, ConvRule]:
        """Those of the rules that are a convolution's."""
        return {name: rule for name, rule in self.rules.items() if isinstance(rule, ConvRule)}

    def channels(self, name: str) -> int:
        """How many channels a map has."""
        return self.graph.types[name].shape[1]


def lower(placed: Partition, pixels: PixelInput | None) -> Lowered:
    """The partition's graph, in the accelerator's own operators wherever it runs them."""
    graph, accelerated = placed.graph, set(placed.accelerated)
    images = _images(placed, pixels) if pixels is not None else {}
    lowering = _Lowering(graph, images)
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes += lowering.add(node) if node in accelerated else [node]
    return Lowered(
        Graph(graph.inputs, tuple(nodes), graph.outputs),
        tuple(lowering.nodes),
        frozenset(lowering.layers),
        images,
        placed.origins,
        placed.classifiers,
    )


def to_channels_first(graph: Graph, name: str) -> list[str]:
    """The tensors that are an NHWC input turned to NCHW."""
    return [node.output for node in graph.consumers[name] if node.op == Transpose((0, 3, 1, 2))]


def _images(placed: Partition, pixels: PixelInput) -> dict[str, PixelInput]:
    """The model's input, turned to NCHW if it comes as NHWC, if the accelerator reads it."""
    graph = placed.graph
    if len(graph.inputs) != 1:
        raise UsageError(f"an image is one input, and the model has {len(graph.inputs)}")
    (name,) = graph.inputs
    images = {}
    as_given = [] if is_channels_last(graph.types[name]) else [name]
    for image in to_channels_first(graph, name) or as_given:
        if all(node.name in placed.host_reasons for node in graph.consumers[image]):
            continue
        channels = graph.types[image].shape[1]
        if not {len(pixels.mean), len(pixels.std)} <= {1, channels} or min(pixels.std) <= 0:
            raise UsageError(
                f"the model's input {name!r} has {channels} channels: give a mean and a positive "
                f"std for each, not {pixels.mean} and {pixels.std}"
            )
        images[image] = pixels
    return images


class _Lowering:
    def __init__(self, graph: Graph, images: dict[str, PixelInput]) -> None:
        self.nodes: list[Node] = []
        self.layers: set[str] = set()
        self._graph = graph
        self._names = Names(graph)
        self._pixels = set(images)
        self._copies: dict[str, str] = {}
        # Padding is a pixel too, so it cannot stand for a mean that no pixel has.
        self._paddable = all(0 <= mean <= 255 for image in images.values() for mean in image.mean)

    def add(self, node: Node) -> list[Node]:
        """Lower one node, and return all the nodes that this adds."""
        rule, start = rule_for(self._graph, node), len(self.nodes)
        direct = int(rule.reads_pixels and self._paddable)
        inputs = (*node.inputs[:direct], *map(self._rescaled, node.inputs[direct:]))
        parts = rule.lower(inputs, self._names)
        self.nodes += parts
        if node.op.has_weights:
            self.layers.add(parts[0].output)
        if parts[-1].op.keeps_values and inputs[0] in self._pixels:
            self._pixels.add(node.output)
        return self.nodes[start:]

    def _rescaled(self, name: str) -> str:
        """`name`, or if it is pixels, a copy with a whole zero point and any scale and width."""
        if name in self._pixels and name not in self._copies:
            copy = self._copies[name] = self._names.fresh(name, "rescaled")
            self.nodes.append(Node(copy, identity(self._graph.types[name].shape[1]), (name,), copy))
        return self._copies.get(name, name)
