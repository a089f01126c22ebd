"""Reading and writing files with clear errors, and without ever leaving one half written."""

from __future__ import annotations

import errno
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from convloom import limits
from convloom.errors import FileError

PathLike = str | os.PathLike[str]

_DESCRIPTORS = Path("/proc/self/fd")
_MOST_LINKS = 40
_HINTS = {
    errno.ENOSPC: ". Free some space, or write elsewhere",
    errno.EDQUOT: ". Free some space, or write elsewhere",
    errno.EFBIG: ". Raise `ulimit -f`, or write to a file system that takes larger files",
    errno.EACCES: ". Change its permissions, or write elsewhere",
}


def user_path(path: PathLike) -> Path:
    """`path` with a leading `~` expanded. A name such as `~draft.jpg` stays as it is."""
    if "\0" in os.fspath(path):
        raise FileError(f"{os.fspath(path)!r} names no file: it holds a NUL character")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def checked_size(path: PathLike, most_bytes: int | None = limits.FILE_BYTES) -> int:
    """The size of an ordinary file that is within the limit. Anything else is refused unopened."""
    try:
        status = user_path(path).stat()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    if stat.S_ISDIR(status.st_mode):
        raise FileError(f"cannot read {path}: Is a directory. Name a file")
    if not stat.S_ISREG(status.st_mode):
        raise FileError(
            f"cannot read {path}: it is a pipe or a device. Save its content to a file first"
        )
    if most_bytes is not None and status.st_size > most_bytes:
        raise FileError(
            f"{path} has {status.st_size:,} bytes, and the limit for a file of its kind is "
            f"{most_bytes:,}: check that it is the right file"
        )
    return status.st_size


@contextmanager
def reading(path: PathLike, most_bytes: int | None = limits.FILE_BYTES) -> Iterator[IO[bytes]]:
    """Opens a file that `checked_size` accepts. An `OSError` in the block becomes a `FileError`."""
    checked_size(path, most_bytes)
    try:
        with user_path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error


def read_bytes(path: PathLike, most_bytes: int = limits.FILE_BYTES) -> bytes:
    """A file's content."""
    with reading(path, most_bytes) as file:
        content = file.read(os.fstat(file.fileno()).st_size)
        if file.read(1):
            raise FileError(f"{path} grew while it was read: wait until it is complete")
    return content


def read_text(path: PathLike, most_bytes: int = limits.TEXT_BYTES) -> str:
    """A text file in UTF-8, UTF-16 or UTF-32, with its line ends as `\\n`."""
    content = read_bytes(path, most_bytes)
    try:
        text = content.decode(json.detect_encoding(content))  # It suits any text, not only JSON.
    except UnicodeDecodeError as error:
        raise FileError(
            f"{path} is not UTF-8 text (see byte {error.start}): save it as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write the whole file, or leave `path` as it was."""
    with writing(path) as file:
        file.write(content)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """Writes atomically: yields a temporary file, which replaces `path` if the block succeeds.

    A file that is there keeps its permissions, and a link goes on pointing at it. A pipe or a
    device, such as /dev/null or /dev/stdout, is written to and never replaced.
    """
    check_writable(path)
    target = user_path(path)
    try:
        with _streaming(target) if _is_stream(target) else _replacing(target.resolve()) as file:
            yield file
    except OSError as error:
        raise _write_error(path, error) from error


def check_writable(path: PathLike) -> None:
    """Raises what `writing` would, so that a command can fail before it does any work."""
    target = user_path(path)
    try:
        with suppress(FileNotFoundError):
            mode = target.stat().st_mode
            if stat.S_ISDIR(mode) or stat.S_ISBLK(mode):
                kind = "folder" if stat.S_ISDIR(mode) else "disk"
                raise FileError(f"cannot write {path}: it is a {kind}. Name a file")
            # The superuser may write anything, but a file without a write bit was protected.
            if not mode & 0o222 or not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
        if not _is_stream(target):
            tempfile.TemporaryFile(dir=target.resolve().parent).close()
    except OSError as error:
        raise _write_error(path, error) from error


def descriptor_of(path: PathLike) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout stands for, if any."""
    step = user_path(path)
    for _ in range(_MOST_LINKS):
        if not step.is_symlink():
            break
        if step.parent.resolve() == _DESCRIPTORS.resolve():
            return int(step.name)
        step = step.parent / step.readlink()
    return None


def _write_error(path: PathLike, error: OSError) -> FileError:
    hint = _HINTS.get(error.errno or 0, "")
    if error.errno == errno.ENOENT:
        return FileError(
            f"cannot write {path}: make the folder {Path(path).parent}, or name another"
        )
    return FileError(f"cannot write {path}: {error.strerror or error}{hint}")


def _is_stream(target: Path) -> bool:
    return descriptor_of(target) is not None or (target.exists() and not target.is_file())


@contextmanager
def _streaming(target: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        # Opening /dev/stdout anew would empty a file that the shell is appending to.
        own = descriptor_of(target)
        with target.open("wb") if own is None else os.fdopen(os.dup(own), "wb") as stream:
            shutil.copyfileobj(file, stream)


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    staged = target.with_name(f".{os.urandom(8).hex()}.part")
    with ExitStack() as stack:
        stack.callback(staged.unlink, missing_ok=True)
        unnamed = _open_unnamed(target.parent)
        file = stack.enter_context(staged.open("x+b") if unnamed is None else unnamed)
        # There is no such file yet, its file system has no modes, or this is Windows.
        with suppress(OSError, AttributeError):
            status = target.stat()
            os.fchmod(file.fileno(), status.st_mode & 0o777)
            os.fchown(file.fileno(), -1, status.st_gid)
            os.fchown(file.fileno(), status.st_uid, -1)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if unnamed is not None:
            descriptors = os.open(_DESCRIPTORS, os.O_PATH)
            stack.callback(os.close, descriptors)
            os.link(str(file.fileno()), staged, src_dir_fd=descriptors)
        file.close()  # Windows renames no open file.
        staged.replace(target)


def _open_unnamed(folder: Path) -> IO[bytes] | None:
    """A file that vanishes with the process, even a killed one. FAT and NFS have none."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def cache_folder(name: str) -> Path:
    """A folder under `CONVLOOM_CACHE`, or else under the user's cache folder."""
    users = platformdirs.user_cache_path("convloom")
    folder = user_path(os.environ.get("CONVLOOM_CACHE") or users).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the cache folder {folder}: {error.strerror}. Set CONVLOOM_CACHE"
        ) from error
    return folder
