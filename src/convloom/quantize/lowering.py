"""Rewrites a float graph so that each accelerator node becomes exactly one integer node."""

from __future__ import annotations

from collections.abc import Container, KeysView
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convloom.errors import UsageError
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Add, ChannelScale
from convloom.graph.ops.layout import Concat, Pad, Reorg, Transpose
from convloom.graph.window import Window
from convloom.quantize.activations import STEEPEST_SLOPE, is_clamp, is_table, slopes
from convloom.quantize.placement import MOVES, host_tensors, with_plain_convolutions
from convloom.quantize.rewriting import Names


@dataclass(frozen=True)
class PixelInput:
    """Says that the model's input is (pixels - mean) / std, for pixels from 0 to 255."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Lowered:
    """A float graph whose accelerator nodes are convolutions, average pools and `MOVES`."""

    graph: Graph
    nodes: tuple[Node, ...]
    """The accelerator's."""
    layers: frozenset[str]
    """What the model's own convolutions make, as against those that stand for an add or such."""
    photos: dict[str, PixelInput]
    """The tensors that enter the accelerator as plain pixels."""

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
        computed = (node.output for node in self.nodes if not isinstance(node.op, MOVES))
        return dict.fromkeys((*self.entries, *computed)).keys()

    def channels(self, name: str) -> int:
        """How many channels a map has."""
        return self.graph.types[name].shape[1]


def lower(graph: Graph, pixels: PixelInput | None) -> Lowered:
    """The same function as `graph`, in the accelerator's own operators wherever it runs them."""
    graph = with_plain_convolutions(graph)
    host = host_tensors(graph)
    photos = _photos(graph, pixels, host) if pixels is not None else {}
    lowering = _Lowering(graph, photos)
    for node in graph.nodes:
        if node.output in host:
            lowering.nodes.append(node)
        else:
            lowering.add(node)
    return Lowered(
        Graph(graph.inputs, tuple(lowering.nodes), graph.outputs),
        tuple(node for node in lowering.nodes if node.output not in host),
        frozenset(lowering.layers),
        photos,
    )


def _photos(graph: Graph, pixels: PixelInput, host: Container[str]) -> dict[str, PixelInput]:
    """The model's input, turned to NCHW if it comes as NHWC, if the accelerator reads it."""
    if len(graph.inputs) != 1:
        raise UsageError(f"a photo is one input, and the model has {len(graph.inputs)}")
    (name,) = graph.inputs
    turned = [n.output for n in graph.consumers[name] if n.op == Transpose((0, 3, 1, 2))]
    photos = {}
    for photo in turned or [name]:
        if all(node.output in host for node in graph.consumers[photo]):
            continue
        channels = graph.types[photo].shape[1]
        if not {len(pixels.mean), len(pixels.std)} <= {1, channels} or min(pixels.std) <= 0:
            raise UsageError(
                f"the model's input {name!r} has {channels} channels: give a mean and a positive "
                f"std for each, not {pixels.mean} and {pixels.std}"
            )
        photos[photo] = pixels
    return photos


def _scaling(scale: Array, offset: Array | float = 0.0) -> Conv:
    bias = (np.zeros(len(scale)) + offset).astype(np.float32)
    return Conv(scale.astype(np.float32).reshape(-1, 1, 1, 1), bias, Window(), len(scale))


def identity(channels: int) -> Conv:
    """The convolution that copies a map."""
    return _scaling(np.ones(channels))


def _padding(pad: Pad, channels: int) -> Conv:
    _, (before, after), (top, bottom), (left, right) = pad.pads
    window = Window(pads=(top, left, bottom, right))
    if not before + after:
        return replace(identity(channels), window=window)
    weight = np.eye(before + channels + after, channels, -before, np.float32)
    return Conv(weight[:, :, None, None], np.zeros(len(weight), np.float32), window)


