"""Runs outside tools, and caches what they make."""

from __future__ import annotations

import hashlib
import io
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from convloom.errors import Error, FileError, MissingToolError
from convloom.files import cache_folder, write_bytes

_SHOWN_LINES = 20
_LEAST_FREE_BYTES = 1 << 20


def digest(*parts: object) -> str:
    """A cache key. A path counts by its content, anything else by its `repr`."""
    checksum = hashlib.sha256()
    for part in parts:
        content = part.read_bytes() if isinstance(part, Path) else repr(part).encode()
        checksum.update(hashlib.sha256(content).digest())
    return checksum.hexdigest()[:24]


def package_version(name: str) -> str | None:
    """The version of an installed distribution, found without importing it."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def cached(folder: str, name: str, make: Callable[[], bytes]) -> Path:
    """The path of a cached file. If it is absent or damaged, one process at a time calls `make`."""
    path = cache_folder(folder) / name
    checksum = path.with_name(f"{name}.checksum")

    def is_intact() -> bool:
        try:
            return checksum.read_bytes() == digest(path).encode()
        except OSError:
            return False

    if is_intact():
        return path
    try:
        with FileLock(f"{path}.lock"):
            if not is_intact():
                write_bytes(path, make())
                write_bytes(checksum, digest(path).encode())
    except OSError as error:
        raise FileError(
            f"cannot make {path}: {error}. Free some space, or set CONVLOOM_CACHE (or TMPDIR, "
            "where it is built) to another folder"
        ) from error
    return path


def cached_files(folder: str, key: str, make: Callable[[Path], Iterable[Path]]) -> dict[str, bytes]:
    """Several files by their names. `make` writes them in an empty folder, and lists them."""

    def pack() -> bytes:
        with tempfile.TemporaryDirectory(prefix="convloom-") as name:
            with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                for path in make(Path(name)):
                    archive.writestr(path.name, path.read_bytes())
            return packed.getvalue()

    with zipfile.ZipFile(cached(folder, f"{key}.zip", pack)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def run_tool(
    name: str,
    command: Sequence[str | Path],
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Runs a tool and returns its output. If it fails, the error quotes the last lines."""
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise MissingToolError(f"cannot run {name} ({command[0]}): {error.strerror}") from error
    # Yosys and Verilator report success for a file that a full disk has cut short.
    if folder is not None and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise FileError(f"{name} filled the disk of {folder}: free some space, or set TMPDIR")
    if result.returncode:
        tail = "\n".join(result.stdout.splitlines()[-_SHOWN_LINES:])
        raise Error(f"{name} failed with status {result.returncode}:\n{tail}")
    return result.stdout


def prepare_wasm(package: str, command: Sequence[str], tool: str = "") -> None:
    """Runs a YoWASP tool once, under a lock, before any other use.

    Its first run writes the tool's machine code in place, and crashes any process that maps it.
    """
    name = f"{package}-{package_version(package)}{tool}.txt"
    cached("prepared", name, lambda: run_tool(package, [*command, "--version"]).encode())


def tool_on_path(name: str, flag: str, oldest: tuple[int, int]) -> tuple[Path, str] | None:
    """A program on PATH and the version that `flag` prints, if it runs and is new enough."""
    if (found := shutil.which(name)) is None:
        return None
    try:
        version = re.search(rf"(?i){name} (\d+)\.(\d+).*", run_tool(name, [found, flag]))
    except Error:
        return None
    if version is None or (int(version[1]), int(version[2])) < oldest:
        return None
    return Path(found).absolute(), version[0]
