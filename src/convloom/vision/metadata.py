"""Pre- and post-processing as text, for a model file's keys and values."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from convloom.errors import Error, FileError
from convloom.vision.postprocess import Postprocess
from convloom.vision.preprocess import Preprocess

TRAINED_ON_KEY = "convloom.trained_on"
"""The digests of the images that `finetune` trained on, with spaces between."""
_VERSION = 1
_KEYS = {"convloom.preprocess": Preprocess, "convloom.postprocess": Postprocess}


def to_metadata(preprocess: Preprocess | None, postprocess: Postprocess | None) -> dict[str, str]:
    """Entries from which `from_metadata` gives both back."""
    return {
        key: json.dumps({"version": _VERSION, **asdict(step)}, default=lambda each: each.tolist())
        for key, step in zip(_KEYS, (preprocess, postprocess), strict=True)
        if step is not None
    }


def from_metadata(
    metadata: Mapping[str, str], source: str
) -> tuple[Preprocess | None, Postprocess | None]:
    """What the entries of the file `source` hold. Other keys are ignored."""
    before, after = (
        _read(metadata[key], kind, f"{source}: the metadata entry {key}")
        if key in metadata
        else None
        for key, kind in _KEYS.items()
    )
    return before, after


def _read(text: str, kind: type, where: str) -> Any:
    try:
        stored = json.loads(text)
        if not isinstance(stored, dict) or "version" not in stored:
            raise ValueError("it has no version")
        if (version := stored.pop("version")) == _VERSION:
            return _typed(stored, kind, kind.__name__)
    except (Error, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise FileError(f"{where} is damaged ({error}). Write the model again") from error
    raise FileError(
        f"{where} has the version {version!r}, and this convloom reads {_VERSION}: upgrade convloom"
    )


def _typed(value: Any, kind: Any, name: str) -> Any:
    """A JSON value as the annotated type. The types' own nesting bounds the recursion."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        assert parts[1:] == (NoneType,)
        return None if value is None else _typed(value, parts[0], name)
    if origin is tuple and isinstance(value, list):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(_typed(*pair, name) for pair in zip(value, kinds, strict=True))
    elif isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        if unknown := value.keys() - hints.keys():
            raise ValueError(f"{name} has no field {min(unknown)!r}")
        return kind(**{key: _typed(item, hints[key], key) for key, item in value.items()})
    elif np.ndarray in (origin, kind) or "NDArray" in str(origin):
        return np.array(_typed(value, tuple[tuple[float, ...], ...], name), np.float32)
    elif kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    elif kind in (bool, int, str) and type(value) is kind:
        return value
    raise ValueError(f"{name} cannot be {str(value)[:40]}")
