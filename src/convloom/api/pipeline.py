"""Prepares the next frame while the present one runs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def one_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """The items, each made in another thread while the caller works on the one before.

    An error is raised in its item's place. Closing waits for the item that is being made.
    """
    source = iter(items)

    def take() -> list[T]:
        return list(islice(source, 1))

    with ThreadPoolExecutor(1, "convloom-prepare") as worker:

        def order() -> Callable[[], list[T]]:
            try:
                return worker.submit(take).result
            except RuntimeError:  # The main thread has ended, so Python gives out no worker.
                return take

        coming = order()
        while taken := coming():
            coming = order()
            yield taken[0]
