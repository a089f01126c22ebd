"""Fast ways to run a graph on the host. Each is a folder with `open_runner` and `OPERATORS`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

from convloom.backends.indexing import MOVES
from convloom.graph.core import Array, Graph, Node
from convloom.graph.footprint import check_memory, live_bytes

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


def check_room(graph: Graph, backend: str, in_numpy: Iterable[Node]) -> None:
    """Refuse a graph that this machine has not the memory to run, with these nodes in NumPy."""
    results = sum(graph.types[name].size_bytes for name in graph.outputs)  # They are copied.
    check_memory(graph, in_numpy, live_bytes(graph) + results, f"running on {backend}")


def open_runner(graph: Graph, options: Options) -> Runner:
    """The graph on the back end that `options` names."""
    folder = import_module(f"{__name__}.{FOLDERS[options.backend]}")
    # A move's table of sources is made by its NumPy kernel, as the back end opens.
    check_room(graph, options.backend, (n for n in graph.nodes if isinstance(n.op, MOVES)))
    runner: Runner = folder.open_runner(graph, options)
    try:
        left = (node for node in graph.nodes if runner.placement[node.name] == NUMPY)
        check_room(graph, options.backend, left)
    except BaseException:
        runner.close()
        raise
    return runner
