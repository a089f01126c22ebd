"""A small discrete-event simulator: processes wait for time, counters and a shared bus."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple


class Counter:
    """A count that only rises, and that processes can wait for."""

    def __init__(self) -> None:
        self.value = 0.0
        self.waiting: list[tuple[float, Process]] = []


class Until(NamedTuple):
    """Wait until a counter has reached a value."""

    counter: Counter
    value: float


@dataclass(eq=False)
class BusTransfer:
    """Wait until the bus has carried some bytes, at no more than `limit` a cycle."""

    size_bytes: float
    limit: float
    writes: bool = False
    rate: float = 0.0


Process = Generator[float | Until | BusTransfer, None, None]
"""A generator that yields what it waits for. A number is that many cycles."""


class Scheduler:
    """Runs processes. Bus transfers share the bandwidth evenly, within each direction's limit."""

    def __init__(self, bytes_per_cycle: float, read_limit: float, write_limit: float) -> None:
        self.now = 0.0
        self._total, self._limits = bytes_per_cycle, (read_limit, write_limit)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._transfers: dict[BusTransfer, Process] = {}

    def start(self, process: Process, delay: float = 0.0) -> None:
        """Run a process, from its start or from where it waited."""
        self._later(delay, partial(self._resume, process))

    def increment(self, counter: Counter, amount: float, delay: float = 0.0) -> None:
        """Add to a counter, now or later."""
        if delay:
            self._later(delay, partial(self.increment, counter, amount))
            return
        counter.value += amount
        for waiter in counter.waiting[:]:
            if waiter[0] <= counter.value:
                counter.waiting.remove(waiter)
                self.start(waiter[1])

    def run(self) -> None:
        """Run until no event is left."""
        while self._events or self._transfers:
            due = self._events[0][0] - self.now if self._events else math.inf
            first, step = None, due
            for transfer in self._transfers if due else ():
                if (left := transfer.size_bytes / transfer.rate) < step:
                    first, step = transfer, left
            self.now += step
            for transfer in self._transfers if step else ():
                transfer.size_bytes -= step * transfer.rate
            if first:
                process = self._transfers.pop(first)
                self._share_bandwidth()
                self._resume(process)
            else:
                heapq.heappop(self._events)[2]()

    def _later(self, delay: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + delay, next(self._order), action))

    def _resume(self, process: Process) -> None:
        for wait in process:
            if isinstance(wait, BusTransfer):
                self._transfers[wait] = process
                self._share_bandwidth()
            elif not isinstance(wait, Until):
                self.start(process, wait)
            elif wait.counter.value < wait.value:
                wait.counter.waiting.append((wait.value, process))
            else:
                continue
            return

    def _share_bandwidth(self) -> None:
        if len(self._transfers) < 2:
            for transfer in self._transfers:
                transfer.rate = min(transfer.limit, self._limits[transfer.writes])
            return
        reads = [transfer for transfer in self._transfers if not transfer.writes]
        writes = [transfer for transfer in self._transfers if transfer.writes]
        reading, writing = (
            min(limit, sum(transfer.limit for transfer in direction))
            for limit, direction in zip(self._limits, (reads, writes), strict=True)
        )
        for direction, own, other in ((reads, reading, writing), (writes, writing, reading)):
            left = min(own, max(self._total / 2, self._total - other))
            for index, transfer in enumerate(
                sorted(direction, key=lambda transfer: transfer.limit)
            ):
                transfer.rate = min(transfer.limit, left / (len(direction) - index))
                left -= transfer.rate
