"""Runs a model's or a program's graph on a back end of the host."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile

from convloom.api.frames import Frame, copied
from convloom.api.model import Model
from convloom.api.native_host import Decode, NativeHost, in_numpy, library_for
from convloom.backends import NUMPY, Options, Runner, check_host_memory, open_runner
from convloom.backends.cpu.operators import has_kernel
from convloom.backends.cpu.runner import CpuRunner
from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node
from convloom.graph.execute import steps
from convloom.graph.ops.elementwise import Constant
from convloom.graph.ops.integer import INTEGER_TYPES, Quantize
from convloom.graph.ops.layout import Transpose
from convloom.graph.ops.resize import Resize
from convloom.heads.base import Limits
from convloom.native.frames import Delegated
from convloom.runtime.program import Program
from convloom.vision.images import Pixels


class _Reference:
    """A `Runner` on the operators' own NumPy kernels."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.placement = dict.fromkeys((node.name for node in graph.nodes), NUMPY)
        self.seconds: dict[str, float] = {}

    def run(self, inputs: Mapping[str, Array]) -> Frame:
        found, start = dict(inputs), time.perf_counter()
        outputs = set(self._graph.outputs)
        for node, value in steps(self._graph, inputs):
            if node.output in outputs:
                found[node.output] = value
            self.seconds[node.name], start = time.perf_counter() - start, time.perf_counter()
        return {name: found[name] for name in self._graph.outputs}

    def close(self) -> None:
        """NumPy holds nothing between frames."""


def _made(nodes: Iterable[Node]) -> set[str]:
    return {node.output for node in nodes}


def _subgraph(graph: Graph, nodes: list[Node]) -> Graph:
    """Some of a graph's nodes, which give what the others and the user want of them."""
    made = _made(nodes)
    read = (name for node in nodes for name in node.inputs if name not in made)
    others = (name for node in graph.nodes if node.output not in made for name in node.inputs)
    outputs = tuple(name for name in dict.fromkeys((*graph.outputs, *others)) if name in made)
    return Graph({name: graph.types[name] for name in read}, tuple(nodes), outputs)


def _cut(graph: Graph) -> tuple[list[Node], list[Node], list[Node]]:
    """A quantized graph as what quantizes its input, its integer layers, and what follows them."""
    integers = [name for name, tensor in graph.types.items() if tensor.dtype in INTEGER_TYPES]
    nodes = pruned(replace(graph, outputs=tuple(integers))).nodes
    before = list(takewhile(lambda node: isinstance(node.op, Transpose | Quantize), nodes))
    taken = _made(nodes)
    return before, list(nodes[len(before) :]), [n for n in graph.nodes if n.output not in taken]


class HostEngine:
    """A model's or a program's graph on a back end of the host.

    Unless that is `reference`, the native runtime has the head. It has a program's float ends too,
    but for tensors `cpu` takes those that it has kernels for, which are far quicker.
    """

    report = None

    def __init__(self, network: Model | Program, options: Options) -> None:
        self._network, self._options, graph = network, options, network.graph
        library = None if options.backend == NUMPY else library_for(graph)
        self._tracing: Runner | None = None
        self._native: NativeHost | None = None
        self._from_tensors: NativeHost | None = None
        self.notes_clipping = False
        """Whether `has_clipped` speaks for all of the input."""
        if library is not None and isinstance(network, Program) and graph.is_quantized:
            self._open_in_parts(library)
            return
        self._runner = self._open(graph)
        if library is not None:
            whole = Delegated(list(graph.inputs), graph.outputs, self._runner.run)
            self._native = NativeHost(library, network, [whole])

    def _open_in_parts(self, library: ctypes.CDLL) -> None:
        graph, host = self._network.graph, partial(NativeHost, library, self._network)
        before, own, after = _cut(graph)
        body = _subgraph(graph, own)
        is_plain = len(before) == len(graph.inputs) == 1 and isinstance(before[0].op, Quantize)
        if not is_plain or any(isinstance(node.op, Resize) for node in own):
            self._runner = self._open(body)
            run = Delegated(list(body.inputs), body.outputs, self._runner.run, True, True)
            self._native = self._from_tensors = host([*before, run, *after])
            return
        whole = self._open_whole(replace(graph, nodes=(*before, *own, *after)), after)
        start = _subgraph(graph, before + own)
        self._runner = runner = whole or self._open(start)
        assert isinstance(runner, CpuRunner)
        run = Delegated(list(body.inputs), body.outputs, runner.part(body), True, True)
        self._native = host([*before, run, *after])
        if whole is None:
            run = Delegated(list(start.inputs), start.outputs, runner.run, False, True)
            self._from_tensors = host([run, *after])
        self.notes_clipping = (
            whole is not None
            and graph.consumers[before[0].inputs[0]] == before
            and runner.placement[before[0].name] != NUMPY
        )

    def _open_whole(self, graph: Graph, ending: list[Node]) -> Runner | None:
        """The graph on `cpu`, unless that would leave a node of its ending to NumPy."""
        if any(
            not (isinstance(n.op, Constant) or has_kernel(graph, n, or_exact=True)) for n in ending
        ):
            return None
        runner = self._open(graph)
        if all(runner.placement[node.name] != NUMPY for node in ending):
            return runner
        runner.close()
        return None

    def _open(self, graph: Graph) -> Runner:
        if self._options.backend == NUMPY:
            check_host_memory(graph, NUMPY, graph.nodes)
            return _Reference(graph)
        return open_runner(graph, self._options)

    @property
    def placement(self) -> Mapping[str, str]:
        places = {**self._runner.placement, **(self._native.placement if self._native else {})}
        return {node.name: places[node.name] for node in self._network.graph.nodes}

    @property
    def seconds(self) -> Mapping[str, float]:
        """Each node's time in the last `run`, as far as it was measured."""
        ends = self._from_tensors.frames.seconds if self._from_tensors else {}
        return {**self._runner.seconds, **ends}

    @property
    def has_clipped(self) -> bool:
        """Whether the last `run` met an input value that is out of range, or is no number."""
        return isinstance(self._runner, CpuRunner) and self._runner.has_clipped

    def run(self, frame: Frame) -> Frame:
        runner = self._from_tensors.frames if self._from_tensors else self._runner
        return copied(runner.run(frame))

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        if self._native and self._native.takes_images:
            return self._native.start(pixels, limits)
        assert self._network.preprocess is not None
        (name,) = self._network.graph.inputs
        outputs = self.run({name: self._network.preprocess.tensor(pixels)})
        return in_numpy(self._network, outputs, limits)

    def trace(self, frame: Frame) -> Frame:
        if self._tracing is None:
            graph = self._network.graph
            names = tuple(graph.producers)
            if isinstance(self._network, Program):
                names = tuple(n for n, t in graph.types.items() if t.dtype.startswith("int"))
            self._tracing = self._open(replace(graph, outputs=names))
        return copied(self._tracing.run(frame))

    def close(self) -> None:
        self._native = self._from_tensors = None
        for runner in filter(None, (self._runner, self._tracing)):
            runner.close()
