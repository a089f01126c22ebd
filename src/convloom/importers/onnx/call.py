"""What the function that imports one operator has to work with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_count, check_shape
from convloom.graph.builder import Builder, Namer
from convloom.graph.core import Array, Operator
from convloom.graph.ops.elementwise import Constant
from convloom.graph.ops.layout import Reshape, Slice, from_front
from convloom.graph.ops.rounding import FakeQuantize
from convloom.importers.onnx.file import FileNode, OnnxFile
from convloom.limits import NODES

Value = str | Array
"""A tensor of the graph, by name, or a constant."""

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Context:
    """What the nodes of one import share."""

    file: OnnxFile
    builder: Builder
    fresh_name: Namer
    """Names a tensor as neither the file nor the builder has named one."""
    needed: set[str] = field(default_factory=set)
    """The file's tensors that something reads."""
    grids: dict[str, FakeQuantize] = field(default_factory=dict)
    """How each of the file's tensors of integers was rounded, by its name there."""


class Call:
    """One node of the file."""

    def __init__(self, context: Context, node: FileNode, inputs: Sequence[Value | None]) -> None:
        self.file, self.grids, self.opset = context.file, context.grids, context.file.opset
        self.node, self.inputs = node, inputs
        self.unread = self.file.attributes(node)
        """The attributes that the operator's function has not looked at."""
        self._attributes, self._context, self._builder = dict(self.unread), context, context.builder

    def with_inputs(self, inputs: Sequence[Value | None], **attributes: Any) -> Call:
        """The same node on other values, with any `attributes` in the place of its own."""
        other = copy(self)
        other.inputs, other._attributes = inputs, self._attributes | attributes
        return other

    def wants(self, index: int) -> bool:
        """Whether something reads an optional output."""
        return index < len(self.node.outputs) and self.node.outputs[index] in self._context.needed

    def get(self, name: str, default: T) -> T:
        """An attribute."""
        self.unread.pop(name, None)
        value: T = self._attributes.get(name, default)
        return value

    def need(self, name: str) -> Any:
        """An attribute that has no default."""
        if name not in self._attributes:
            raise ModelError(f"it lacks the attribute {name}")
        return self.get(name, None)

    def only(self, name: str, supported: object) -> None:
        """Refuse an attribute unless it is absent or has this value."""
        if (value := self.get(name, supported)) != supported:
            raise ModelError(f"{name}={value} is not supported, only {supported}")

    def input(self, index: int = 0) -> Value:
        """An input that must be there."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is None:
            raise ModelError(f"it lacks input {index}")
        return value

    def has(self, index: int) -> bool:
        """Whether an optional input is given. An empty constant stands for none."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return isinstance(value, str) or (value is not None and value.size > 0)

    def constant(self, index: int) -> Array:
        """An input that must not depend on the model's input."""
        value = self.input(index)
        if isinstance(value, str):
            raise ModelError(f"its input {self.node.inputs[index]!r} must be a constant")
        return value

    def weights(self, index: int) -> Array:
        """A constant input, as finite float32."""
        values = self.constant(index).astype(np.float32)
        if not np.isfinite(values).all():
            raise ModelError(f"its input {self.node.inputs[index]!r} is not finite throughout")
        return values

    def sizes(self, index: int) -> list[int]:
        """A constant input that lists sizes or axes."""
        values = self.constant(index)
        check_count(values.size, NODES, "it lists {} sizes or axes")
        return [int(value) for value in values.flat]

    def integers(self, index: int, attribute: str = "") -> list[int] | None:
        """A list that newer opsets give as an input, and older ones as an attribute."""
        return self.sizes(index) if self.has(index) else self.get(attribute, None)

    def shape(self, value: Value | None = None) -> tuple[int, ...]:
        """A value's shape; by default, the first input's."""
        value = self.input() if value is None else value
        return self._builder.shape(value) if isinstance(value, str) else value.shape

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, or of a tensor of this rank, counted from the front."""
        return from_front(axis, len(self.shape()) if rank is None else rank)

    def reserve(self, shape: Sequence[int], dtype: type = np.float32) -> None:
        """Call this before making a constant that the file does not hold."""
        check_shape(shape)
        self.file.allowance.spend(math.prod(shape) * max(np.dtype(dtype).itemsize // 4, 1))

    def emit(self, op: Operator, *inputs: Value) -> str:
        """Append a node to the graph, and return its tensor."""
        tensors = [self.tensor(value) for value in inputs]
        return self._builder.add(self.node.name, op, *tensors, output=self._fresh_name())

    def tensor(self, value: Value) -> str:
        """A value as a tensor of the graph."""
        if isinstance(value, str):
            return value
        constant = Constant(np.asarray(value, np.float32))
        return self._builder.add(f"{self.node.name}_constant", constant, output=self._fresh_name())

    def _fresh_name(self) -> str:
        return self._context.fresh_name(f"{self.node.outputs[0]}_step")

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """A value in another shape."""
        if tuple(shape) == self.shape(value):
            return value
        return self.emit(Reshape(tuple(shape)), value)

    def crop(self, value: Value, axis: int, start: int, stop: int) -> Value:
        """A range of one axis."""
        if (start, stop) == (0, self.shape(value)[axis]):
            return value
        return self.emit(Slice(axis, start, stop), value)


Importer = Callable[[Call], Value | list[Value]]
"""Emits the nodes of one operator, and returns its output or outputs."""
