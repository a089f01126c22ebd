"""Writes sets of files into a folder that may hold the user's own, and keeps a record of them."""

from __future__ import annotations

import hashlib
import json
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import lock_descriptor

from convloom.errors import FileError
from convloom.files import check_writable, read_bytes, writing

Content = str | bytes | Callable[[], str | bytes]
"""A file's content, or a function that makes it once the folder is known to take it."""
_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclass(frozen=True)
class Output:
    """The files that one command left in a folder. Several outputs may share a file."""

    files: dict[str, list[str]]
    """By path within the folder, the checksums that the file may have."""
    facts: dict[str, str] = field(default_factory=dict)
    """What a later command must know of it, such as its board."""


class OutputFolder:
    """A folder, with a record of which files convloom wrote there. Use it within `locked`.

    `recognise` finds the outputs in a folder that has no record, by their content.
    """

    def __init__(
        self, path: Path, record: str, recognise: Callable[[Path], dict[str, Output]]
    ) -> None:
        self.path, self._record = path, path / record
        recorded = _read_record(self._record)
        self.outputs = recognise(path) if recorded is None else recorded

    def check(
        self, name: str, files: Mapping[str, Content | None], outdated: Collection[str] = ()
    ) -> list[str]:
        """A dry run of `write`: raises its errors, and lists the files that it would remove.

        None stands for content that is not known yet.
        """
        for file, content in files.items():
            path = self.path / file
            if os.path.lexists(path) and not self._is_ours(file):
                same = content is not None and checksum_of(path) == _checksum(_bytes(content))
                if not same:
                    raise self._refusal(file, "overwritten")
            if os.path.lexists(path.parent):
                check_writable(path)
        dropped = {name, *outdated}
        before = {file for each in self.outputs.values() for file in each.files}
        kept = {file for key in self.outputs.keys() - dropped for file in self.outputs[key].files}
        stale = [f for f in sorted(before - kept - set(files)) if os.path.lexists(self.path / f)]
        for file in stale:
            if not self._is_ours(file):
                raise self._refusal(file, "removed with the earlier output that it belongs to")
        return stale

    def write(
        self,
        name: str,
        files: Mapping[str, Content],
        facts: Mapping[str, str] | None = None,
        outdated: Collection[str] = (),
    ) -> list[str]:
        """Write all the files or none, in place of the outputs `name` and `outdated`.

        Returns the files of those outputs that had no successor, and were removed.
        """
        stale = self.check(name, files, outdated)
        with ExitStack() as last, ExitStack() as staged:
            sums = {
                file: [_stage(staged, self.path / file, _bytes(content))]
                for file, content in files.items()
            }
            after = {
                key: replace(each, files={f: sums.get(f, old) for f, old in each.files.items()})
                for key, each in self.outputs.items()
                if key not in outdated
            } | {name: Output(sums, dict(facts or {}))}
            # Files are renamed in reverse order, so this record comes first. It accepts both the
            # old checksums and the new ones, in case the process is killed half way.
            earlier = self.outputs.get(name, Output({})).files
            both = {f: earlier.get(f, []) + sums.get(f, []) for f in earlier | sums}
            meanwhile = self.outputs | {name: replace(after[name], files=both)}
            _stage(staged, self._record, _encode(meanwhile))
            _stage(last, self._record, _encode(after))
            with _uninterrupted():
                staged.close()
                for file in stale:
                    self._remove(file)
                last.close()
        self.outputs = after
        return stale

    def _is_ours(self, file: str) -> bool:
        known = [each for output in self.outputs.values() for each in output.files.get(file, ())]
        return bool(known) and checksum_of(self.path / file) in known

    def _refusal(self, file: str, fate: str) -> FileError:
        return FileError(
            f"{self.path / file} is not as convloom left it, and would be {fate}: move it away, "
            "or name another output"
        )

    def _remove(self, file: str) -> None:
        path = self.path / file
        path.unlink(missing_ok=True)
        with suppress(OSError):  # It holds other files.
            for folder in list(Path(file).parents)[:-1]:
                (self.path / folder).rmdir()


def checksum_of(path: Path) -> str | None:
    """A file's checksum as the record has it, or None if there is no such file to read."""
    try:
        return _checksum(read_bytes(path))
    except FileError:
        return None


def make_folder(folder: Path) -> None:
    """Make a folder and those above it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make the folder {error.filename} ({error.strerror}): name another output"
        ) from error


@contextmanager
def locked(folder: Path, busy: str | None = None) -> Iterator[bool]:
    """Make a folder, and keep other commands out of it. Yields whether it could be locked.

    If another command has it, this waits, or else raises the message `busy`.
    """
    make_folder(folder)
    with ExitStack() as stack:
        held = False
        with suppress(OSError):  # Windows cannot open a folder, and NFS cannot lock one.
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            if not (held := lock_descriptor(descriptor, blocking=busy is None)):
                raise FileError(busy)
        yield held


def _stage(stack: ExitStack, path: Path, content: bytes) -> str:
    """Put a file on the disk, to take its name when `stack` closes. Returns its checksum."""
    make_folder(path.parent)
    file = stack.enter_context(writing(path))
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
    return _checksum(content)


def _encode(outputs: Mapping[str, Output]) -> bytes:
    fields = {name: asdict(each) for name, each in outputs.items()}
    return json.dumps(fields, indent=1, sort_keys=True).encode() + b"\n"


def _read_record(path: Path) -> dict[str, Output] | None:
    """The outputs that a record lists, or None if it is missing or is no such record."""
    try:
        outputs = {
            name: Output(
                {file: list(sums) for file, sums in each["files"].items()}, dict(each["facts"])
            )
            for name, each in json.loads(read_bytes(path)).items()
        }
    except (FileError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    files = [Path(file) for each in outputs.values() for file in each.files]
    return None if any(file.is_absolute() or ".." in file.parts for file in files) else outputs


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Defers the signals that end a command. A mask would not: any thread may receive them."""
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


def _bytes(content: Content) -> bytes:
    made = content() if callable(content) else content
    return made.encode() if isinstance(made, str) else made


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
