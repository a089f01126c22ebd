"""What every operator is lowered to: loop nests that the array runs over its tensors.

A map is stored in *channel blocks*, each with as many channels as a word has bytes. A `Layer` is
cut into a `Group` for each set of output blocks, a group into a `LoopNest` for each lattice of
output pixels, and a nest's sum into a `Term` for each set of weights.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convloom.contract.arithmetic import Integers, OutputStage
from convloom.contract.isa import Mode
from convloom.contract.layout import Bytes, MapLayout


class Padding(NamedTuple):
    """Spare words on chip, which keep the two reads of a twin pass on different banks."""

    banks: int = 0
    """The buffer's banks, if blocks are padded."""
    rows: bool = False


@dataclass(eq=False)
class Tensor:
    """A feature map. A slice or a part of a concatenation lies `within` another, at `first_block`.

    Once a segment is lowered, that other tensor lies within none.
    """

    name: str
    layout: MapLayout
    within: Tensor | None = None
    first_block: int = 0
    unfolded: MapLayout | None = None
    """If the map is folded, its true shape. `layout` is then that of its words."""
    padding: Padding = Padding()  # noqa: RUF009
    """That of a root tensor on chip."""

    @property
    def root(self) -> Tensor:
        """The tensor whose memory this one uses."""
        return self.within or self

    @property
    def root_blocks(self) -> range:
        """Where it lies in its root."""
        return range(self.first_block, self.first_block + self.layout.blocks)

    @property
    def chip_words(self) -> int:
        """The room on chip for all of it."""
        return self.layout.blocks * self.window_words(self.layout.height, self.layout.width)

    def lies_like(self, other: Tensor) -> bool:
        """Whether each pixel lies at the same place in both, so one may overwrite the other."""
        return (self.layout, self.root.padding) == (other.layout, other.root.padding)

    def pitches(self, rows: int, columns: int) -> tuple[int, int]:
        """The bytes from row to row and from block to block, in a window of it on chip."""
        layout, (banks, pads_rows) = self.layout, self.root.padding
        word_bytes, row_bytes = layout.word_bytes, columns * layout.pixel_bytes
        if layout.pixels:
            if columns < layout.width:
                # Rows are loaded one by one in whole words, which must not overlap.
                row_bytes += word_bytes + (layout.row_bytes - row_bytes) % word_bytes
            while pads_rows and not 2 <= row_bytes // word_bytes % banks <= banks - 2:
                row_bytes += word_bytes
            # A window may start anywhere in a word.
            return row_bytes, (rows * row_bytes // word_bytes + 2) * word_bytes
        if pads_rows and row_bytes % (banks * word_bytes) == 0:
            row_bytes += word_bytes
        return row_bytes, (rows * row_bytes // word_bytes | bool(banks)) * word_bytes

    def window_words(self, rows: int, columns: int) -> int:
        """The room on chip for one block of a window that is no larger than this."""
        layout = self.layout
        rows, columns = min(rows, layout.height), min(columns, layout.width)
        words = self.pitches(rows, columns)[1] // layout.word_bytes
        # The rows of an image's narrower window have more slack.
        return words + rows * (2 + self.root.padding.banks) * layout.pixels

    def skip_to_root(self) -> None:
        """Make this tensor, and each one around it, lie directly within the outermost."""
        nested, tensor = [], self
        while tensor.within and tensor.within.within:
            nested.append((tensor, tensor.within))
            tensor = tensor.within
        for inner, outer in reversed(nested):
            inner.within, inner.first_block = outer.within, inner.first_block + outer.first_block


@dataclass(frozen=True, eq=False)
class Term:
    """The source blocks and taps of one part of a loop nest's sum. Pairs are (rows, columns)."""

    blocks: range
    weights: Integers
    """int8, (blocks, kernel rows, kernel columns, words, bytes of a word). In a layer whose weights
    are a map, the last axis has one number: which word of that map it is."""
    origin: tuple[int, int] = (0, 0)
    """The source pixel under the first tap of the loop nest's first pixel."""
    dilation: tuple[int, int] = (1, 1)
    pad_value: Integers | None = None
    """The pad value as a word for each block, if any tap can fall outside the map."""
    word: int = 0
    """Which word of a 16-bit pixel is read: 0 the high bytes, 1 the low."""
    shifts: bool = False
    """Whether the sums so far are shifted right first."""
    reach: int = 1
    """How many neighbouring pixels one tap covers: by one word of an image, or with its history."""
    history: int = 0
    """How many earlier words of its row a pixel takes too. Their weights follow its own."""
    twin: tuple[int, int, int] | None = None
    """The blocks, rows and columns from a pass's first word to its second, if it has one. The
    second's weights and pad word follow the first's."""

    @property
    def kernel(self) -> tuple[int, int]:
        """Taps down and across."""
        return self.weights.shape[1], self.weights.shape[2]

    @property
    def squares(self) -> int:
        """The weight words for one tap: one for each column, or for each diagonal."""
        return int(self.weights.shape[3]) // (1 + self.history) // (2 if self.twin else 1)

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The source rows and columns under one output pixel."""
        (rows, columns), (down, across) = self.kernel, self.dilation
        _, below, beside = self.twin or (0, 0, 0)
        return (rows - 1) * down + below + 1, (columns - 1) * across + beside + self.reach

    @cached_property
    def derived(self) -> dict[object, list[Term]]:
        """Other forms of the same work, which every tile and every trial schedule then shares."""
        return {}

    @cached_property
    def stream(self) -> bytes:
        """What the weight queue must deliver, a block after the other."""
        rows = self.weights.reshape(len(self.blocks), -1)
        whole = rows if self.pad_value is None else np.concatenate([self.pad_value, rows], axis=1)
        return whole.astype(np.int8, copy=False).tobytes()

    def cut(self, rows: int, columns: int) -> list[Term]:
        """The same work, as terms whose kernels are no larger than given."""
        if rows >= self.kernel[0] and columns >= self.kernel[1]:
            return [self]
        if (rows, columns) not in self.derived:
            self.derived[rows, columns] = self._cut(rows, columns)
        return self.derived[rows, columns]

    def _cut(self, rows: int, columns: int) -> list[Term]:
        (y, x), (down, across) = self.origin, self.dilation
        return [
            replace(
                self,
                weights=self.weights[:, top : top + rows, left : left + columns],
                origin=(y + top * down, x + left * across),
                shifts=self.shifts and top == left == 0,
            )
            for top in range(0, self.kernel[0], rows)
            for left in range(0, self.kernel[1], columns)
        ]


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Computes the output pixels `rows` x `columns`, neighbours `stride` source pixels apart."""

    rows: range
    columns: range
    stride: tuple[int, int]
    mode: Mode
    terms: tuple[Term, ...]
    coefficients: Bytes
    """The output stage's records, a row for each output block."""
    word: int | None = None
    """The one word of a 16-bit pixel that it writes, if it copies bytes without arithmetic."""
    stack: int = 1
    """How many output rows it computes at once, on columns that would idle. Its terms then have
    the taps of them all."""

    @cached_property
    def sweeps(self) -> list[list[Term]]:
        """The terms, with those together that can share each window of the source as it streams by:
        the two middle byte products of a 16-bit layer."""
        sweeps = [[self.terms[0]]]
        for before, term in pairwise(self.terms):
            reads = ((t.blocks, t.origin, t.kernel, t.extent) for t in (before, term))
            if term.shifts or term.word == before.word or len(set(reads)) > 1:
                sweeps.append([])
            sweeps[-1].append(term)
        return sweeps


@dataclass(frozen=True, eq=False)
class Group:
    """The output channel blocks that the array's columns compute together."""

    blocks: range
    nests: tuple[LoopNest, ...]


class LayerKind(Enum):
    """What a layer does, by its name in a profile."""

    CONV = "conv"
    DEPTHWISE = "depthwise"
    AVERAGE_POOL = "average pool"
    MAX_POOL = "max pool"
    DATA_MOVEMENT = "move"
    MATRIX_PRODUCT = "matrix product"
    RESIZE = "resize"

    @property
    def copies_bytes(self) -> bool:
        """Whether it passes each byte through the output stage as it is, even at 16 bits."""
        return self in (LayerKind.MAX_POOL, LayerKind.DATA_MOVEMENT)


@dataclass(frozen=True, eq=False)
class Layer:
    """Makes one tensor from a source and perhaps a residual."""

    name: str
    kind: LayerKind
    source: Tensor
    result: Tensor
    groups: tuple[Group, ...]
    macs: int = 0
    residual: Tensor | None = None
    stage: OutputStage | None = None
    """A convolution's. Its coefficients are in the loop nests."""
    shares_source: bool = False
    """Whether all groups read the same window of the source, which is then worth holding."""
    weights: Tensor | None = None
    """The map that is its weights, if any. The weight queue reads it, so it lies in DRAM."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """Its source, its result, and its residual if it has one."""
        return self.source, self.result, *([self.residual] if self.residual else [])

    def residual_spans(self, blocks: range, rows: range, columns: range) -> list[range]:
        """The part of the residual that serves this part of the result, as it may broadcast."""
        assert self.residual
        layout = self.residual.layout
        sizes = zip(
            (layout.blocks, layout.height, layout.width), (blocks, rows, columns), strict=True
        )
        return [range(1) if size == 1 and span else span for size, span in sizes]

    @cached_property
    def nests(self) -> list[LoopNest]:
        """Those of all its groups."""
        return [nest for group in self.groups for nest in group.nests]


@dataclass(eq=False)
class Network:
    """One segment's layers, in order."""

    layers: list[Layer] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    made: list[Tensor] = field(default_factory=list)
    """The result of each of the segment's nodes."""


def positions(lattice: range, span: range) -> range:
    """The positions in `lattice` of its members that lie in `span`."""
    low, high = (-(-(edge - lattice.start) // lattice.step) for edge in (span.start, span.stop))
    return range(max(low, 0), min(high, len(lattice)))
