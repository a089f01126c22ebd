"""The line that installs a missing extra. `make check-install` runs such lines."""

import json
import shlex
import sys
from importlib.metadata import PathDistribution

import pytest
from support.manual import ROOT

from convloom import extras
from convloom.errors import MissingToolError

PIP = [sys.executable, "-m", "pip", "install"]
METADATA = """Name: convloom
Requires-Dist: numpy>=1.21
Requires-Dist: onnx>=1.17; extra == "all"
Requires-Dist: av; extra == "all"
Requires-Dist: wgpu; extra == "vulkan"
"""
GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123"}}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Gives the line's words, for a package in site-packages with this record of its origin."""
    monkeypatch.setattr(extras, "_PACKAGE", tmp_path / "site-packages/convloom")
    monkeypatch.setattr(extras, "_distribution", lambda: PathDistribution(tmp_path))
    (tmp_path / "METADATA").write_text(METADATA)

    def words(**record):
        if record:
            (tmp_path / "direct_url.json").write_text(json.dumps(record))
        return shlex.split(extras.install_line("all"))

    return words


def test_a_checkout_stays_editable():
    assert shlex.split(extras.install_line("torch"))[-2:] == ["--editable", f"{ROOT}[torch]"]


@pytest.mark.parametrize("name", ["my clone", "convloom-0.1.0.tar.gz", "it's 轮子.whl"])
def test_a_folder_or_a_file_is_named_by_its_path(installed, tmp_path, name):
    (tmp_path / name).touch()
    assert installed(url=(tmp_path / name).as_uri()) == [*PIP, f"{tmp_path / name}[all]"]


@pytest.mark.parametrize(
    ("record", "address"),
    [
        ({"url": "https://example.org/c.whl"}, "https://example.org/c.whl"),
        ({"url": "https://example.org/c", **GIT}, "git+https://example.org/c@abc123"),
        (
            {"url": "file:///", "subdirectory": "c", **GIT},
            "git+file://localhost/@abc123#subdirectory=c",
        ),
    ],
)
def test_an_address_is_named_with_its_commit(installed, record, address):
    assert installed(**record) == [*PIP, f"convloom[all] @ {address}"]


def test_without_its_origin_the_extras_packages_are_named(installed, tmp_path):
    expected = [*PIP, "onnx>=1.17", "av"]
    assert installed() == installed(url=(tmp_path / "deleted.whl").as_uri()) == expected


def test_an_environment_of_uv_has_no_pip(installed, tmp_path):
    (tmp_path / "INSTALLER").write_text("uv\n")
    assert installed()[:5] == ["uv", "pip", "install", "--python", sys.executable]


@pytest.mark.parametrize("fault", ["ImportError", "OSError"])
def test_a_package_that_is_there_and_broken_gives_its_reason(fault, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text(f"raise {fault}('libGL.so.1 is absent')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingToolError, match=r"package broken.*libGL.*pip install .*\[vulkan\]"):
        extras.require("broken", "vulkan")
