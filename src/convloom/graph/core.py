"""Tensors, operators, nodes and the graph that joins them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.errors import Error, ModelError

Array = NDArray[Any]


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


class Operator(ABC):
    """A frozen dataclass with typed fields, a shape rule and a reference kernel.

    Fields are numbers, strings, enums, arrays, tuples and other such dataclasses, so that a
    program file can store any operator without code of its own.
    """

    @abstractmethod
    def infer(self, *inputs: TensorType) -> TensorType:
        """The result's type. Raises `ModelError` if the inputs do not suit the operator."""

    @abstractmethod
    def run(self, *inputs: Array) -> Array:
        """The result, computed plainly. The inputs are left as they are."""

    def macs(self, *inputs: TensorType) -> int:
        """The multiply-accumulates of a convolution or matrix product; others count none."""
        return 0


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
        _ = self.types

    @cached_property
    def types(self) -> dict[str, TensorType]:
        """The type of every tensor."""
        types = dict(self.inputs)
        for node in self.nodes:
            where = f"node {node.name!r} ({type(node.op).__name__})"
            for name in node.inputs:
                if name not in types:
                    raise ModelError(f"{where} reads {name!r}, which no earlier node makes")
            if node.output in types:
                raise ModelError(f"{where} makes {node.output!r}, which exists already")
            try:
                types[node.output] = node.op.infer(*(types[name] for name in node.inputs))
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

    def macs(self, node: Node) -> int:
        """The multiply-accumulates of one node."""
        return node.op.macs(*(self.types[name] for name in node.inputs))
