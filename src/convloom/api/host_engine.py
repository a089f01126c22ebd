"""Runs a model's or a program's graph on a back end of the host."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from convloom.api.frames import Frame, copied
from convloom.api.model import Model
from convloom.api.native_host import Decode, NativeHost, in_numpy, library_for
from convloom.backends import NUMPY, Options, Runner, check_host_memory, open_runner
from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node
from convloom.graph.execute import steps
from convloom.graph.ops.integer import INTEGER_TYPES, Quantize
from convloom.graph.ops.layout import Transpose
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


def _body(graph: Graph) -> tuple[list[Node], Graph, list[Node]]:
    """A quantized graph as what quantizes its input, its integer layers, and what follows them."""
    integers = [name for name, tensor in graph.types.items() if tensor.dtype in INTEGER_TYPES]
    nodes = pruned(replace(graph, outputs=tuple(integers))).nodes
    before = list(takewhile(lambda node: isinstance(node.op, Transpose | Quantize), nodes))
    own = nodes[len(before) :]
    made, taken = _made(own), _made(nodes)
    after = [node for node in graph.nodes if node.output not in taken]
    read = (name for node in own for name in node.inputs if name not in made)
    wanted = dict.fromkeys((*graph.outputs, *(name for node in after for name in node.inputs)))
    outputs = tuple(name for name in wanted if name in made)
    return before, Graph({name: graph.types[name] for name in read}, own, outputs), after


class HostEngine:
    """A model's or a program's graph on a back end of the host.

    Unless that is `reference`, the native runtime has the head, and a program's float ends too.
    """

    report = None

    def __init__(self, network: Model | Program, options: Options) -> None:
        self._network, self._options, graph = network, options, network.graph
        library = None if options.backend == NUMPY else library_for(graph)
        self._is_cut = library is not None and isinstance(network, Program) and graph.is_quantized
        before, body, after = _body(graph) if self._is_cut else ([], graph, [])
        self._runner = self._open(body)
        self._tracing: Runner | None = None
        self._native = self._from_tensors = self._entry = None
        self._ending: Graph | None = None
        if library is None:
            return
        own = Delegated(list(body.inputs), body.outputs, self._runner.run, *[self._is_cut] * 2)
        self._native = self._from_tensors = NativeHost(library, network, [*before, own, *after])
        if len(before) == len(graph.inputs) == 1 and isinstance(before[0].op, Quantize):
            # Pixels need no quantizing. For a tensor, the back end's kernel is far quicker.
            outputs = (before[0].output,)
            self._entry = self._open(Graph(graph.inputs, tuple(before), outputs))
            entry = Delegated(
                list(graph.inputs), outputs, self._entry.run, gives_channels_last=True
            )
            self._from_tensors = NativeHost(library, network, [entry, own, *after])
            if after and {*body.inputs} == {*outputs} and {*graph.outputs} <= _made(after):
                read = {name for node in after for name in node.inputs} - _made(after)
                if read <= {*body.outputs}:
                    self._ending = Graph(
                        {n: graph.types[n] for n in sorted(read)}, tuple(after), graph.outputs
                    )

    @cached_property
    def _exit(self) -> Runner | None:
        """The float layers after the integers, if the back end has kernels for all of them."""
        if self._ending is None or not self._ending.is_quantized:
            return None
        runner = self._open(self._ending)
        if NUMPY not in runner.placement.values():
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
        native = self._from_tensors if self._is_cut else None
        last = vars(self).get("_exit")  # Only if it has been opened.
        ends = last.seconds if last else native.frames.seconds if native else {}
        return {**self._runner.seconds, **ends, **(self._entry.seconds if self._entry else {})}

    def run(self, frame: Frame) -> Frame:
        if self._entry and self._exit:
            return copied(self._exit.run(self._runner.run(self._entry.run(frame))))
        runner = self._from_tensors.frames if self._from_tensors and self._is_cut else self._runner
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
        for runner in filter(
            None, (self._runner, self._entry, self._tracing, vars(self).get("_exit"))
        ):
            runner.close()
