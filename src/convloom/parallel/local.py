"""Workers on this machine."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from convloom.errors import Error
from convloom.files import writing
from convloom.parallel.job import Job, PickledJob
from convloom.parallel.workers import Workers


class Inline(Workers):
    """Runs the items in this process, one after another."""

    def __init__(self) -> None:
        self._opened = ExitStack()

    def start(self, job: Job) -> None:
        self._function = cache(lambda: self._opened.enter_context(job()))

    def close(self) -> None:
        self._opened.close()

    def _submit(self, item: Any) -> Callable[[], Any]:
        return partial(self._function(), item)

    def _concurrency(self) -> int:
        return 1


class Processes(Workers):
    """A process pool. It spawns, since a fork would copy locks that the libraries' threads hold."""

    def __init__(self, count: int) -> None:
        self._count = count
        context = multiprocessing.get_context("spawn")
        self._worker_pipe, self._parent_pipe = context.Pipe(duplex=False)
        # As an argument, a large job would go down a pipe, and start the workers one at a time.
        self._folder = Path(tempfile.mkdtemp(prefix="convloom-"))
        self._job_file = self._folder / "job"
        self._pool = ProcessPoolExecutor(
            count, context, _initialize_worker, (self._worker_pipe, self._folder)
        )

    def start(self, job: Job) -> None:
        with writing(self._job_file) as file:
            pickle.dump(job, file)

    def close(self) -> None:
        self._parent_pipe.close()
        try:
            self._pool.shutdown()
        finally:
            self._worker_pipe.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _submit(self, item: Any) -> Callable[[], Any]:
        with _reporting_deaths(), _interrupt_deferred():
            future = self._pool.submit(_run, self._job_file, pickle.dumps(item))

        def result() -> Any:
            with _reporting_deaths():
                return future.result()

        return result

    def _concurrency(self) -> int:
        return self._count


@contextmanager
def _reporting_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool as error:
        raise Error(
            "a worker process was killed, perhaps for want of memory: use fewer with --threads"
        ) from error


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Blocks SIGINT. A new worker inherits the mask, so Ctrl-C cannot interrupt its start-up."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows has no masks.
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _initialize_worker(parent_pipe: Connection, folder: Path) -> None:
    """Makes a worker ignore Ctrl-C, and exit as soon as its parent closes the pipe or dies."""

    def watch() -> None:
        with suppress(BrokenPipeError):  # Windows raises it in place of the end of the file.
            parent_pipe.poll(None)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    # A compiler that the worker runs would inherit SIG_IGN, and so outlive Ctrl-C.
    signal.signal(signal.SIGINT, lambda *_: None)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=watch, daemon=True).start()


@cache
def _job(path: Path) -> PickledJob:
    return PickledJob(path.read_bytes())


def _run(path: Path, item: bytes) -> Any:
    return _job(path).run(item)
