"""Checks a file that a command will write, before the work that fills it."""

from __future__ import annotations

import os
from pathlib import Path

from convloom.errors import FileError
from convloom.files import user_path


def check_target(flag: str, name: str, *suffixes: str) -> None:
    """Refuses a place that cannot be written, and an existing file of another kind."""
    target = user_path(name)
    if target.is_dir() or name.endswith(os.sep):
        example = Path(name, f"result{suffixes[0]}")
        raise FileError(f"{flag} {name} is a folder: name a file, such as {example}")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK | os.X_OK)):
        raise FileError(f"cannot write {name}: make the folder {target.parent}, or name another")
    if target.exists() and target.suffix.lower() not in suffixes:
        raise FileError(f"{name} exists: give {flag} a new name, or one that ends in {suffixes[0]}")
