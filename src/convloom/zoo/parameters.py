"""Where a zoo classifier's parameters come from: a safetensors file, or a seed."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Protocol

import numpy as np

from convloom.errors import FileError, ModelError
from convloom.extras import require
from convloom.files import read_bytes
from convloom.graph.core import Array

_FLOAT_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


class Parameters(Protocol):
    """Arrays under the names of a PyTorch state dict."""

    def take(self, name: str, *shape: int) -> Array:
        """A float32 array, which must have this shape."""

    def classes(self, classifier: str) -> int:
        """The number of outputs of the layer of this name."""


class Safetensors:
    """The parameters in a file."""

    def __init__(self, path: Path, network: str) -> None:
        safetensors = require("safetensors")
        self._misfit = f"{path} does not hold the weights of {network}"
        try:
            self._tensors = dict(safetensors.deserialize(read_bytes(path)))
        except safetensors.SafetensorError as error:
            raise FileError(
                f"{path} is truncated, or is no safetensors file ({error}). "
                "Fetch it again, or save the state dict with safetensors"
            ) from error

    def _entry(self, name: str) -> tuple[tuple[int, ...], str, bytes]:
        if name not in self._tensors:
            raise ModelError(f"{self._misfit}: it lacks {name!r}. Use torchvision's names")
        entry = self._tensors[name]
        return tuple(entry["shape"]), entry["dtype"], entry["data"]

    def take(self, name: str, *shape: int) -> Array:
        """A float32 array, which must have this shape. Each is taken once."""
        found, dtype, content = self._entry(name)
        if found != shape:
            raise ModelError(f"{self._misfit}: {name!r} is {found}, and must be {shape}")
        if dtype == "BF16":
            values = (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
        elif dtype in _FLOAT_TYPES:
            values = np.frombuffer(content, _FLOAT_TYPES[dtype]).astype(np.float32)
        else:
            raise ModelError(f"{self._misfit}: {name!r} is {dtype}, and must be float")
        if not np.isfinite(values).all():
            raise ModelError(f"{self._misfit}: {name!r} has values that are not finite")
        del self._tensors[name]
        return values.reshape(shape)

    def classes(self, classifier: str) -> int:
        """The number of outputs of the layer of this name."""
        return math.prod(self._entry(f"{classifier}.bias")[0])

    def check_all_taken(self) -> None:
        """Refuse the file of a deeper network, whose first layers have the same names."""
        spare = sorted(name for name in self._tensors if not name.endswith("num_batches_tracked"))
        if spare:
            raise ModelError(f"{self._misfit}: {len(spare)} tensors are spare, as {spare[0]!r} is")


class Seeded:
    """Untrained parameters that keep each layer's output at about the size of its input."""

    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)

    def take(self, name: str, *shape: int) -> Array:
        """A float32 array that suits the parameter of this name."""
        if len(shape) > 1:
            weight = self._random.standard_normal(shape, np.float32)
            return weight * np.float32(math.sqrt(1.5 / math.prod(shape[1:])))
        if name.endswith((".weight", ".running_var")):
            return self._random.uniform(0.8, 1.2, shape).astype(np.float32)
        return self._random.normal(0, 0.1, shape).astype(np.float32)

    def classes(self, classifier: str) -> int:
        """ImageNet's class count."""
        return 1000
