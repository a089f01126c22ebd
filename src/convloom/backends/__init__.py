"""Fast ways to run a graph on the host. Each is a folder with `open_runner` and `OPERATORS`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from convloom.graph.core import Array, Graph

FOLDERS = {
    "cpu": "cpu",
    "opencl": "opencl",
    "opencl-fp16": "opencl",
    "vulkan": "vulkan",
    "openvino": "openvino",
    "halide": "halide",
}
"""Each back end's folder, by its name."""
NUMPY = "reference"
"""The place of a node that a back end has no kernel for: its NumPy kernel runs it."""


@dataclass(frozen=True)
class Options:
    """What the user asked of a back end."""

    backend: str
    threads: int | None = None
    """At most this many. Without it, one for each core."""
    device: str | None = None
    """Part of a device's name, or its number, for a back end that has several."""
    tune: bool = False
    """Whether to time the tile shapes of the convolutions that the cache does not know."""
    progress: Callable[[str, int, int], None] | None = None


class Runner(Protocol):
    """A graph made ready on one back end. It is used by one thread at a time."""

    @property
    def placement(self) -> Mapping[str, str]:
        """Where each node runs, by the node's name: the back end's name, or `NUMPY`."""

    @property
    def seconds(self) -> Mapping[str, float]:
        """What each node took in the last frame, as far as the back end can tell."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs in order, for inputs of the right types. A later frame may change them."""

    def close(self) -> None:
        """Release threads and device memory."""


def open_runner(graph: Graph, options: Options) -> Runner:
    """The graph on the back end that `options` names."""
    runner: Runner = import_module(f"{__name__}.{FOLDERS[options.backend]}").open_runner(
        graph, options
    )
    return runner
