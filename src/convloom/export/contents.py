"""The files of an export, and the templates that they are made from."""

from __future__ import annotations

from importlib import resources

from convloom.native.sources import PROJECT
from convloom.ownership.folders import Content

Files = dict[str, Content]
"""Contents by path within the folder."""


def project_file(name: str) -> str:
    """A file of the native runtime."""
    return (PROJECT / name).read_text("utf-8")


def template(name: str) -> str:
    """A file that is exported as it is."""
    return resources.files(__package__).joinpath("templates").joinpath(name).read_text("utf-8")
