"""Reads a board's TOML file."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from cattrs import ClassValidationError

from convloom import limits
from convloom.boards.litex import Litex
from convloom.boards.zynq import Zynq
from convloom.contract.board_rules import out_of_range
from convloom.contract.hardware import Board
from convloom.errors import FileError, UsageError
from convloom.files import PathLike, read_text, user_path
from convloom.records import problems, strict_converter, suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_BUILTIN = Path(__file__).parent / "builtin"
_CONVERTER = strict_converter()
_TEXTS_AND_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#.*""")
_MOST_BYTES = 1 << 20
_LONGEST_WORD = 100


@dataclass(frozen=True)
class _BoardFile(Board):
    """The file's keys. One whose field has a default may be left out, so old files stay valid."""

    zynq: Zynq | None = None
    litex: Litex | None = None


def builtin_boards() -> list[str]:
    """The names that need no file."""
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def load_board(board: PathLike | Board) -> Board:
    """A built-in board by its name, or the one that a TOML file describes."""
    return board if isinstance(board, Board) else read_board_file(board)[0]


def read_board_file(board: PathLike) -> tuple[Board, Zynq | Litex | None]:
    """The board, and its `[zynq]` or `[litex]` table if it has one."""
    if not isinstance(board, str | os.PathLike):
        raise UsageError(f"a board is a name or the path of a TOML file, not {board!r}")
    path = user_path(board)
    if isinstance(board, str) and board.lower() in builtin_boards():
        path = _BUILTIN / f"{board.lower()}.toml"
    elif path.suffix.lower() != ".toml" and not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(
            f"there is no board {str(board)!r}{suggestion(str(board), builtin_boards())}. "
            f"Name one of {', '.join(builtin_boards())}, or a TOML file"
        )
    try:
        file = _CONVERTER.structure(_parse(path), _BoardFile)
    except ClassValidationError as error:
        faults = problems(error)
    else:
        faults = out_of_range(file) or [
            *(file.zynq.problems(file.part.family) if file.zynq else ()),
            *(file.litex.problems(file.part) if file.litex else ()),
        ]
    if faults:
        raise FileError(f"the board file {path} needs mending: {'; '.join(faults)}")
    return Board(*(getattr(file, field.name) for field in fields(Board))), file.zynq or file.litex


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
