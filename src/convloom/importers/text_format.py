"""Protocol buffers as text: the checks before they are parsed, and the faults after."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any

from convloom import limits
from convloom.errors import FileError
from convloom.files import PathLike
from convloom.graph.bounds import check_nesting, check_nodes, limits_of

_QUOTED_OR_COMMENT = re.compile(
    r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\\\n]*(?:\\.[^'\\\n]*)*'?|#.*"""
)
_BRACE = re.compile(r"[{<>}]")
_LAST_KEY = re.compile(r"\b(\w+)\s*(?::\s*)?\Z")
_DECIMAL_COMMA = re.compile(r":\s*[-+]?\d+,\d")
_OTHER_BLOCKS = 100
"""The outermost blocks that are no layer, such as an input's shape."""


def _bare(text: str) -> str:
    """The text with spaces in the place of its strings and comments."""
    return _QUOTED_OR_COMMENT.sub(lambda found: " " * len(found[0]), text)


def _braces(bare: str) -> Iterator[tuple[int, bool, int]]:
    """Each brace's position, whether it opens, and the depth of the block that it belongs to."""
    depth = 0
    for found in _BRACE.finditer(bare):
        opens = found[0] in "{<"
        if not opens and not depth:
            return  # The parser stops here too.
        yield found.start(), opens, depth + opens
        depth += 1 if opens else -1


def check_braces(text: str, source: PathLike) -> None:
    """Refuse a text that nests too deep or has too many layers, in far less time than a parser."""
    outermost = 0
    for at, opens, depth in _braces(_bare(text)):
        outermost += opens and depth == 1
        if depth > limits.NESTING or outermost > limits.NODES + _OTHER_BLOCKS:
            with limits_of(f"{source}, line {text.count(chr(10), 0, at) + 1}"):
                check_nesting(depth)
                check_nodes(outermost - _OTHER_BLOCKS)


def without_blocks(text: str, keys: Container[str]) -> str:
    """The text without the blocks of these keys, at any depth. Its lines keep their numbers."""
    bare, parts = _bare(text), []
    kept = previous = dropped_depth = 0
    for at, opens, depth in _braces(bare):
        if opens and not dropped_depth:
            key = _LAST_KEY.search(bare, previous, at)
            if key and key[1] in keys:
                parts.append(text[kept : key.start()])
                kept, dropped_depth = key.start(), depth
        elif not opens and depth == dropped_depth:
            parts.append("\n" * text.count("\n", kept, at))
            kept, dropped_depth = at + 1 + (bare[at + 1 : at + 2] in (",", ";")), 0
        previous = at
    return "".join([*parts, text[kept:]])


def text_fault(path: PathLike, what: str, text: str, error: Any) -> FileError:
    """The fault of a file for which `text_format` raised this `ParseError`."""
    # The library quotes the whole line before its reason, and a line may hold megabytes.
    reason = (str(error).partition(" : ")[2] or str(error)).rpartition("': ")[2][:160]
    if (number := error.GetLine()) is None:
        return FileError(f"{path} is not {what}: {reason}")
    line = _bare("".join(text.split("\n", number)[number - 1 : number]))
    if _DECIMAL_COMMA.search(line):
        reason = "write a decimal with a point, not a comma"
    elif odd := re.search(r"[^\s\w -~]", line):
        reason = f"it has {odd[0]!r} outside quotes. Type the plain sign, or start a comment with #"
    return FileError(f"{path}, line {number}, is not {what}: {reason}")
