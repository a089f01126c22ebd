"""Tensors, operators, nodes and the graph that joins them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from convloom import limits
from convloom.errors import Error, ModelError
from convloom.graph.bounds import check_count, check_nodes, check_shape

Array = NDArray[Any]


def as_array(values: Any, dtype: Any = None) -> Array:
    """`np.asarray`, but what records a kernel's NumPy calls for the C runtime goes on doing so."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__array_ufunc__"):
        return np.asarray(values, dtype)
    recorded: Array = values if dtype is None else values.astype(dtype)
    return recorded


@dataclass(frozen=True)
class TensorType:
    """A static shape and a NumPy type name. Feature maps are (1, channels, height, width)."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    @property
    def size_bytes(self) -> int:
        """The size of the tensor when dense."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"


def check_inputs(inputs: dict[str, TensorType]) -> None:
    """Raise if one of a network's inputs is past the limits."""
    for tensor in inputs.values():
        check_shape(tensor.shape, "its input")


class Operator(ABC):
    """A frozen dataclass with typed fields, a shape rule and a reference kernel.

    Fields are numbers, strings, enums, arrays, tuples and other such dataclasses, so that a
    program file can store any operator without code of its own.
    """

    has_weights: ClassVar[bool] = False
    """Whether it is a convolution or a fully connected layer."""
    takes_doubles: ClassVar[bool] = True
    """Whether `run` also takes float64 where the graph has float32."""

    @property
    def keeps_values(self) -> bool:
        """Whether each value of its result is zero or one of its inputs' values, unchanged."""
        return False

    @abstractmethod
    def infer(self, *inputs: TensorType) -> TensorType:
        """The result's type. Raises `ModelError` if the inputs do not suit the operator."""

    @abstractmethod
    def run(self, *inputs: Array) -> Array:
        """The result, computed plainly. The inputs are left as they are."""

    def macs(self, *inputs: TensorType) -> int:
        """The multiply-accumulates of a convolution or matrix product; others count none."""
        return 0

    @property
    def stored_values(self) -> int:
        """How many values its weights and other arrays hold."""
        return sum(field.size for field in vars(self).values() if isinstance(field, np.ndarray))

    def checked_result(self, *inputs: TensorType) -> TensorType:
        """What `infer` gives, unless that or the map that a window pads is past the limits."""
        result = self.infer(*inputs)
        check_shape(result.shape)
        if (window := getattr(self, "window", None)) is not None:
            check_shape(window.padded(inputs[0].shape), "its padded map")
        return result


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator. It makes exactly one tensor."""

    name: str
    op: Operator
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. A graph is verified as it is made."""

    inputs: dict[str, TensorType]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def __post_init__(self) -> None:
        for name in self.outputs:
            if name not in self.types:
                raise ModelError(f"nothing in the graph makes its output {name!r}")
        values = {name: math.prod(tensor.shape) for name, tensor in self.types.items()}
        if sum(values.values()) > limits.LIVE_VALUES:
            what, hint = "the network holds {} values at one time", "use a smaller input or network"
            check_count(self.peak(values), limits.LIVE_VALUES, what, hint)

    def peak(self, sizes: Mapping[str, int]) -> int:
        """The most that the tensors take at one time, if each goes after its last reader."""
        readers = Counter(self.outputs)
        readers.update(name for node in self.nodes for name in node.inputs)
        now = most = sum(sizes[name] for name in self.inputs)
        for node in self.nodes:
            now += sizes[node.output]
            most = max(most, now)
            readers.subtract(node.inputs)
            now -= sum(sizes[name] for name in {*node.inputs, node.output} if not readers[name])
        return most

    @cached_property
    def types(self) -> dict[str, TensorType]:
        """The type of every tensor."""
        check_nodes(len(self.nodes))
        check_inputs(self.inputs)
        types = dict(self.inputs)
        for node in self.nodes:
            where = f"node {node.name!r} ({type(node.op).__name__})"
            for name in node.inputs:
                if name not in types:
                    raise ModelError(f"{where} reads {name!r}, which no earlier node makes")
            if node.output in types:
                raise ModelError(f"{where} makes {node.output!r}, which exists already")
            try:
                types[node.output] = node.op.checked_result(*(types[name] for name in node.inputs))
            except Error as error:
                raise type(error)(f"{where}: {error}") from error
        return types

    @cached_property
    def producers(self) -> dict[str, Node]:
        """The node that makes each tensor other than an input."""
        return {node.output: node for node in self.nodes}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that read each tensor, once for each time that they read it."""
        consumers: dict[str, list[Node]] = {name: [] for name in self.types}
        for node in self.nodes:
            for name in node.inputs:
                consumers[name].append(node)
        return consumers

    @cached_property
    def is_quantized(self) -> bool:
        """Whether it has int8 or int16 tensors, as a program's graph does."""
        return any(tensor.dtype in ("int8", "int16") for tensor in self.types.values())

    def run(self, node: Node, *inputs: Array) -> Array:
        """One node's result, by its reference kernel.

        In a quantized graph a float operator works in double precision, and rounds once. Its result
        may decide later integers, and then depends on no order of summing and no library's `exp`.
        """
        if not (self.is_quantized and node.op.takes_doubles) or node.op.keeps_values:
            return node.op.run(*inputs)
        result = node.op.run(
            *(x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs)
        )
        with np.errstate(over="ignore"):
            return as_array(result, self.types[node.output].dtype)

    def macs(self, node: Node) -> int:
        """The multiply-accumulates of one node."""
        return node.op.macs(*(self.types[name] for name in node.inputs))
