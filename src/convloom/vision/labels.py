"""Label and anchor files."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable

from convloom.errors import FileError, UsageError
from convloom.files import PathLike, read_text


def read_labels(
    source: PathLike | Iterable[str], classes: int, background: int | None = None
) -> tuple[str, ...]:
    """A name for each class, from a file with one to a line or from the names themselves.

    The `background` class's name may be left out.
    """

    def completed(names: list[str]) -> list[str]:
        if background is None or len(names) != classes - 1:
            return names
        return [*names[:background], "background", *names[background:]]

    if not isinstance(source, str | os.PathLike):
        names = completed([str(name) for name in source])
        if len(names) != classes:
            raise UsageError(f"there are {len(names)} labels, but the model has {classes} classes")
        return tuple(names)
    lines = [line.strip() for line in read_text(source).rstrip().split("\n")]
    filled = [line for line in lines if line]
    plain = [line for line in filled if not line.startswith("#")]
    # A blank line may hold an unused class's place, and # may start a name: the count tells.
    for reading in map(completed, (plain, filled, lines)):
        if len(reading) == classes:
            return tuple(name or str(index) for index, name in enumerate(reading))
    raise FileError(
        f"{source} has {len(plain)} labels, but the model has {classes} classes. "
        "Give one name a line, in the model's order"
    )


def read_anchors(path: PathLike) -> tuple[tuple[float, float], ...]:
    """Widths and heights, written as in a Darknet cfg: `10,14, 23,27`."""
    text = re.sub(r"#.*|\banchors\s*=", "", read_text(path))
    cure = "Write pairs of width and height, such as: 10,14, 23,27"
    try:
        sizes = [float(word) for word in re.findall(r"[^\s,;]+", text)]
    except ValueError as error:
        raise FileError(f"{path} is not a list of anchors ({error}). {cure}") from error
    if not sizes or len(sizes) % 2 or not all(0 < size < math.inf for size in sizes):
        raise FileError(f"{path} does not hold pairs of positive numbers. {cure}")
    return tuple(zip(sizes[::2], sizes[1::2], strict=True))
