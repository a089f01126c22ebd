"""Imports optional packages on demand."""

from __future__ import annotations

import importlib
from typing import Any

from convloom.errors import MissingToolError


def require(module: str, extra: str = "all") -> Any:
    """The module, or an error that gives the line which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.removeprefix("google.").partition(".")[0]
        raise MissingToolError(
            f"this needs the package {package}, which did not import ({error}). "
            f"In convloom's folder, run: pip install '.[{extra}]'"
        ) from error
