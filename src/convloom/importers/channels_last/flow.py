"""Builds a graph whose tensors may hold the file's axes in another order.

A tensor is turned only when an operator needs it, so none is turned between two convolutions.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convloom.errors import ModelError
from convloom.graph.builder import Builder, unique_name
from convloom.graph.core import Array, Operator, TensorType
from convloom.graph.ops.elementwise import Constant
from convloom.graph.ops.layout import Reshape, Slice, Transpose
from convloom.graph.ops.ranking import TopK
from convloom.importers.allowance import Allowance

Order = tuple[int, ...]
"""The file's axis i is the graph's axis order[i]."""

NHWC: Order = (0, 2, 3, 1)
NCHW: Order = (0, 1, 2, 3)


@dataclass(frozen=True)
class Tensor:
    """A tensor of the graph, and how the file sees it."""

    name: str
    order: Order
    block: tuple[int, int] = (1, 1)
    """The file sees a map dealt out over the batch in such blocks, as SpaceToBatchND leaves it."""


Value = Tensor | Array
"""A constant always has the file's order."""


def plain(rank: int) -> Order:
    """The order of a tensor that is held as the file sees it."""
    return tuple(range(rank))


def inverse(order: Order) -> Order:
    """The order that undoes this one."""
    return tuple(map(order.index, range(len(order))))


