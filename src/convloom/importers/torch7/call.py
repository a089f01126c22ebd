"""What the importer of one Torch7 module is given."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array
from convloom.graph.window import Window
from convloom.importers.layered import Layers
from convloom.importers.torch7.reader import Table, Tensor
from convloom.limits import LAYER_SIZE

Value: TypeAlias = "str | tuple[Value, ...]"
"""A tensor, or a table of values."""


@dataclass
class Call:
    """One module, with its input."""

    net: Layers
    module: Table
    value: Value
    pools: dict[Any, tuple[str, Window]]
    """The input and the window of each max pool so far, by its module and by its indices."""

    def input(self) -> str:
        """The input, which must be a tensor."""
        if not isinstance(self.value, str):
            raise ModelError(f"it takes a tensor, not a table of {len(self.value)}")
        return self.value

    def table(self) -> tuple[Value, ...]:
        """The input, which must be a table."""
        if isinstance(self.value, str):
            raise ModelError("it takes a table, not a tensor")
        return self.value

    def inputs(self) -> list[str]:
        """The input, which must be a table of tensors."""
        tensors = [value for value in self.table() if isinstance(value, str)]
        if not tensors or len(tensors) != len(self.table()):
            raise ModelError("it takes a table of tensors only")
        return tensors

    def shape(self) -> tuple[int, ...]:
        """The input's shape."""
        return self.net.shape(self.input())

    def has(self, key: str) -> bool:
        """Whether a field is there, and is no empty tensor."""
        value = self.module.fields.get(key)
        return value is not None and not (isinstance(value, Tensor) and 0 in value.shape)

    def flag(self, key: str, default: bool) -> bool:
        """A switch, by Lua's idea of truth."""
        return self.module.fields[key] is not False if self.has(key) else default

    def number(self, key: str, default: float | None = None) -> float:
        """A number. Without a default, the field must be there."""
        value = self.module.fields[key] if self.has(key) else default
        if not isinstance(value, float | int) or not math.isfinite(value):
            raise ModelError(f"its field {key} must be a finite number")
        return float(value)

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        """A whole number of at least `least`."""
        value = self.number(key, default)
        if not value.is_integer() or not least <= value <= LAYER_SIZE:
            raise ModelError(f"its field {key} must be whole, from {least} to {LAYER_SIZE}")
        return int(value)

    def signed(self, key: str, default: int | None = None) -> int:
        """A whole number of either sign."""
        return self.integer(key, default, -LAYER_SIZE)

    def axis(self, key: str, rank: int, frame_rank_key: str = "") -> int:
        """An axis, counted from one. If another field gives a frame's rank, it skips the batch."""
        axis = self.signed(key)
        batched = self.has(frame_rank_key) and self.signed(frame_rank_key) == rank - 1
        result = rank + axis if axis < 0 else axis - 1 + batched
        if not 0 <= result < rank:
            raise ModelError(f"its {key} is {axis}, and its input has {rank} axes with the batch")
        return result

    def array(self, key: str, *shape: int) -> Array:
        """A tensor in float32, which must fit `shape` if that is given."""
        tensor = self.module.fields.get(key)
        if not isinstance(tensor, Tensor) or not self.has(key):
            raise ModelError(f"its tensor {key} is missing or empty")
        with np.errstate(all="ignore"):
            values = tensor.array().astype(np.float32, order="C")
        if shape and values.size != math.prod(shape):
            raise ModelError(
                f"its {key} is {values.shape}, and its input needs {shape}. If the network takes "
                "another size, give that with --size"
            )
        if not np.isfinite(values).all():
            raise ModelError(f"its {key} is not all finite: the file is damaged")
        return values.reshape(shape or values.shape)


Importer = Callable[[Call], Value]
"""Adds a module's operators, and returns its result."""
