"""The kernels that are built on demand survive damage, a full disk and two runs at once."""

import errno
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from convloom import files
from convloom.backends.cpu import library
from convloom.errors import FileError, MissingToolError

BUILT = next(library.SOURCES.parent.glob("_portable.*so"), None) or library.compiled(
    "portable", ["cc"]
)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Writes a mock for the C compiler, which ends with a given line and counts its calls."""
    script, calls = tmp_path / "cc", tmp_path / "calls"
    monkeypatch.setattr(library, "SOURCES", tmp_path / "not installed/kernels")
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", shlex.quote(str(script)))

    def write(line='cp "$built" "$2"'):
        script.write_text(
            f"#!/bin/sh\nbuilt={shlex.quote(str(BUILT))}\necho >> {shlex.quote(str(calls))}\n"
            f'while [ "$1" != -o ]; do shift; done\n{line}\n'
        )
        script.chmod(0o755)
        return lambda: len(calls.read_text())

    return write


def load():
    assert library._load.__wrapped__("portable").supports("portable")


@pytest.mark.parametrize("pattern", ["*.so", "*.checksum"])
def test_a_damaged_entry_is_built_again(compiler, tmp_path, pattern):
    calls = compiler()
    library.compiled("portable", [str(tmp_path / "cc")])
    (entry,) = (tmp_path / "cache").rglob(pattern)
    entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])
    load(), load()
    assert calls() == 2


def test_a_damaged_installed_build_is_passed_over(compiler):
    calls = compiler()
    library.SOURCES.mkdir(parents=True)
    (library.SOURCES.parent / "_portable.so").write_text("not a library")
    load()
    assert calls() == 1


def test_an_interrupted_build_leaves_nothing(compiler):
    compiler('head -c 999 "$built" > "$2"; kill -9 $$')
    with pytest.raises(MissingToolError, match="status -9"):
        load()
    compiler()
    load()


def test_a_full_disk_is_named_and_leaves_nothing(compiler, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    compiler()
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        with pytest.raises(FileError, match=r"cannot write .*\.so: No space left"):
            load()
    load()


def test_two_runs_at_once_build_once(compiler):
    calls = compiler('sleep 0.2; cp "$built" "$2"')
    with ThreadPoolExecutor(2) as workers:
        for run in [workers.submit(load) for _ in range(2)]:
            run.result()
    assert calls() == 1


def test_a_build_that_does_not_load_is_named(compiler):
    compiler('echo for another machine > "$2"')
    with pytest.raises(FileError, match=r"Delete .*portable-\w+\.so"):
        load()
