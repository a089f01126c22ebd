"""Memories, and the windows and accesses that instructions make in them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convloom.compiler.loop_nests import Tensor
from convloom.contract.isa import Region
from convloom.contract.layout import MapLayout

_MOST_RUNS = (1 << 16) - 1


class Space(IntEnum):
    """A memory that instructions can conflict in. Those in DRAM have their region's number."""

    SCRATCH = int(Region.SCRATCH)
    INPUT = int(Region.INPUT)
    OUTPUT = int(Region.OUTPUT)
    CHIP = 4
    TABLE = 5


class Place(NamedTuple):
    """A word of a memory."""

    space: Space
    word: int


class Access(NamedTuple):
    """`runs` runs of `words` words, `step` apart."""

    space: Space
    start: int
    words: int
    runs: int = 1
    step: int = 0

    def of(self, per_word: NDArray[np.int32]) -> NDArray[np.int32]:
        """A view of these words' entries in an array that has one for each word of the memory."""
        size = per_word.itemsize
        shape, strides = (self.runs, self.words), (self.step * size, size)
        return np.ndarray(shape, per_word.dtype, per_word, self.start * size, strides)


class Box(NamedTuple):
    """A part of a map."""

    blocks: range
    rows: range
    columns: range

    def holds(self, other: Box) -> bool:
        """Whether all of another box lies in this one."""
        return all(
            a.start <= b.start and b.stop <= a.stop for a, b in zip(self, other, strict=True)
        )


@dataclass(frozen=True)
class View:
    """Where a box of a map lies in one memory."""

    space: Space
    box: Box
    start_bytes: int
    block_bytes: int
    row_bytes: int
    layout: MapLayout

    @classmethod
    def whole(cls, tensor: Tensor, home: Place) -> View:
        """A tensor whose root lies at `home`."""
        layout = tensor.layout
        box = Box(range(layout.blocks), range(layout.height), range(layout.width))
        row_bytes, block_bytes = layout.row_bytes, layout.block_bytes
        if home.space is Space.CHIP:
            row_bytes, block_bytes = tensor.pitches(layout.height, layout.width)
        start = home.word * layout.word_bytes + tensor.first_block * block_bytes
        return cls(home.space, box, start, block_bytes, row_bytes, layout)

    @classmethod
    def window(cls, tensor: Tensor, box: Box, word: int) -> View:
        """A place on chip for a box of a tensor, with each byte where it is in its word in DRAM."""
        layout = tensor.layout
        row_bytes, block_bytes = tensor.pitches(len(box.rows), len(box.columns))
        first = box.rows.start * layout.row_bytes + box.columns.start * layout.pixel_bytes
        start = word * layout.word_bytes + first % layout.word_bytes
        return cls(Space.CHIP, box, start, block_bytes, row_bytes, layout)

    def address(self, block: int, row: int, column: int) -> int:
        """The first byte of a pixel."""
        return (
            self.start_bytes
            + (block - self.box.blocks.start) * self.block_bytes
            + (row - self.box.rows.start) * self.row_bytes
            + (column - self.box.columns.start) * self.layout.pixel_bytes
        )

    def cover(self, box: Box) -> Access:
        """In each block, all words from the box's first pixel to its last."""
        blocks, rows, columns = box
        word_bytes = self.layout.word_bytes
        start = self.address(blocks[0], rows[0], columns[0]) // word_bytes
        stop = -(-self.address(blocks[0], rows[-1], columns[-1] + 1) // word_bytes)
        step = self.block_bytes // word_bytes if len(blocks) > 1 else 0
        return Access(self.space, start, stop - start, len(blocks), step)


def copies(dram: View, chip: View, box: Box) -> Iterator[tuple[Access, Access]]:
    """The few strided transfers that move a box: each as its access in DRAM and on chip."""
    blocks, rows, columns = box
    word_bytes = dram.layout.word_bytes
    full_rows = len(columns) == dram.layout.width and dram.row_bytes == chip.row_bytes
    if full_rows or dram.row_bytes % word_bytes or len(rows) <= len(blocks):
        for part in [rows] if full_rows else [range(row, row + 1) for row in rows]:
            for at in range(0, len(blocks), _MOST_RUNS):
                piece = Box(blocks[at : at + _MOST_RUNS], part, columns)
                yield dram.cover(piece), chip.cover(piece)
        return
    for block in blocks:
        for at in range(0, len(rows), _MOST_RUNS):
            row = Box(range(block, block + 1), rows[at : at + 1], columns)
            runs = len(rows[at : at + _MOST_RUNS])
            there, here = (
                view.cover(row)._replace(runs=runs, step=view.row_bytes // word_bytes)
                for view in (dram, chip)
            )
            yield there, here
