"""What local processes and a cluster have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from convloom.parallel.job import Job

_AHEAD = 8
"""Items under way for each worker: enough to outlast a slow one, and few enough to hold."""


class Workers(ABC):
    """Takes one job, and then any number of items. Closing it drops all that is under way."""

    @abstractmethod
    def start(self, job: Job) -> None:
        """Hand over the job, once, before any item."""

    @abstractmethod
    def close(self) -> None:
        """Stop the work, and release what was started or stored for it."""

    @abstractmethod
    def _submit(self, item: Any) -> Callable[[], Any]:
        """Sends an item on its way, and gives what waits for its result."""

    @abstractmethod
    def _width(self) -> int:
        """How many items can run at once."""

    def map(self, items: Iterable[Any]) -> Iterator[Any]:
        """Each item's result, in order. The first item to fail, in that order, raises its error."""
        waiting: deque[Callable[[], Any]] = deque()
        remaining = iter(items)
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception:
                # An earlier item's error comes first, however far ahead the reading has run.
                yield from (wait() for wait in waiting)
                raise
            waiting.append(self._submit(item))
            while len(waiting) >= _AHEAD * self._width():
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
