import sys

import pytest

from convloom import toolcache
from convloom.errors import Error, MissingToolError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLOOM_CACHE", str(tmp_path / "cache"))


def test_a_file_is_made_once_and_again_when_damaged():
    path = toolcache.cached("things", "a", lambda: b"whole")
    assert toolcache.cached("things", "a", pytest.fail) == path
    path.write_bytes(b"who")
    assert toolcache.cached("things", "a", lambda: b"mended").read_bytes() == b"mended"


def test_an_interruption_leaves_nothing_to_be_found():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toolcache.cached("things", "a", interrupted)
    assert toolcache.cached("things", "a", lambda: b"whole").read_bytes() == b"whole"


def test_a_tool_that_fails_is_quoted():
    with pytest.raises(Error, match="the tool failed with status 1:\nits reason"):
        toolcache.run_tool("the tool", [sys.executable, "-c", "raise SystemExit('its reason')"])
    with pytest.raises(MissingToolError, match="cannot run the tool"):
        toolcache.run_tool("the tool", ["/absent/tool"])


@pytest.mark.parametrize(
    ("script", "version"),
    [
        ("echo Tool 0.71+5 x", "Tool 0.71+5 x"),
        ("echo warning; echo tool 1.0", "tool 1.0"),
        ("echo Tool 0.9", None),
        ("echo Tool 1.0; exit 1", None),
        ("echo unknown", None),
    ],
)
def test_a_tool_on_path_must_run_and_be_new_enough(script, version, tmp_path, monkeypatch):
    (tmp_path / "tool").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "tool").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert toolcache.tool_on_path("tool", "-V", (0, 71)) == (
        version and (tmp_path / "tool", version)
    )
