"""Runs a plan: each run of consecutive steps in one C call a thread, and other nodes in NumPy."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from convloom.backends import NUMPY
from convloom.backends.cpu.abi import CODES, COUNTER_WORDS, Job, Step, Team
from convloom.backends.cpu.library import Library
from convloom.backends.cpu.plan import Plan
from convloom.backends.cpu.steps import PlanningBuilder, StepBuilder, address
from convloom.graph.core import Array, Graph, Node
from convloom.machine import usable_cores


class _Subgraph:
    """The steps of consecutive nodes, as a job that the C side can run."""

    def __init__(self, steps: StepBuilder, work: list[tuple[Node, Any]]) -> None:
        self.names = [node.name for node, _ in work]
        table = steps.zeros((len(work) * ctypes.sizeof(Step),), np.uint8)
        table[:] = np.frombuffer(b"".join(bytes(step) for _, step in work), np.uint8)
        self.first_step = Step.from_buffer(table)
        self.seconds = steps.zeros((len(work) + 1,), np.float64)
        taken = steps.zeros((COUNTER_WORDS * steps.threads,), np.int32)
        self.job = Job(*map(address, (table, self.seconds, taken)), len(work), steps.threads)


class CpuRunner:
    """A graph on the C kernels. It shares nothing with another runner."""

    def __init__(self, graph: Graph, library: Library, threads: int | None) -> None:
        threads = min(threads or usable_cores(), usable_cores())
        self._graph, self._library = graph, library
        self.memory = PlanningBuilder(library, threads)
        plan = Plan(graph, self.memory)
        self._tensors, self._work, self._in_place = plan.tensors, plan.work, plan.read_in_place
        self.placement = {n.name: NUMPY if work is None else "cpu" for n, work in plan.work.items()}
        self._chains = [{node.name: graph.macs(node) for node in chain} for chain in plan.chains]
        self._numpy_seconds: dict[str, float] = {}
        self._order = self._ordered(graph)
        if self._in_place:
            assert isinstance(self._order[0], _Subgraph)
            self._reader = self._order[0].first_step
            self._reader_tasks = self._reader.tasks
        size = (self.memory.scratch_bytes,)
        self._scratch = [address(self.memory.zeros(size, np.uint8)) for _ in range(threads)]
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "convloom-cpu")
        self._team, self._process = Team(), os.getpid()
        self._following = (ctypes.c_int32 * threads)()

    @property
    def seconds(self) -> Mapping[str, float]:
        """What each node took in the last `run`. A chain's time is shared out by MACs."""
        seconds = dict.fromkeys(self.placement, 0.0) | self._numpy_seconds
        for each in self._order:
            if isinstance(each, _Subgraph):
                for name, taken in zip(each.names, np.diff(each.seconds).tolist(), strict=True):
                    seconds[name] += taken
        for shares in self._chains:
            total = sum(seconds[name] for name in shares) / sum(shares.values())
            seconds |= {name: total * macs for name, macs in shares.items()}
        return seconds

    @property
    def has_clipped(self) -> bool:
        """Whether the last frame quantized a value that is out of range, or is no number."""
        return bool(self.memory.has_clipped[0])

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, as views of the arena."""
        self.memory.has_clipped[0] = 0
        if not self._in_place:
            return self._run(self._order, self._graph.inputs, self._graph.outputs, inputs)
        values, tensor = inputs[self._in_place], self._tensors[self._in_place]
        is_dense = values.flags.c_contiguous and values.flags.aligned
        if is_dense and (values.dtype, values.shape) == (tensor.dtype, tensor.shape):
            self._reader.input, self._reader.tasks = address(values), self._reader_tasks
            return self._run(self._order, (), self._graph.outputs, inputs)
        self._reader.input = address(tensor)
        self._reader.tasks = self._reader_tasks * (self._reader.kernel != CODES["INTERLEAVE"])
        return self._run(self._order, self._graph.inputs, self._graph.outputs, inputs)

    def part(self, graph: Graph) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """`run` for a graph of some nodes that follow each other, and are not the first."""
        return partial(self._run, self._ordered(graph), graph.inputs, graph.outputs)

    def close(self) -> None:
        """End the threads, and let go of the memory."""
        # The followers have no job, and are not joined: the garbage collector may call this while
        # `threading` holds the lock that a join needs.
        self._pool.shutdown(wait=False)
        self._tensors, self._scratch = {}, []
        self.memory.blocks.clear()

    def _ordered(self, graph: Graph) -> list[Node | _Subgraph]:
        order: list[Node | _Subgraph] = []
        busy = [(node, self._work[node]) for node in graph.nodes if self._work[node] != []]
        for in_numpy, group in groupby(busy, lambda pair: pair[1] is None):
            if in_numpy:
                order += (node for node, _ in group)
            else:
                steps = [(node, step) for node, work in group for step in work or ()]
                order.append(_Subgraph(self.memory, steps))
        return order

    def _run(
        self,
        order: list[Node | _Subgraph],
        reads: Iterable[str],
        writes: Iterable[str],
        inputs: Mapping[str, Array],
    ) -> dict[str, Array]:
        tensors = self._tensors
        for name in reads:
            self._wake_followers()
            tensors[name][...] = inputs[name]
        for each in order:
            if isinstance(each, _Subgraph):
                self._wake_followers()
                self._library.lead(self._team, each.job, self._scratch[0])
                continue
            start = time.perf_counter()
            # In the reference's layout, so that sums have its order.
            operands = (np.asarray(tensors[name], order="C") for name in each.inputs)
            tensors[each.output][...] = self._graph.run(each, *operands)
            self._numpy_seconds[each.name] = time.perf_counter() - start
        return {name: tensors[name] for name in writes}

    def _wake_followers(self) -> None:
        """A job needs none of them: in a forked child, or once the main thread has ended."""
        if self._process != os.getpid():  # The parent's followers may seem to be at work.
            self._team, self._process = Team(), os.getpid()
        for at in range(1, len(self._scratch)):
            if not self._following[at]:
                self._following[at] = 1
                with suppress(RuntimeError):
                    self._pool.submit(
                        self._library.follow, self._team, self._following, at, self._scratch[at]
                    )
