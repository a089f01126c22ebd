"""Matrices that the accelerator can hold as maps, and the nodes that make them on demand.

Each value of each matrix has a number of its own. Running a model's reshapes, transposes and slices
on those numbers shows which block of which matrix a tensor holds, however it was spelled.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from convloom.graph.core import Array, Graph, Node, Operator
from convloom.graph.ops.elementwise import ChannelScale
from convloom.graph.ops.layout import Slice
from convloom.graph.rewriting import Names
from convloom.partition.products import MapTranspose


class NoMapError(Exception):
    """A tensor's values do not lie as those of any map that the accelerator can make."""


Size = tuple[int, int] | None
"""The shape to give a map's pixels, should that be free to choose."""
Maker = Callable[[bool, float, Size], str]
"""Makes a map of a matrix, transposed or not, times a factor."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """Its values are numbered row by row, from `first`."""

    first: int
    shape: tuple[int, int]
    make: Maker
    either_way: bool = False
    """Whether it is as easily made transposed, and times any factor. A product is."""

    @property
    def numbers(self) -> Array:
        """The number of each value."""
        return self.first + np.arange(math.prod(self.shape), dtype=np.int64).reshape(self.shape)


class Block(NamedTuple):
    """A part of a matrix, as a map. Its channels are the rows, or if `transposed` the columns."""

    matrix: Matrix
    channels: range
    pixels: range
    transposed: bool

    @property
    def turned(self) -> Block:
        """The same values, with channels for pixels."""
        return Block(self.matrix, self.pixels, self.channels, not self.transposed)

    @property
    def is_direct(self) -> bool:
        """Whether it is a run of the channels of a map that needs no transposition."""
        all_pixels = len(self.pixels) == self.matrix.shape[not self.transposed]
        return all_pixels and (self.matrix.either_way or not self.transposed)


class Matrices:
    """The matrices of one graph. `nodes` grows by whatever is needed to make a map."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.types = dict(graph.types)
        self._names = Names(graph)
        self._all: list[Matrix] = []
        self.map_of = cache(self._map_of)

    def new(self, shape: tuple[int, int], make: Maker, *, either_way: bool = False) -> Matrix:
        """A matrix with numbers of its own."""
        first = self._all[-1].first + math.prod(self._all[-1].shape) if self._all else 0
        self._all.append(Matrix(first, shape, cache(make), either_way))
        return self._all[-1]

    def add(self, stem: str, role: str, op: Operator, *inputs: str) -> str:
        """Append a node, and give its result's name."""
        name = self._names.fresh(stem, role)
        self.types[name] = op.infer(*(self.types[each] for each in inputs))
        self.nodes.append(Node(name, op, inputs, name))
        return name

    def owners(self, numbers: Array) -> Array:
        """For each value, a number that is the same within one matrix."""
        return np.searchsorted([matrix.first for matrix in self._all], numbers, side="right")

    def owner(self, number: int) -> Matrix:
        """The matrix that a value lies in."""
        return self._all[bisect.bisect(self._all, number, key=lambda each: each.first) - 1]

    def block(self, numbers: Array) -> Block:
        """The block whose channels and pixels are the rows and columns of these numbers."""
        matrix = self.owner(int(numbers[0, 0]))
        corner, (height, width) = (
            divmod(int(numbers[0, 0]) - matrix.first, matrix.shape[1]),
            numbers.shape,
        )
        for transposed in (False, True):
            (top, left), whole = (
                (corner[::-1], matrix.numbers.T) if transposed else (corner, matrix.numbers)
            )
            if np.array_equal(whole[top : top + height, left : left + width], numbers):
                return Block(
                    matrix, range(top, top + height), range(left, left + width), transposed
                )
        raise NoMapError

    def _map_of(self, block: Block, factor: float = 1.0, size: Size = None) -> str:
        """The name of a map that holds a block, times a factor."""
        matrix, channels, _, transposed = block
        if not block.is_direct:
            if not block.turned.is_direct:
                raise NoMapError
            source = self.map_of(block.turned, factor)
            return self.add(
                source, "transposed", MapTranspose(size or (1, len(block.pixels))), source
            )
        name = matrix.make(transposed, factor if matrix.either_way else 1.0, size)
        if len(channels) < matrix.shape[transposed]:
            name = self.add(name, "slice", Slice(1, channels.start, channels.stop), name)
        if factor != 1 and not matrix.either_way:
            scale = np.full(len(channels), factor, np.float32)
            name = self.add(name, "scaled", ChannelScale(scale, np.zeros_like(scale)), name)
        return name
