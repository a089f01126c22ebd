"""Checks a file that a command will write, before the work that fills it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from convloom.errors import FileError
from convloom.files import check_writable, descriptor_of, user_path

_STANDARD_OUTPUT = 1


def check_target(flag: str, name: str, *suffixes: str, source: str | None = None) -> None:
    """Refuses a place that cannot be written, a file of another kind, and the file `source`.

    If the place is standard output, the command's report goes to standard error from here on.
    """
    target = user_path(name)
    if os.path.isdir(target) or name.endswith(os.sep):  # noqa: PTH112
        example = Path(name, f"result{suffixes[0]}")
        raise FileError(f"{flag} {name} is a folder: name a file, such as {example}")
    check_writable(name)
    with suppress(OSError):
        if source is not None and target.samefile(user_path(source)):
            raise FileError(f"{flag} {name} would replace the input {source}: name another file")
    if (descriptor := descriptor_of(name)) == _STANDARD_OUTPUT:
        sys.stdout = sys.stderr
    # Through a link, it is the file behind that would be lost.
    replaces = descriptor is None and target.is_file() and target.stat().st_size
    if replaces and target.resolve().suffix.lower() not in suffixes:
        raise FileError(
            f"{name} exists, and is no {suffixes[0]} file: delete it, or give {flag} another name"
        )
