"""Writes an export's files into a folder that may hold the user's own."""

from __future__ import annotations

import fcntl
import hashlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import resources
from pathlib import Path

from convloom.errors import FileError
from convloom.files import PathLike, read_bytes, user_path, writing

Files = dict[str, str | bytes]
"""Contents by path within the folder."""

_RECORD = ".convloom-export"
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
    with _locked(folder):
        record = folder / _RECORD
        ours = set(read_bytes(record).split()) if record.is_file() else set()
        ours |= {_checksum(content) for content in contents.values()}
        for path in filter(os.path.lexists, contents):
            if not path.is_file() or _checksum(read_bytes(path)) not in ours:
                raise FileError(
                    f"{path} is not as an export left it, and would be overwritten: move it "
                    "away, or give -o another folder"
                )
        # The last is put in place first, so that the next export knows whatever a kill leaves.
        contents[record] = b"\n".join(sorted(ours))
        with ExitStack() as staged:
            for path, content in contents.items():
                _make(path.parent)
                file = staged.enter_context(writing(path))
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with _uninterrupted():
                staged.close()
    return folder


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the folder {error.filename} ({error.strerror}): give -o another"
        ) from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two exports take turns, so that the folder is all of one or all of the other."""
    _make(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off the signals that end a command. A mask would not: any thread may receive them."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {
        each: signal.signal(each, lambda number, _: received.append(number))
        for each in (_ENDING_SIGNALS if on_main_thread else ())
    }
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        for number in received:
            signal.raise_signal(number)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
