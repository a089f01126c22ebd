"""Names and figures as text for a terminal."""

from __future__ import annotations

import unicodedata

_UNSAFE = ("Cc", "Cs", "Zl", "Zp")
"""Control characters, the bytes of a file name that is not UTF-8, and line separators."""


def printable(text: str) -> str:
    """The text on one line, with what a terminal would act on spelled out."""
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in _UNSAFE else each for each in text
    )


def size(count_bytes: int) -> str:
    """Bytes in the unit that suits them."""
    for unit, scale in (("MB", 10**6), ("kB", 10**3)):
        if count_bytes >= scale:
            return f"{count_bytes / scale:,.1f} {unit}"
    return f"{count_bytes} B"


def counted(count: int, noun: str) -> str:
    """`1 layer`, or `2 layers`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
