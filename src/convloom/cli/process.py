"""Process-level handling for every command: signals, standard streams and exit statuses."""

from __future__ import annotations

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, NoReturn

from typer import BadParameter

from convloom.cli.text import printable
from convloom.errors import Error

_ERROR_STATUS = 2
_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
# Typer does not export its usage error, whose home depends on the version.
_BadCommandLine: Any = BadParameter.__base__


def tell(line: str) -> None:
    """Print to standard error. A failure to write, as on a full disk, is ignored."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def run_and_exit(command: Callable[[], int | None]) -> NoReturn:
    """Exits with the command's status, or with 2 and one message if the user was at fault."""
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if sys.stdout is None:
        _fail("standard output is closed: send it to a file, or to /dev/null")
    log, handler = logging.getLogger("convloom"), _NoteHandler()
    log.addHandler(handler)
    try:
        # A command that writes a file to standard output rebinds `sys.stdout`.
        with _signals_as_interrupts(*_ENDING_SIGNALS), redirect_stdout(sys.stdout):
            sys.exit(command() or 0)
    except _BadCommandLine as error:
        error.show(shown := io.StringIO())
        for line in shown.getvalue().rstrip("\n").split("\n"):
            tell(line)
        sys.exit(_ERROR_STATUS)
    except (Error, OSError) as error:  # The latter: a full disk, a forbidden folder.
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Use a smaller --size, or fewer images")
    finally:
        log.removeHandler(handler)
        _drop_unwritten_output()


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"note: {record.getMessage()}")


def _fail(message: str) -> NoReturn:
    """Print an error and exit. Later lines are indented, so that a name cannot forge a message."""
    first, *rest = message.split("\n")
    tell(f"error: {first}")
    for line in rest:
        tell(f"  {line.removeprefix('  ')}")
    sys.exit(_ERROR_STATUS)


@contextmanager
def _signals_as_interrupts(*numbers: int) -> Iterator[None]:
    """Treat these signals like Ctrl-C, so that clean-up stops a board and removes temporaries."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    may_handle = threading.current_thread() is threading.main_thread()
    handled = [each for each in numbers if may_handle and signal.getsignal(each) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            sys.exit(128 + received[0])


def _drop_unwritten_output() -> None:
    """Discard output that cannot be flushed. Python would retry at exit, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
