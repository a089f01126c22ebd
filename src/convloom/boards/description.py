"""Reads a board's TOML file."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from convloom import limits
from convloom.boards.zynq import Zynq
from convloom.contract.board_rules import out_of_range
from convloom.contract.hardware import Board
from convloom.errors import FileError, UsageError
from convloom.files import PathLike, read_text, user_path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_BUILTIN = Path(__file__).parent / "builtin"
_KINDS = {int: "a whole number", float: "a number", str: "text in quotes"}
_TEXTS_AND_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#.*""")
_MOST_BYTES = 1 << 20
_LONGEST_WORD = 100


def builtin_boards() -> list[str]:
    """The names that need no file."""
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def load_board(board: PathLike | Board) -> Board:
    """A built-in board by its name, or the one that a TOML file describes."""
    return board if isinstance(board, Board) else read_board_file(board)[0]


def read_board_file(board: PathLike) -> tuple[Board, Zynq | None]:
    """The board, and its `[zynq]` table if it has one."""
    if not isinstance(board, str | os.PathLike):
        raise UsageError(f"a board is a name or the path of a TOML file, not {board!r}")
    path = user_path(board)
    if isinstance(board, str) and board.lower() in builtin_boards():
        path = _BUILTIN / f"{board.lower()}.toml"
    elif path.suffix.lower() != ".toml" and not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(
            f"there is no board {str(board)!r}{_suggestion(str(board), builtin_boards())}. "
            f"Name one of {', '.join(builtin_boards())}, or a TOML file"
        )
    table = _parse(path)
    problems: list[str] = []
    zynq = table.pop("zynq", None)
    loaded: Board = _build(Board, table, "", problems)
    if isinstance(zynq, dict):
        zynq = _build(Zynq, zynq, "zynq.", problems)
    elif zynq is not None:
        problems.append(f"zynq is {zynq!r}, but must be a table")
    problems = problems or out_of_range(loaded)
    if zynq and not problems:
        problems = zynq.problems(loaded.part.family)
    if problems:
        raise FileError(f"the board file {path} needs mending: {'; '.join(problems)}")
    return loaded, zynq


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_BYTES)
    # tomllib recurses into brackets, and takes memory by the square of a dotted key's length.
    syntax = _TEXTS_AND_COMMENTS.sub("", text)
    if sum(map(syntax.count, "[{.")) > limits.NESTING:
        raise FileError(
            f"{path} has more than {limits.NESTING} tables, arrays and dotted keys, so it is no "
            "board file: start from a copy of a built-in one"
        )
    if word := re.search(rf"\w{{{_LONGEST_WORD + 1}}}", syntax):
        line = syntax.count("\n", 0, word.start()) + 1
        raise FileError(
            f"{path}, line {line}: a number or key has over {_LONGEST_WORD} characters. Shorten it"
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid TOML: {error}") from error


def _suggestion(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def _build(kind: Any, table: dict[str, Any], prefix: str, problems: list[str]) -> Any:
    """The dataclass that a table spells, or None once all that is wrong with it is listed."""
    hints, before = get_type_hints(kind), len(problems)
    problems += [
        f"{prefix}{key} is unknown{_suggestion(key, hints)}" for key in table if key not in hints
    ]
    values = {}
    for key, hint in hints.items():
        value = table.get(key)
        if value is None:
            name = f"the table [{key}]" if is_dataclass(hint) else prefix + key
            problems.append(f"{name} is missing")
        elif is_dataclass(hint) and isinstance(value, dict):
            values[key] = _build(hint, value, f"{key}.", problems)
        elif type(value) is hint or (hint is float and type(value) is int):
            values[key] = hint(value)
        else:
            problems.append(
                f"{prefix}{key} is {value!r}, but must be {_KINDS.get(hint, 'a table')}"
            )
    if len(problems) > before:
        return None
    try:
        return kind(**values)
    except UsageError as error:
        problems.append(f"{prefix}{error}")
        return None
