"""Runs one job on many items, on this machine's cores or on a Dask cluster."""

from __future__ import annotations

from convloom.errors import UsageError
from convloom.machine import usable_cores
from convloom.parallel.job import Job
from convloom.parallel.local import Inline, Processes
from convloom.parallel.workers import Workers

__all__ = ["Job", "Workers", "open_workers"]


def open_workers(
    *, scheduler: str | None = None, threads: int | None = None, most: int | None = None
) -> Workers:
    """The cluster at `scheduler`, or else `threads` processes, by default one for each core.

    `most` is how many local processes could be of use, if that is known.
    """
    if threads is not None and threads < 1:
        raise UsageError(f"threads must be a whole number from 1 up, not {threads!r}")
    if scheduler is not None:
        if threads is not None:
            raise UsageError(
                "--threads limits this machine, and --scheduler sends the work elsewhere: give one"
            )
        from convloom.parallel.cluster import Cluster

        return Cluster(scheduler)
    count = threads or usable_cores()
    count = min(count, most or count)
    return Processes(count) if count > 1 else Inline()
