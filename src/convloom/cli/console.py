"""Results to standard output, progress to standard error. No text is ever read as markup."""

from __future__ import annotations

import json
import logging
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column, Table
from rich.text import Text

from convloom.cli.process import tell
from convloom.cli.text import printable
from convloom.errors import FileError

_UNLIMITED_WIDTH = 10_000
_QUIET_SECONDS = 5.0
_BROKEN_PIPE_STATUS = 141
"""What a shell reports of a process that SIGPIPE has ended."""


def say(line: str = "") -> None:
    """Print a line of results."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        sys.exit(_BROKEN_PIPE_STATUS)
    except OSError as error:
        raise FileError(f"cannot write to standard output: {error.strerror}") from error


def note(text: str) -> None:
    """Print a note, which is not a result, to standard error."""
    logging.getLogger("convloom").warning("%s", text)


def say_json(document: Mapping[str, Any]) -> None:
    """Print one object on one line. JSON has no NaN or infinity, so those become null."""
    say(json.dumps(_finite(document)))


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Right(str):
    """The heading of a column that is aligned to the right."""


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table without truncating any cell."""
    columns = (
        Column(heading, justify="right" if isinstance(heading, Right) else "left")
        for heading in headings
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    pieces = Console(width=_UNLIMITED_WIDTH).render(table)
    for line in "".join(piece.text for piece in pieces).splitlines():
        say(line.rstrip())


class Bars:
    """Progress bars that vanish when done. Off a terminal, a line every few seconds."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = console.is_terminal
        self._progress = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not self._live,
        )
        self._tasks: dict[str, TaskID] = {}
        self._last_line = self._progress.get_time()

    def work(self, what: str, done: int, total: int) -> None:
        """Update the main bar. A total of 0 means that it is unknown."""
        self._update("work", what, done, total)

    def frame(self, what: str, done: int, total: int) -> None:
        """Update the bar that shows one frame's progress on the accelerator."""
        self._update("frame", what, done, total)

    def make_way(self) -> None:
        """Hide the bars until the next update, if results go to the same terminal."""
        if sys.stdout.isatty():
            self.clear()

    def clear(self) -> None:
        """Remove the bars."""
        if self._live:
            self._progress.stop()
        while self._tasks:
            self._progress.remove_task(self._tasks.popitem()[1])

    def __enter__(self) -> Bars:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def _update(self, bar: str, what: str, done: int, total: int) -> None:
        what = printable(what)
        if not self._live:
            if (now := self._progress.get_time()) - self._last_line >= _QUIET_SECONDS:
                self._last_line = now
                share = done / total if total else 0
                meter = f"[{'#' * round(20 * share):.<20}] {share:4.0%} " if total else ""
                tell(meter + what)
            return
        if bar not in self._tasks:
            self._tasks[bar] = self._progress.add_task(what, total=total or None)
            self._progress.start()
        self._progress.update(
            self._tasks[bar], description=what, completed=done, total=total or None
        )
