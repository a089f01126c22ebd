"""Runs a plan: each run of consecutive steps in one C call a thread, and other nodes in NumPy."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from convloom.backends import NUMPY
from convloom.backends.cpu.abi import COUNTER_WORDS, Job, Step, Team
from convloom.backends.cpu.library import Library
from convloom.backends.cpu.plan import Plan
from convloom.backends.cpu.steps import PlanningBuilder, StepBuilder, address
from convloom.graph.core import Array, Graph, Node
from convloom.machine import usable_cores


class _Subgraph:
    """The steps of consecutive nodes, as an array that the C side can run."""

    def __init__(self, steps: StepBuilder, work: list[tuple[Node, Any]]) -> None:
        self.names = [node.name for node, _ in work]
        self.table = steps.zeros((len(work) * ctypes.sizeof(Step),), np.uint8)
        self.table[:] = np.frombuffer(b"".join(bytes(step) for _, step in work), np.uint8)
        self.finish_seconds = steps.zeros((len(work),), np.float64)
        self.start_seconds = 0.0
        self.addresses = address(self.table), address(self.finish_seconds)


class CpuRunner:
    """A graph on the C kernels. It shares nothing with another runner."""

    def __init__(self, graph: Graph, library: Library, threads: int | None) -> None:
        threads = min(threads or usable_cores(), usable_cores())
        self._graph, self._library = graph, library
        self.memory = PlanningBuilder(library, threads)
        plan = Plan(graph, self.memory)
        self._tensors = plan.tensors
        self.placement = {n.name: NUMPY if work is None else "cpu" for n, work in plan.work.items()}
        self._chains = [{node.name: graph.macs(node) for node in chain} for chain in plan.chains]
        self._numpy_seconds: dict[str, float] = {}
        self._order: list[Node | _Subgraph] = []
        busy = [(node, work) for node, work in plan.work.items() if work != []]
        for in_numpy, group in groupby(busy, lambda pair: pair[1] is None):
            if in_numpy:
                self._order += (node for node, _ in group)
            else:
                steps = [(node, step) for node, work in group for step in work or ()]
                self._order.append(_Subgraph(self.memory, steps))
        size = (self.memory.scratch_bytes,)
        self._scratch = [address(self.memory.zeros(size, np.uint8)) for _ in range(threads)]
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "convloom-cpu")
        self._team, self._process = Team(), os.getpid()
        self._following = (ctypes.c_int32 * threads)()

    @property
    def seconds(self) -> Mapping[str, float]:
        """What each node took in the last frame. A chain's time is shared out by MACs."""
        seconds = dict.fromkeys(self.placement, 0.0) | self._numpy_seconds
        for each in self._order:
            if isinstance(each, _Subgraph):
                times = np.diff(each.finish_seconds, prepend=each.start_seconds).tolist()
                for name, taken in zip(each.names, times, strict=True):
                    seconds[name] += taken
        for shares in self._chains:
            total = sum(seconds[name] for name in shares) / sum(shares.values())
            seconds |= {name: total * macs for name, macs in shares.items()}
        return seconds

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, as views of the arena."""
        tensors = self._tensors
        self._wake_followers()
        for name in self._graph.inputs:
            _assign(tensors[name], inputs[name])
        for each in self._order:
            start = time.perf_counter()
            if isinstance(each, _Subgraph):
                each.start_seconds = self._library.seconds()
                self._run_on_threads(each)
                continue
            # In the reference's layout, so that sums have its order.
            operands = (np.asarray(tensors[name], order="C") for name in each.inputs)
            _assign(tensors[each.output], self._graph.run(each, *operands))
            self._numpy_seconds[each.name] = time.perf_counter() - start
        return {name: tensors[name] for name in self._graph.outputs}

    def close(self) -> None:
        """End the threads, and let go of the memory."""
        # The followers have no job, and are not joined: the garbage collector may call this while
        # `threading` holds the lock that a join needs.
        self._pool.shutdown(wait=False)
        self._tensors, self._scratch = {}, []
        self.memory.blocks.clear()

    def _wake_followers(self) -> None:
        """A job needs none of them: in a forked child, or once the main thread has ended."""
        if self._process != os.getpid():  # The parent's followers may seem to be at work.
            self._team, self._process = Team(), os.getpid()
        with suppress(RuntimeError):
            for at, scratch in enumerate(self._scratch[1:], 1):
                if not self._following[at]:
                    self._following[at] = 1
                    self._pool.submit(
                        self._library.follow, self._team, self._following, at, scratch
                    )

    def _run_on_threads(self, subgraph: _Subgraph) -> None:
        self._wake_followers()
        threads = len(self._scratch)
        taken = (ctypes.c_int32 * (COUNTER_WORDS * threads))()
        job = Job(*subgraph.addresses, ctypes.addressof(taken), len(subgraph.names), threads)
        self._library.lead(self._team, job, self._scratch[0])


def _assign(target: Array, values: Array) -> None:
    """`target[...] = values`, by channel for an image, where NumPy's inner loop would be 3 long."""
    is_image = target.ndim == 4 and target.shape[1] <= 4
    if is_image and not target.flags.c_contiguous and target.strides[1:] != values.strides[1:]:
        for channel in range(target.shape[1]):
            target[:, channel] = values[:, channel]
    else:
        target[...] = values
