"""Measures how deep JSON goes before it is parsed, since Python's parser recurses."""

from __future__ import annotations

import re

import numpy as np

from convloom.limits import NESTING

_NO_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_BLOCK = 1 << 22


def nests_too_deep(text: str) -> bool:
    """Whether the brackets outside strings go deeper than the limit."""
    unescaped = re.sub(r"\\.", "", text)
    depth = quotes = 0
    for start in range(0, len(unescaped), _BLOCK):
        block = unescaped[start : start + _BLOCK].encode().translate(None, _NO_MARKS)
        marks = np.frombuffer(b" " + block, np.uint8)
        quoted = np.cumsum(marks == ord('"'), dtype=np.int32) + quotes
        steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        depths = np.cumsum(steps * (quoted % 2 == 0), dtype=np.int32) + depth
        if depths.max() > NESTING:
            return True
        depth, quotes = depths[-1], quoted[-1] % 2
    return False
