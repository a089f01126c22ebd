"""Puts a graph's tensors and kernels on an OpenCL or Vulkan device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from convloom.backends import Options, Runner
from convloom.backends.arena import ArenaRunner, Layout
from convloom.backends.shaders import KERNELS, cooperative
from convloom.backends.shaders.convolution import Convolution, Tile
from convloom.backends.shaders.launch import Device, Launch, Region
from convloom.backends.tuning import Job, Tuner
from convloom.errors import DeviceError, ModelError
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.conv import Conv, Linear

_MOST_VALUES = 2**31 - 1
"""Kernels count in 32 bits."""


def open_on(device: Device, graph: Graph, options: Options) -> Runner:
    """The graph on a device, which the runner then owns."""
    return ArenaRunner(graph, options.backend, partial(_Target, device, options))


class _Target:
    def __init__(self, device: Device, options: Options, layout: Layout) -> None:
        self._device, self._options, self._layout = device, options, layout
        self._traits = traits = device.traits
        self._tuner = Tuner(traits.identity, tune=options.tune)
        convolutions = (node for node in layout.graph.nodes if type(node.op) is Conv)
        self._convolutions = {node: done for done, node in enumerate(convolutions, 1)}
        self._check("the network's tensors together", layout.size, traits.buffer_bytes)
        arena = device.upload(np.zeros(max(layout.size, 1), traits.storage))
        self._regions = {
            name: Region(arena, offset, layout.count(name))
            for name, offset in layout.offsets.items()
        }

    def prepare(self, node: Node) -> list[Any] | None:
        op = node.op
        if launch := cooperative.launch(node, self._layout, self._traits):
            return self._bind(node, [launch])
        if type(op) in KERNELS:
            return self._bind(node, KERNELS[type(op)](op, node, self._layout))
        if type(op) is not Conv and type(op) is not Linear:
            return None
        layer = Convolution(op, node, self._layout, self._traits)

        def job(tile: Tile) -> Job | None:
            steps = self._bind(node, layer.launches(tile))
            return None if steps is None else partial(self.execute, steps)

        tile = self._tuner.choose(str(layer), layer.tiles(), job)
        if self._options.tune and self._options.progress and node in self._convolutions:
            done = self._convolutions[node]
            self._options.progress("tuning convolutions", done, len(self._convolutions))
        return self._bind(node, layer.launches(tile))

    def execute(self, steps: Sequence[Any]) -> None:
        if steps:
            self._device.execute(steps)

    def write(self, name: str, value: Array) -> None:
        self._device.write(self._regions[name], self._stored(value, f"the tensor {name!r}"))

    def read(self, name: str) -> Array:
        values = self._device.read(self._regions[name])
        return values.astype(np.float32, copy=False).reshape(self._layout.shape(name))

    def close(self) -> None:
        self._regions = {}
        self._device.close()

    def _bind(self, node: Node, launches: list[Launch]) -> list[Any] | None:
        if any(launch.iterations > self._traits.iterations for launch in launches):
            return None
        steps = []
        for launch in launches:
            names = launch.inputs[0], launch.inputs[-1], launch.output
            weights, what = launch.weights, f"the weights of node {node.name!r}"
            if weights is not None:
                self._check(what, weights.size, self._traits.binding_bytes)
                weights = self._stored(weights, what)
            steps.append(self._device.bind(launch, [*map(self._region, names)], weights))
        return steps

    def _region(self, name: str) -> Region:
        what, count = f"the tensor {name!r}", self._layout.count(name)
        self._check(what, count, self._traits.binding_bytes)
        if name not in self._regions:
            constant = self._stored(self._layout.constants[name], what)
            self._regions[name] = Region(self._device.upload(constant), 0, count)
        return self._regions[name]

    def _check(self, what: str, count: int, limit_bytes: int) -> None:
        each_bytes = self._traits.storage.itemsize
        limit_bytes = min(limit_bytes, _MOST_VALUES * each_bytes)
        if count * each_bytes > limit_bytes:
            raise DeviceError(
                f"{what} would take {count * each_bytes:,} bytes, and this device of "
                f"{self._options.backend} allows {limit_bytes:,}. "
                "Use a smaller --size, another --device, or --backend cpu"
            )

    def _stored(self, values: Array, what: str) -> Array:
        """Flat, in the storage type."""
        try:
            with np.errstate(over="raise"):
                return np.ascontiguousarray(values, self._traits.storage).ravel()
        except FloatingPointError:
            largest = np.abs(values[np.isfinite(values)]).max()
            raise ModelError(
                f"a value of {largest:.3g} in {what} is beyond half precision, "
                "which ends at 65504. Use --backend opencl"
            ) from None
