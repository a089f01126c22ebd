"""Writes a board's TOML file."""

from __future__ import annotations

import json
import re
from dataclasses import asdict
from pathlib import Path

from convloom.boards.zynq import Zynq
from convloom.contract.hardware import Board
from convloom.files import PathLike, read_bytes
from convloom.ownership.files import Kind, write_output
from convloom.ownership.seals import BLANK_SEAL, is_sealed, seal

_ACCELERATOR_TABLE = re.compile(rb"\[accelerator\]\n(\w+ = \w+\n)*")


def save_board(board: Board, path: PathLike, comment: str, zynq: Zynq | None = None) -> None:
    """The file that `load_board` reads back as this board, whole or not at all."""
    content = seal(f"# {BLANK_SEAL}\n".encode() + _toml(board, comment, zynq))
    write_output(path, content, saved_boards(board, comment, zynq))


def saved_boards(board: Board, comment: str, zynq: Zynq | None) -> Kind:
    """The files that `save_board` may replace with this board, whatever its accelerator.

    One without a seal counts only if all else in it is as it would be written now.
    """

    def recognises(path: Path) -> bool:
        content = read_bytes(path)
        old, new = (_ACCELERATOR_TABLE.sub(b"", t) for t in (content, _toml(board, comment, zynq)))
        return is_sealed(content) or old == new

    return Kind("unedited board file of convloom explore", recognises)


def _toml(board: Board, comment: str, zynq: Zynq | None) -> bytes:
    lines = [f"# {line}" for line in comment.splitlines()]
    for key, value in (asdict(board) | ({"zynq": asdict(zynq)} if zynq else {})).items():
        if isinstance(value, dict):
            lines += ["", f"[{key}]", *(_assignment(*pair) for pair in value.items())]
        else:
            lines.append(_assignment(key, value))
    return ("\n".join(lines) + "\n").encode()


def _assignment(key: str, value: str | float) -> str:
    # JSON spells strings and finite numbers as TOML does, except that it leaves DEL bare.
    return f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
