"""Loads the build of the native runtime that Python uses, and declares its calls."""

from __future__ import annotations

import ctypes
import logging
from ctypes import POINTER, c_char_p, c_double, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from convloom.c_libraries import Build
from convloom.errors import MissingToolError
from convloom.native.sources import SOURCES, flags, sources_digest


class Image(ctypes.Structure):
    """`convloom_image`."""

    _fields_ = (
        ("pixels", c_void_p),
        ("width", c_uint32),
        ("height", c_uint32),
        ("stride_bytes", c_size_t),
        ("format", ctypes.c_int),
    )


class CLimits(ctypes.Structure):
    """`convloom_limits`."""

    _fields_ = (("threshold", c_double), ("nms", c_double), ("top", c_uint32))


class Found(ctypes.Structure):
    """`convloom_found`."""

    _fields_ = (
        ("index", c_int32),
        ("label", c_char_p),
        ("score", c_double),
        ("xyxy", c_double * 4),
        ("window", c_int32 * 4),
        ("keypoints", POINTER(c_double)),
        ("corners", POINTER(c_double)),
    )


class Results(ctypes.Structure):
    """`convloom_results`."""

    _fields_ = (
        ("kind", ctypes.c_int),
        ("count", c_uint32),
        ("found", POINTER(Found)),
        ("keypoint_count", c_uint32),
        ("has_masks", c_int32),
        ("text", c_char_p),
        ("width", c_uint32),
        ("height", c_uint32),
        ("cycles", c_uint64),
    )


_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    # The result, then the arguments.
    "binding_open": (c_void_p, c_char_p, c_size_t, c_uint32, POINTER(c_char_p)),
    "binding_close": (None, c_void_p),
    "binding_memory": (POINTER(c_void_p), c_void_p),
    "binding_start": (None, c_void_p, c_uint32),
    "binding_advance": (c_char_p, c_void_p, c_uint32, POINTER(c_int32)),
    "binding_decode": (c_char_p, c_void_p, c_void_p, POINTER(CLimits), POINTER(Results)),
    "binding_mask": (None, c_void_p, c_uint32, c_void_p, c_size_t),
    "binding_classes": (None, c_void_p, c_void_p),
    "loom_resize_bytes": (c_uint64, c_void_p, c_uint32),
    "loom_resize": (None, c_void_p, POINTER(Image), c_void_p, c_void_p, c_void_p),
}


def build() -> Build:
    """How the library is found or compiled."""
    return Build(Path(__file__).parent, "runtime", SOURCES, flags(), sources_digest())


def load(path: Path) -> ctypes.CDLL:
    """The library at a path. Calls into it release the GIL."""
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _FUNCTIONS.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    return library


@cache
def find_library() -> ctypes.CDLL | None:
    """The library or, with a note, None where there is no C compiler to build it."""
    try:
        return load(build().find("the native runtime"))
    except MissingToolError as error:
        logging.getLogger("convloom").warning(
            "the host's work runs in NumPy, which is slower, since convloom was installed without "
            "a C compiler. Install gcc (sudo apt install gcc). It cannot be built now: %s",
            error,
        )
        return None
