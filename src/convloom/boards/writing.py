"""Writes a board's TOML file."""

from __future__ import annotations

import json
from dataclasses import asdict

from convloom.boards.zynq import Zynq
from convloom.contract.hardware import Board
from convloom.files import PathLike, write_bytes


def save_board(board: Board, path: PathLike, comment: str, zynq: Zynq | None = None) -> None:
    """The file that `load_board` reads back as this board, whole or not at all."""
    lines = [f"# {line}" for line in comment.splitlines()]
    for key, value in (asdict(board) | ({"zynq": asdict(zynq)} if zynq else {})).items():
        if isinstance(value, dict):
            lines += ["", f"[{key}]", *(_assignment(*pair) for pair in value.items())]
        else:
            lines.append(_assignment(key, value))
    write_bytes(path, ("\n".join(lines) + "\n").encode())


def _assignment(key: str, value: str | float) -> str:
    # JSON spells strings and finite numbers as TOML does, except that it leaves DEL bare.
    return f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