class Flow:
    """A growing graph. An operator whose inputs are all constant is computed at once."""

    def __init__(
        self, inputs: dict[str, TensorType], reserved: Container[str], allowance: Allowance
    ) -> None:
        self.builder, self.allowance = Builder(inputs), allowance
        self.scope = ""
        """The name for the nodes that are emitted next."""
        self.made: dict[str, tuple[Operator, tuple[str, ...]]] = {}
        """Each tensor's operator and inputs, in order."""
        self.positions: set[str] = set()
        """The tensors that hold the results of an arg max."""
        self.grids: set[tuple[int, ...]] = set()
        """The batch, height and width of each NHWC map so far."""
        self._reserved = reserved
        self._counts: Counter[str] = Counter()
        self._turned: dict[tuple[str, Order], str] = {}

    def shape(self, value: Value) -> tuple[int, ...]:
        """A value's shape as the file sees it."""
        if not isinstance(value, Tensor):
            return value.shape
        held = self.builder.shape(value.name)
        if value.block != (1, 1):
            rows, columns = value.block
            held = held[0] * rows * columns, held[1], held[2] // rows, held[3] // columns
        return tuple(held[axis] for axis in value.order)

    def order(self, *values: Value) -> Order:
        """The order in which to work on values of one rank: that of the largest tensor."""
        tensors = [value for value in values if isinstance(value, Tensor)]
        if not tensors:
            return plain(len(self.shape(values[0])))
        return max(tensors, key=lambda x: (math.prod(self.shape(x)), x.order == NHWC)).order

    def emit(self, op: Operator, *inputs: Value, order: Order | None = None) -> Value:
        """An operator's result. It sees its inputs, and gives its result, in `order`."""
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        held = [self._held(value, order) for value in inputs]
        arrays = [value for value in held if not isinstance(value, str)]
        if not tensors:
            result = self._computed(op, arrays)
            return result if order is None else result.transpose(order)
        name = self._add(self.scope, op, *map(self.tensor, held))
        made = Tensor(name, order or plain(len(self.builder.shape(name))), tensors[0].block)
        if order == NHWC:
            self.grids.add(self.shape(made)[:3])
        return made

    def tensor(self, held: str | Array) -> str:
        """A name in the graph, for a constant too."""
        if isinstance(held, str):
            return held
        self.allowance.spend(held.size)
        return self._add(f"{self.scope}_constant", Constant(np.array(held, np.float32, order="C")))

    def arranged(self, x: Tensor, order: Order) -> Tensor:
        """The same tensor, held in another order."""
        if len(order) != len(x.order):
            raise ModelError(f"it needs a tensor of {len(order)} axes, not one of {self.shape(x)}")
        turn = tuple(x.order[axis] for axis in inverse(order))
        if turn == plain(len(turn)):
            return x
        if (x.name, turn) not in self._turned:
            shape = self.builder.shape(x.name)
            op: Operator = Transpose(turn)
            # The quantizer knows a photo by the transpose that follows the input.
            if _keeps_sequence(shape, turn) and x.name not in self.builder.inputs:
                op = Reshape(tuple(shape[axis] for axis in turn))
            name = self._turned[x.name, turn] = self._add(f"{self.scope}_turn", op, x.name)
            self._turned[name, inverse(turn)] = x.name
        return replace(x, name=self._turned[x.name, turn], order=order)

    def transposed(self, value: Value, axes: Sequence[int]) -> Value:
        """A value whose axis i is its axis axes[i] now. No node is needed."""
        if sorted(axes) != list(plain(len(self.shape(value)))):
            raise ModelError(f"{list(axes)} is not an order of the axes of {self.shape(value)}")
        if not isinstance(value, Tensor):
            return value.transpose(axes)
        return Tensor(value.name, tuple(value.order[axis] for axis in axes))

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        """The same values, in the file's sequence, in another shape."""
        if tuple(shape) == self.shape(value):
            return value
        if math.prod(shape) != math.prod(self.shape(value)):
            raise ModelError(f"cannot reshape {self.shape(value)} to {tuple(shape)}")
        if isinstance(value, Tensor) and _keeps_sequence(
            self.builder.shape(value.name), value.order
        ):
            value = Tensor(value.name, plain(len(value.order)))
        return self.emit(Reshape(tuple(shape)), value)

    def cropped(self, value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        """A range of one axis."""
        if (start, stop, step) == (0, self.shape(value)[axis], 1):
            return value
        order = self.order(value)
        return self.emit(Slice(order[axis], start, stop, step), value, order=order)

    def dealt(self, value: Value) -> Value:
        """A value with the work done that SpaceToBatchND put off."""
        if not isinstance(value, Tensor) or value.block == (1, 1):
            return value
        batch, channels, height, width = self.builder.shape(value.name)
        rows, columns = value.block
        size = height // rows, width // columns
        x = self.reshaped(
            Tensor(value.name, NCHW), (batch, channels, size[0], rows, size[1], columns)
        )
        x = self.reshaped(
            self.transposed(x, (3, 5, 0, 1, 2, 4)), (rows * columns * batch, channels, *size)
        )
        return self.transposed(x, value.order)

    def _held(self, value: Value, order: Order | None) -> str | Array:
        if isinstance(value, Tensor):
            return self.arranged(value, order or plain(len(value.order))).name
        return value if order is None else value.transpose(inverse(order))

    def _computed(self, op: Operator, arrays: Sequence[Array]) -> Array:
        types = [TensorType(array.shape, array.dtype.name) for array in arrays]
        result = op.checked_result(*types)
        if hasattr(op, "window"):
            raise ModelError("its map is a constant: fold the graph's constants first")
        if not isinstance(op, Reshape):
            self.allowance.spend(sum(math.prod(each.shape) for each in (result, *types)))
            self.allowance.spend(op.macs(*types))
        return np.asarray(op.run(*arrays))

    def _add(self, node: str, op: Operator, *inputs: str) -> str:
        wanted = unique_name(f"{self.scope}_step{len(self.made)}", self._reserved)
        self._counts[node] += 1
        node += f"_{self._counts[node]}" if self._counts[node] > 1 else ""
        name = self.builder.add(node, op, *inputs, output=wanted)
        shape = self.builder.shape(name)
        if 0 in shape:
            raise ModelError(f"it makes an empty tensor, of {shape}")
        self.made[name] = op, inputs
        moves = isinstance(op, Reshape | Transpose)
        if isinstance(op, TopK) or (moves and inputs[0] in self.positions):
            self.positions.add(name)
        return name


def _keeps_sequence(shape: Sequence[int], turn: Order) -> bool:
    """Whether a transpose moves only axes of length one."""
    long = [axis for axis in turn if shape[axis] > 1]
    return long == sorted(long)
