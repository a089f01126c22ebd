"""The codes of runtime/format.h, read from it so that they are declared once."""

from __future__ import annotations

import re

from convloom.errors import Error
from convloom.native.sources import PROJECT

_HEADER = re.sub(r"/\*.*?\*/", "", (PROJECT / "runtime/format.h").read_text("utf-8"), flags=re.S)

CODES = {
    name: code
    for body in re.findall(r"enum \w+ \{(.*?)\}", _HEADER, re.S)
    for code, name in enumerate(re.findall(r"LOOM_(\w+)", body))
} | {name: int(value) for name, value in re.findall(r"#define LOOM_(\w+) (\d+)", _HEADER)}
"""Each enumerator and each number, without its prefix."""
MAGIC: str = re.findall(r'LOOM_MAGIC "(.*)"', _HEADER)[0]
LAYER_FIELDS: list[str] = re.findall(r"\bF\((\w+)\)", _HEADER)


class UnsupportedError(Error):
    """An operator, a head or a tensor that the native runtime lacks."""