class _Lowering:
    def __init__(self, graph: Graph, photos: dict[str, PixelInput]) -> None:
        self.nodes: list[Node] = []
        self.layers: set[str] = set()
        self._graph = graph
        self._names = Names(graph)
        self._pixels = set(photos)
        self._copies: dict[str, str] = {}
        # Padding is a pixel too, so it cannot stand for a mean that no pixel has.
        self._paddable = all(0 <= mean <= 255 for photo in photos.values() for mean in photo.mean)

    def add(self, node: Node) -> None:
        op, channels = node.op, self._graph.types[node.inputs[0]].shape[1]
        direct = 0 if isinstance(op, Concat | Reorg) or not self._paddable else 1
        inputs = (*node.inputs[:direct], *map(self._rescaled, node.inputs[direct:]))
        node, first = replace(node, inputs=inputs), len(self.nodes)
        if isinstance(op, Conv):
            self._add_conv(node, op)
            self.layers.add(self.nodes[first].output)
        elif isinstance(op, Add):
            self._add_conv(node, replace(identity(channels), post_activation=op.activation))
        elif isinstance(op, Activation):
            self._add_conv(node, replace(identity(channels), activation=op))
        elif isinstance(op, ChannelScale):
            self._add_conv(node, _scaling(op.scale, op.offset))
        elif isinstance(op, Pad):
            self._add_conv(node, _padding(op, channels))
        else:
            self.nodes.append(node)
            if isinstance(op, MOVES) and inputs[0] in self._pixels:
                self._pixels.add(node.output)

    def _rescaled(self, name: str) -> str:
        """`name`, or if it is pixels, a copy with a whole zero point and any scale and width."""
        if name in self._pixels and name not in self._copies:
            copy = self._copies[name] = self._names.fresh(name, "rescaled")
            self.nodes.append(Node(copy, identity(self._graph.types[name].shape[1]), (name,), copy))
        return self._copies.get(name, name)

    def _add_conv(self, node: Node, conv: Conv) -> None:
        """Add a convolution, in parts if one output stage cannot do all that follows it."""
        before, after, channels = conv.activation, conv.post_activation, len(conv.weight)
        adds = len(node.inputs) > 1
        if before is None and not adds:
            before, after = after, None
        conv = replace(conv, activation=before, post_activation=after)
        rest = replace(identity(channels), post_activation=after)
        if (steep := np.abs(slopes(before, channels)) > STEEPEST_SLOPE).any():
            # leaky(x, a) = -a * leaky(-x, 1 / a)
            slope, sign = slopes(before, channels), np.where(steep, -1, 1).astype(np.float32)
            gentle = np.divide(1, slope, out=slope.copy(), where=steep).astype(np.float32)
            weight, leaky = conv.weight * sign.reshape(-1, 1, 1, 1), ActivationKind.LEAKY
            first = Conv(
                weight, conv.bias * sign, conv.window, conv.groups, Activation(leaky, gentle)
            )
            rest = replace(_scaling(np.where(steep, -slope, 1)), post_activation=after)
            self._split(node, first, rest, residual_in_first=False)
        elif adds and before is not None and before.kind is ActivationKind.CLIP:
            self._split(node, replace(conv, post_activation=None), rest, residual_in_first=False)
        elif not _share_a_stage(before, after, channels):
            self._split(node, replace(conv, post_activation=None), rest, residual_in_first=True)
        else:
            self.nodes.append(replace(node, op=conv))

    def _split(self, node: Node, first: Conv, second: Conv, *, residual_in_first: bool) -> None:
        between = self._names.fresh(node.output, "part")
        taken = 2 if residual_in_first else 1
        self._add_conv(Node(node.name, first, node.inputs[:taken], between), first)
        name = self._names.fresh(node.name, "rest")
        self._add_conv(Node(name, second, (between, *node.inputs[taken:]), node.output), second)


def _share_a_stage(before: Activation | None, after: Activation | None, channels: int) -> bool:
    if before is None:
        return bool(np.abs(slopes(after, channels)).max() <= STEEPEST_SLOPE)
    if is_table(before) or before.kind is ActivationKind.CLIP:
        return after is None
    return is_clamp(after)
