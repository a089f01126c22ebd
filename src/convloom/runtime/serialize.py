"""Turns dataclasses into JSON values and array bytes, and back, without running stored code."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from convloom.errors import UsageError
from convloom.runtime.container import ALIGNMENT_BYTES

_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


class UnknownTypeError(Exception):
    """A stored type, member or field that this release does not have."""


def encode(value: Any, types: Mapping[str, type], arrays: bytearray) -> Any:
    """The JSON form of `value`, whose arrays are appended to `arrays`."""

    def inner(item: Any) -> Any:
        return encode(item, types, arrays)

    name = type(value).__name__
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if type(value) is tuple:
        return [inner(item) for item in value]
    if type(value) is list:
        return {"list": [inner(item) for item in value]}
    if type(value) is dict:
        return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name in _DTYPES:
        arrays += bytes(-len(arrays) % ALIGNMENT_BYTES)
        stored = {"array": len(arrays), "dtype": value.dtype.name}
        arrays += np.asarray(value, value.dtype.newbyteorder("<")).tobytes()
        return stored | {"shape": list(value.shape) if isinstance(value, np.ndarray) else None}
    if types.get(name) is type(value):
        if isinstance(value, Enum):
            return {"type": name, "member": value.name}
        if is_dataclass(value):
            values = {f.name: inner(getattr(value, f.name)) for f in fields(value) if f.init}
            return {"type": name, "fields": values}
    raise UsageError(f"a program file cannot hold a {type(value).__module__}.{name}")


def decode(stored: Any, types: Mapping[str, type], arrays: memoryview) -> Any:
    """The inverse of `encode`. Arrays are read-only views of `arrays`."""

    def inner(item: Any) -> Any:
        return decode(item, types, arrays)

    if isinstance(stored, list):
        return tuple(inner(item) for item in stored)
    if not isinstance(stored, dict):
        return stored
    if "float" in stored:
        return float(stored["float"])
    if "list" in stored:
        return [inner(item) for item in stored["list"]]
    if "dict" in stored:
        return {inner(key): inner(item) for key, item in stored["dict"]}
    if "array" in stored:
        return _array(stored["array"], stored["dtype"], stored["shape"], arrays)
    name = stored["type"]
    if name not in types:
        raise UnknownTypeError(name)
    kind: Any = types[name]
    if issubclass(kind, Enum):
        if stored["member"] not in kind.__members__:
            raise UnknownTypeError(f"{name}.{stored['member']}")
        return kind[stored["member"]]
    if unknown := stored["fields"].keys() - {field.name for field in fields(kind)}:
        raise UnknownTypeError(f"{name}.{min(unknown)}")
    return kind(**{key: inner(item) for key, item in stored["fields"].items()})


def _array(offset_bytes: int, dtype: str, shape: list[int] | None, arrays: memoryview) -> Any:
    if dtype not in _DTYPES:
        raise UnknownTypeError(f"arrays of {dtype}")
    if min(shape or [0]) < 0:
        raise ValueError(f"an array has the shape {shape}")
    little_endian = np.dtype(dtype).newbyteorder("<")
    values = np.frombuffer(arrays, little_endian, math.prod(shape or []), offset_bytes)
    return values[0] if shape is None else values.reshape(shape)
