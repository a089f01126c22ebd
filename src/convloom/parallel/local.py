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
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from convloom.errors import Error
from convloom.files import writing
from convloom.parallel.job import Job, Parcel
from convloom.parallel.workers import Workers


class Inline(Workers):
    """This process alone."""

    def __init__(self) -> None:
        self._opened = ExitStack()

    def start(self, job: Job) -> None:
        self._function = cache(lambda: self._opened.enter_context(job()))

    def close(self) -> None:
        self._opened.close()

    def _submit(self, item: Any) -> Callable[[], Any]:
        return partial(self._function(), item)

    def _width(self) -> int:
        return 1


class Processes(Workers):
    """Fresh processes, since a fork would copy locks that the libraries' threads hold."""

    def __init__(self, count: int) -> None:
        self._count = count
        context = multiprocessing.get_context("spawn")
        self._watched, self._lifeline = context.Pipe(duplex=False)
        self._folder = Path(tempfile.mkdtemp(prefix="convloom-"))
        self._job_file = self._folder / "job"
        self._pool = ProcessPoolExecutor(count, context, _settle_in, (self._watched, self._folder))

    def start(self, job: Job) -> None:
        with writing(self._job_file) as file:
            pickle.dump(job, file)

    def close(self) -> None:
        self._lifeline.close()
        try:
            self._pool.shutdown()
        finally:
            self._watched.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _submit(self, item: Any) -> Callable[[], Any]:
        with _reporting_deaths(), _interrupt_deferred():
            future = self._pool.submit(_run, self._job_file, pickle.dumps(item))

        def result() -> Any:
            with _reporting_deaths():
                return future.result()

        return result

    def _width(self) -> int:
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
    """A process that starts in here inherits the mask, so Ctrl-C cannot catch it half made."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _settle_in(lifeline: Connection, folder: Path) -> None:
    """A worker leaves Ctrl-C to its parent, and ends when that lets go, however it does."""

    def watch() -> None:
        lifeline.poll(None)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    # A compiler that the worker runs would inherit SIG_IGN, and so outlive Ctrl-C.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=watch, daemon=True).start()


@cache
def _parcel(path: Path) -> Parcel:
    return Parcel(path.read_bytes())


def _run(path: Path, item: bytes) -> Any:
    return _parcel(path).run(item)
