"""What the importer of one Caffe layer is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convloom.errors import ModelError
from convloom.graph.window import Window
from convloom.importers.caffe.caffemodel import Blobs
from convloom.importers.caffe.prototxt import Block
from convloom.importers.layered import Layers
from convloom.limits import LAYER_SIZE


@dataclass(frozen=True)
class Mask:
    """A max pool's second top, which says where each value came from."""

    pooled: str
    window: Window


@dataclass
class Call:
    """One layer, with its bottoms."""

    net: Layers
    keys: Block
    """The keys of all its `..._param` blocks together, since forks name those differently."""
    blobs: Blobs
    bottoms: Sequence[str | Mask]
    top_count: int
    notes: list[str]
    used: set[int] = field(default_factory=set)
    """The bottoms that were asked for."""

    def bottom(self, index: int) -> str | Mask:
        """A bottom, which must be there."""
        if index >= len(self.bottoms):
            raise ModelError(f"it needs at least {index + 1} bottoms, not {len(self.bottoms)}")
        self.used.add(index)
        return self.bottoms[index]

    def input(self, index: int = 0) -> str:
        """A bottom that is a tensor."""
        bottom = self.bottom(index)
        if isinstance(bottom, Mask):
            raise ModelError("it reads a pool's mask, which only Upsample and MaxUnpool may")
        return bottom

    def inputs(self) -> list[str]:
        """All bottoms, of which there is at least one."""
        return [self.input(index) for index in range(max(len(self.bottoms), 1))]

    def shape(self, index: int = 0) -> tuple[int, ...]:
        """A bottom's shape."""
        return self.net.shape(self.input(index))

    def axis(self, default: int, key: str = "axis") -> int:
        """An axis of the first bottom. A negative one counts from the end."""
        axis, rank = self.keys.integer(key, default, -LAYER_SIZE), len(self.shape())
        if not -rank <= axis < rank:
            raise self.keys.fault(key, f"is {axis}, and its bottom has {rank} axes")
        return axis % rank


Importer = Callable[[Call], str | Sequence[str | Mask]]
"""Adds a layer's operators, and returns its top or its tops."""
