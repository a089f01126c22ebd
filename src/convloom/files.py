"""Reading and writing files so that a fault is named and nothing is left half written."""

from __future__ import annotations

import codecs
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convloom.errors import FileError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """`path` with a leading `~` expanded. A name such as `~draft.jpg` stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_bytes(path: PathLike) -> bytes:
    """A file's content."""
    try:
        return user_path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: PathLike) -> str:
    """A text file in UTF-8, or UTF-16 with a byte order mark, with its line ends as `\\n`."""
    content = read_bytes(path)
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(
            f"{path} is not UTF-8 text (see byte {error.start}): save it as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A temporary path, of the same suffix, that becomes `path` if the block succeeds."""
    target = user_path(path)
    temporary = target.parent / f".{uuid.uuid4().hex}.part{target.suffix}"
    try:
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def cache_folder(name: str) -> Path:
    """A folder under `CONVLOOM_CACHE`, or else under the user's cache folder."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "convloom"
    folder = user_path(os.environ.get("CONVLOOM_CACHE") or users) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the cache folder {folder}: {error.strerror}. Set CONVLOOM_CACHE"
        ) from error
    return folder
