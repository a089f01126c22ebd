"""What the function that imports one operator has to work with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from convloom.errors import ModelError
from convloom.graph.core import Array, Operator
from convloom.graph.ops.layout import from_front
from convloom.importers.channels_last.flow import NCHW, NHWC, Flow, Order, Tensor, Value
from convloom.limits import LIST_LENGTH

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class FileNode:
    """An operator of the file. Tensors go by name, and an empty name is an input left out."""

    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    guards: tuple[str, ...] = ()
    """Tensors that are missing if the node lies in a branch that is not taken."""
    constant: Callable[[], Array] | None = None
    """Decodes the node's one output, if it is a stored constant."""


@dataclass(frozen=True, eq=False)
class Call:
    """One node, with its inputs."""

    node: FileNode
    inputs: Sequence[Value | None]
    flow: Flow

    def get(self, name: str, default: T) -> T:
        """An attribute, which must be of its default's type."""
        value = self.node.attributes.get(name, default)
        numbers = int | float if isinstance(default, float) else int
        if not isinstance(value, numbers if isinstance(default, int | float) else type(default)):
            raise ModelError(f"its attribute {name} is of the wrong type")
        result: T = type(default)(value)  # type: ignore[call-arg]
        return result

    def need(self, name: str, kind: Callable[[], T]) -> T:
        """An attribute that has no default."""
        if name not in self.node.attributes:
            raise ModelError(f"it lacks the attribute {name}")
        return self.get(name, kind())

    def only(self, name: str, supported: object) -> None:
        """Refuse an attribute unless it is absent or has this value."""
        if (value := self.get(name, supported)) != supported:
            raise ModelError(f"{name}={value} is not supported, only {supported}")

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int = 0) -> Value:
        """An input that must be there."""
        value = self.inputs[index] if -len(self.inputs) <= index < len(self.inputs) else None
        if value is None:
            raise ModelError(f"it lacks input {index}")
        return value

    def constant(self, index: int) -> Array:
        """An input that must not depend on the model's input."""
        value = self.input(index)
        if isinstance(value, Tensor):
            raise ModelError(f"its input {self.node.inputs[index]!r} must be a constant")
        return value

    def weights(self, index: int, rank: int) -> Array:
        """A constant input of so many axes, as finite float32."""
        values, name = self.constant(index), self.node.inputs[index]
        if values.dtype.kind != "f":
            raise ModelError(f"its input {name!r} holds integers, and has no scale")
        if values.ndim != rank or not values.size:
            raise ModelError(f"its input {name!r} needs {rank} axes, and is {values.shape}")
        self.flow.allowance.spend(values.size)
        if not np.isfinite(values := values.astype(np.float32)).all():
            raise ModelError(f"its input {name!r} is not finite throughout")
        return values

    def integers(self, index: int) -> list[int]:
        """A short constant input, flattened."""
        values = self.constant(index)
        if values.dtype.kind not in "iu" or values.size > LIST_LENGTH:
            raise ModelError(f"its input {self.node.inputs[index]!r} must be a few integers")
        return [int(value) for value in values.flat]

    def number(self, index: int) -> float:
        """A constant input of one value."""
        values = self.constant(index)
        if values.size != 1:
            raise ModelError(f"its input {self.node.inputs[index]!r} must be one number")
        return float(values.flat[0])

    def shape(self, value: Value | None = None) -> tuple[int, ...]:
        """A value's shape as the file sees it; by default, the first input's."""
        return self.flow.shape(self.input() if value is None else value)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, or of a tensor of this rank, counted from the front."""
        return from_front(axis, len(self.shape()) if rank is None else rank)

    @property
    def layout(self) -> Order:
        """The order of the node's maps."""
        named = self.get("data_format", "NHWC")
        if named not in ("NHWC", "NCHW"):
            raise ModelError(f"data_format={named} is not supported")
        return NHWC if named == "NHWC" else NCHW

    def map_shape(self, value: Value) -> tuple[int, ...]:
        """A map's batch, channels, height and width."""
        shape = self.shape(value)
        if len(shape) != 4:
            raise ModelError(f"it needs a map of four axes, not a tensor of {shape}")
        return tuple(shape[self.layout.index(axis)] for axis in range(4))

    def on_map(self, op: Operator, value: Value) -> Value:
        """The result of an operator that works on NCHW."""
        self.map_shape(value)
        return self.flow.emit(op, value, order=self.layout)

    def each(self, op: Operator, value: Value) -> Value:
        """The result of an operator that works on one value at a time, in any order."""
        return self.flow.emit(op, value, order=self.flow.order(value))


Importer = Callable[[Call], Value | Sequence[Value | None]]
"""Emits the nodes of one operator, and returns its outputs. One of None is a branch not taken."""
