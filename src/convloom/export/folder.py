"""Writes an export's files into a folder that may hold the user's own."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import resources
from pathlib import Path

from convloom.errors import FileError
from convloom.files import PathLike, read_bytes, user_path, writing

Files = dict[str, str | bytes]
"""Contents by path within the folder."""

_RECORD = ".convloom-export"


def template(name: str) -> str:
    """A file that is exported as it is."""
    return resources.files(__package__).joinpath("templates").joinpath(name).read_text("utf-8")


def write_folder(name: PathLike, files: Mapping[str, str | bytes]) -> Path:
    """Write all the files or none. One that no export left as it is now is never overwritten."""
    folder = user_path(name)
    contents = {
        folder / path: content.encode() if isinstance(content, str) else content
        for path, content in files.items()
    }
    record = folder / _RECORD
    ours = set(read_bytes(record).split()) if record.is_file() else set()
    ours |= {_checksum(content) for content in contents.values()}
    for path in contents:
        if os.path.lexists(path) and (path.is_dir() or _checksum(read_bytes(path)) not in ours):
            raise FileError(
                f"{path} is not as an export left it, and would be overwritten: move it away, "
                "or give -o another folder"
            )
    contents[record] = b"\n".join(sorted(ours))
    try:
        for parent in {path.parent for path in contents}:
            parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the folder {error.filename} ({error.strerror}): give -o another"
        ) from error
    with ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(writing(path))
            file.write(content)
            file.flush()
    return folder


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
