"""What surrounds every command: its signals, its standard streams, and how a fault ends it."""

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

_FAULT_STATUS = 2
# Typer does not export its usage error, whose home depends on the version.
_BadCommandLine: Any = BadParameter.__base__


def tell(line: str) -> None:
    """Print to standard error. No work is given up for want of room for that."""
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
        with _ended_as_by_ctrl_c(signal.SIGTERM, signal.SIGHUP), redirect_stdout(sys.stdout):
            sys.exit(command() or 0)
    except _BadCommandLine as error:
        error.show(shown := io.StringIO())
        for line in shown.getvalue().rstrip("\n").split("\n"):
            tell(line)
        sys.exit(_FAULT_STATUS)
    except (Error, OSError) as error:  # The latter: a full disk, a forbidden folder.
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Use a smaller --size, or fewer photos")
    finally:
        log.removeHandler(handler)
        _drop_unwritten_output()


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(f"note: {record.getMessage()}")


def _fail(message: str) -> NoReturn:
    """Later lines are indented, so that a name with a line break cannot pass for a message."""
    first, *rest = message.split("\n")
    tell(f"error: {first}")
    for line in rest:
        tell(f"  {line.removeprefix('  ')}")
    sys.exit(_FAULT_STATUS)


@contextmanager
def _ended_as_by_ctrl_c(*numbers: int) -> Iterator[None]:
    """These signals unwind the stack, which stops a board's frame and removes temporary files."""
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
    """Python would try to write it again as it exits, and then change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
