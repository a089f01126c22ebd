"""Turns dataclasses into JSON values and array bytes, and back, without running stored code."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from convloom import limits
from convloom.errors import UsageError
from convloom.nesting import nests_too_deep
from convloom.runtime.container import ALIGNMENT_BYTES

_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_WHOLE = (int, np.integer, np.bool_)
_NUMBERS: dict[type, tuple[type, ...]] = {
    bool: _WHOLE,
    int: _WHOLE,
    float: (*_WHOLE, float, np.floating),
}
_MOST_AXES = 32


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


def parse(description: bytes) -> Any:
    """The JSON form that a text spells."""
    if nests_too_deep(text := description.decode()):
        raise ValueError(f"it nests deeper than the limit of {limits.NESTING}")
    return json.loads(text)


def decode(stored: Any, types: Mapping[str, type], arrays: memoryview) -> Any:
    """The inverse of `encode`. Arrays are read-only views of `arrays`."""
    return _Decoder(types, arrays).value(stored)


class _Decoder:
    def __init__(self, types: Mapping[str, type], arrays: memoryview) -> None:
        self._types, self._arrays = types, arrays
        self._unclaimed_bytes = len(arrays)

    def value(self, stored: Any) -> Any:
        inner = self.value
        if isinstance(stored, list):
            return tuple(map(inner, stored))
        if not isinstance(stored, dict):
            return stored
        if "float" in stored:
            return float(stored["float"])
        if "list" in stored:
            return list(map(inner, stored["list"]))
        if "dict" in stored:
            return {inner(key): inner(item) for key, item in stored["dict"]}
        if "array" in stored:
            return self._array(stored["array"], stored["dtype"], stored["shape"])
        name = stored["type"]
        if name not in self._types:
            raise UnknownTypeError(name)
        kind: Any = self._types[name]
        if issubclass(kind, Enum):
            if stored["member"] not in kind.__members__:
                raise UnknownTypeError(f"{name}.{stored['member']}")
            return kind[stored["member"]]
        hints = _hints(kind)
        if unknown := stored["fields"].keys() - hints.keys():
            raise UnknownTypeError(f"{name}.{min(unknown)}")
        values = {key: inner(item) for key, item in stored["fields"].items()}
        for key, value in values.items():
            if not _conforms(value, hints[key]):
                raise ValueError(f"{name}.{key} cannot be {reprlib.repr(value)}")
        return kind(**values)

    def _array(self, offset_bytes: int, dtype: str, shape: list[int] | None) -> Any:
        if dtype not in _DTYPES:
            raise UnknownTypeError(f"arrays of {dtype}")
        sides, little_endian = shape or [], np.dtype(dtype).newbyteorder("<")
        if len(sides) > _MOST_AXES or not all(type(n) is int and n >= 0 for n in sides):
            raise ValueError(f"an array has the shape {reprlib.repr(shape)}")
        # Arrays that shared their bytes could make a small file stand for any amount of work.
        self._unclaimed_bytes -= math.prod(sides) * little_endian.itemsize
        if self._unclaimed_bytes < 0:
            raise ValueError(f"its arrays need more than the {len(self._arrays):,} bytes it has")
        values = np.frombuffer(self._arrays, little_endian, math.prod(sides), offset_bytes)
        return values[0] if shape is None else values.reshape(shape)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind) if field.init}


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a value will do for a field. NumPy's numbers and Python's do for each other."""
    if hint in _NUMBERS:
        return isinstance(value, _NUMBERS[hint]) or (
            isinstance(value, np.ndarray) and isinstance(value[()], _NUMBERS[hint])
        )
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if kind is tuple and isinstance(value, tuple | list):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_conforms, value, parts))
    if kind is dict and isinstance(value, dict):
        return all(all(map(_conforms, pair, parts)) for pair in value.items())
    if kind is np.ndarray:
        return isinstance(value, np.ndarray | np.generic)
    return hint is Any or not isinstance(kind, type) or isinstance(value, kind)
