"""A convolution's tile shapes on a device, and its launches for one of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convloom.backends import filters
from convloom.backends.arena import Layout
from convloom.backends.shaders import activations, depthwise, direct, panel
from convloom.backends.shaders.launch import Launch, Traits, Uniforms, window_uniforms
from convloom.graph.core import Node
from convloom.graph.ops.conv import Conv, Linear

_BUSY_GPU_ITEMS = 8192
"""About how many work items occupy a small GPU. A layer with fewer gets smaller tiles."""
_MOST_DEPTHWISE_ROWS = 9


@dataclass(frozen=True)
class Tile:
    """The output channels by pixels that one work item holds in registers."""

    kernel: Literal["direct", "depthwise", "panel"]
    channels: int
    pixels: int
    group: int
    """The items of a work group, or for `panel` the output channels that share one."""

    def __str__(self) -> str:
        return f"{self.kernel} {self.channels}x{self.pixels}/{self.group}"


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Convolution:
    """One node on one device. A fully connected layer is a convolution of single pixels."""

    def __init__(self, op: Conv | Linear, node: Node, layout: Layout, traits: Traits) -> None:
        shape = layout.shape(node.inputs[0])
        if isinstance(op, Linear):
            op, shape = filters.as_convolution(op), (*shape, 1, 1)
        self._op, self._node, self._traits, self._shape = op, node, traits, shape
        self._outputs = len(op.weight) // op.groups
        self._pixels = math.prod(op.window.output_size(*shape[2:]))
        self._depth = math.prod(op.weight.shape[1:])
        stages = (op.activation, op.post_activation)
        self._nonlinear = any(
            stage and stage.kind not in filters.PIECEWISE_LINEAR for stage in stages
        )

    def __str__(self) -> str:
        op = self._op
        return f"{self._shape} to {len(op.weight)} in {op.groups} groups, {op.window}"

    def tiles(self) -> list[Tile]:
        """The shapes worth timing, the default first. Few of them differ in their source."""
        traits, op = self._traits, self._op
        if traits.lanes > 1 and self._pixels > 2:
            found = self._panel_tiles()
        elif (
            self._outputs == op.weight.shape[1] == op.window.dilation[0] == 1
            and op.window.stride[0] <= op.window.kernel[0] <= _MOST_DEPTHWISE_ROWS
            and op.weight.size * traits.storage.itemsize <= traits.binding_bytes
        ):
            found = [
                Tile("depthwise", 1, rows, 64) for rows in ((14, 7) if traits.is_cpu else (4, 7))
            ]
        elif self._pixels <= 2:
            found = [Tile("direct", 1 if self._outputs < 4 else 16 if traits.is_cpu else 4, 1, 64)]
        else:
            found = self._direct_tiles()
        return list(dict.fromkeys(found))

    def _panel_tiles(self) -> list[Tile]:
        lanes, threads = self._traits.lanes, self._traits.threads
        if self._outputs < 4:
            return [Tile("panel", 1, vectors * lanes, 4) for vectors in (4, 2)]
        # With 16 lanes come 32 registers.
        shapes = [(8, 2), (8, 3), (16, 1)] if lanes == 16 else [(4, 3), (4, 2), (8, 1)]
        tiles = []
        for channels, vectors in shapes:
            jobs = self._shape[0] * self._op.groups * _ceil_div(self._pixels, vectors * lanes)
            group = panel.MOST_CHANNELS
            while group > 32 and (
                group >= 2 * self._outputs or jobs * _ceil_div(self._outputs, group) < 4 * threads
            ):
                group //= 2
            sizes = (group, max(group // 4, 32))
            tiles += [Tile("panel", channels, vectors * lanes, size) for size in sizes]
        return tiles

    def _direct_tiles(self) -> list[Tile]:
        is_cpu = self._traits.is_cpu
        if self._outputs < 4:
            shapes = [(1, 4), (1, 8), (1, 1)]
        elif is_cpu:
            # A shader on a CPU loads lane by lane, which costs far more than spilt registers.
            shapes = [(32, 25), (16, 25), (8, 25), (4, 25), (16, 8)]
        else:
            shapes = [(8, 4), (8, 2), (4, 2), (4, 1), (4, 4), (8, 8), (16, 4)]
        shapes = [shape for shape in shapes if shape[0] < 2 * self._outputs]
        if not is_cpu:
            results = self._shape[0] * len(self._op.weight) * self._pixels
            busy = (shape for shape in shapes if results >= _BUSY_GPU_ITEMS * math.prod(shape))
            shapes.insert(0, next(busy, min(shapes, key=math.prod)))
        groups = (16,) if is_cpu else (64, 256)
        return [Tile("direct", *shape, group) for shape in shapes for group in groups]

    def launches(self, tile: Tile) -> list[Launch]:
        """One launch, or several if the weights exceed the device's binding size."""
        op, (frames, channels, height, width) = self._op, self._shape
        weights = filters.strips(op, tile.channels)
        strips, tiles = len(weights) // op.groups, _ceil_div(self._pixels, tile.pixels)
        uniforms: Uniforms = {
            **window_uniforms(op.window, height, width),
            **activations.uniforms("pre", op.activation, len(op.bias)),
            **activations.uniforms("post", op.post_activation, len(op.bias)),
            "bias": op.bias,
            "residual": len(self._node.inputs) > 1,
            "groups": op.groups,
            "channels": channels // op.groups,
            "outputs": self._outputs,
            "pixels": self._pixels,
            "strips": strips,
            "tiles": tiles,
        }
        tensors, traits = (self._node.output, self._node.inputs), self._traits
        functions = activations.source(nonlinear=self._nonlinear)
        if tile.kernel == "depthwise":
            rows, columns = op.window.output_size(height, width)
            uniforms["tiles"] = tiles = _ceil_div(rows, tile.pixels)
            body = depthwise.body(tile.pixels, op.window.kernel[0], op.window.stride[0])
            items, passes = (
                frames * channels * tiles * columns,
                op.window.kernel[1] + tile.pixels + 2,
            )
            return [Launch(body, items, *tensors, uniforms, weights, functions, tile.group, passes)]
        if tile.kernel == "panel":
            blocks = _ceil_div(strips, _ceil_div(tile.group, tile.channels))
            uniforms |= {"blocks": blocks, "span": _ceil_div(strips, blocks)}
            uniforms["in_count"] = math.prod(self._shape)
            body = panel.body(tile.channels, tile.pixels, traits.lanes)
            padded = np.append(weights, np.zeros(traits.lanes, weights.dtype))
            helpers = panel.helpers(traits.lanes, nonlinear=self._nonlinear)
            items = frames * op.groups * blocks * tiles
            return [Launch(body, items, *tensors, uniforms, padded, helpers)]
        most = max(traits.binding_bytes // (weights[0].size * traits.storage.itemsize), 1)
        parts = {first: weights[first : first + most] for first in range(0, len(weights), most)}
        taps = math.prod(op.window.kernel)
        return [
            Launch(
                direct.body(tile.channels, tile.pixels, traits.half_arithmetic),
                frames * len(part) * tiles,
                *tensors,
                uniforms | {"first_strip": first, "own_strips": len(part)},
                part,
                functions,
                tile.group,
                iterations=self._depth + 2 * taps + tile.channels * (tile.pixels + 2) + 2,
            )
            for first, part in parts.items()
        ]
