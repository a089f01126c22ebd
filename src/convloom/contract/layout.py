"""How tensors, coefficients and tables lie in memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convloom.contract.arithmetic import (
    COEFFICIENTS,
    TABLE_ENTRIES,
    Integers,
    OutputStage,
    activation_bytes,
    join_activation_bytes,
)
from convloom.contract.hardware import Accelerator

Bytes = NDArray[np.uint8]

RECORD = tuple(
    (coefficient, byte)
    for coefficient in sorted(COEFFICIENTS, key=lambda each: each.stages.start)
    for byte in range(coefficient.size_bytes)
)
"""The bytes of a channel's coefficient record, in the order in which a lane needs them."""
RECORD_BYTES = len(RECORD)
TABLE_BYTES = 4 * TABLE_ENTRIES

# What each byte of a record is worth in each coefficient, and each coefficient's range.
_BYTE_WEIGHTS = np.array(
    [[256**byte * (c is other) for other in COEFFICIENTS] for c, byte in RECORD], np.int64
)
_LEAST = np.array([[c.limits[0]] for c in COEFFICIENTS], np.int64)
_SPANS = np.array([[1 << c.bits] for c in COEFFICIENTS], np.int64)


@dataclass(frozen=True)
class MapLayout:
    """A feature map's layout: [channel block][row][column][byte][channel].

    A channel block is as many channels as a word has bytes. An 8-bit map has one byte a value. A
    16-bit map has its high byte, then its low byte less 128. With `pixels`, the map is instead an
    image as cameras give it: [row][column][channel], unsigned. A map of few channels may be
    *folded*: each word then holds `fold` neighbouring pixels of a row, in equal shares.
    """

    channels: int
    height: int
    width: int
    bits: int
    word_bytes: int
    pixels: bool = False
    fold: int = 1

    @property
    def folded(self) -> MapLayout:
        """The plain map that has the same bytes: one whose pixels are this one's words."""
        if self.fold == 1:
            return self
        return replace(self, channels=self.word_bytes, width=self.width // self.fold, fold=1)

    @property
    def blocks(self) -> int:
        """The number of channel blocks."""
        return -(-self.channels // self.word_bytes)

    @property
    def pixel_bytes(self) -> int:
        """The stride from one column to the next, or from one word of a folded map."""
        return self.channels if self.pixels else self.word_bytes * self.bits // 8

    @property
    def row_bytes(self) -> int:
        """The stride from one row to the next."""
        return self.width // self.fold * self.pixel_bytes

    @property
    def block_bytes(self) -> int:
        """The stride from one channel block to the next, in whole words."""
        return -(-self.height * self.row_bytes // self.word_bytes) * self.word_bytes

    @property
    def size_bytes(self) -> int:
        """The size of the whole map."""
        return self.blocks * self.block_bytes

    def pack(self, values: Integers) -> Bytes:
        """The bytes of a (1, channels, height, width) map."""
        packed = np.zeros(self.size_bytes, np.uint8)
        if self.pixels:
            packed[: values.size] = values[0].transpose(1, 2, 0).reshape(-1).view(np.uint8) ^ 128
            return packed
        share = self.word_bytes // self.fold
        whole = np.zeros((self.blocks * share, self.height, self.width), values.dtype)
        whole[: self.channels] = values[0]
        blocked = whole.reshape(self.blocks, share, -1).transpose(0, 2, 1)
        blocked = blocked.reshape(self.blocks, -1, self.word_bytes)
        packed[:] = np.stack(activation_bytes(blocked)[::-1], axis=2).reshape(-1).view(np.uint8)
        return packed

    def unpack(self, packed: Bytes) -> Integers:
        """The inverse of `pack`, as a new array."""
        if self.pixels:
            image = (packed[: self.height * self.row_bytes] ^ np.uint8(128)).view(np.int8)
            return image.reshape(1, self.height, self.width, -1).transpose(0, 3, 1, 2).copy()
        parts = np.asarray(packed[: self.size_bytes]).view(np.int8)
        parts = parts.reshape(self.blocks, -1, self.bits // 8, self.word_bytes)
        blocked: Integers = parts[:, :, 0]
        if self.bits == 16:
            blocked = join_activation_bytes(parts[:, :, 1], blocked)
        blocked = blocked.reshape(self.blocks, self.height * self.width, -1)
        whole = blocked.transpose(0, 2, 1).reshape(1, -1, self.height, self.width)
        return whole[:, : self.channels].copy()


def lane_group_words(accelerator: Accelerator) -> int:
    """The words that hold a coefficient record for each lane of the output stage."""
    return -(-accelerator.lanes * RECORD_BYTES // accelerator.word_bytes)


def block_coefficient_words(accelerator: Accelerator) -> int:
    """The words that one output instruction takes from the coefficient queue."""
    return lane_group_words(accelerator) * accelerator.inputs // accelerator.lanes


def pack_coefficients(stage: OutputStage, accelerator: Accelerator) -> Bytes:
    """A row of coefficient records for each channel block. Padding channels output zero.

    A lane group's records are interleaved: the first byte of each, then the second, and so on.
    """
    channels, lanes = len(stage.bias), accelerator.lanes
    blocks = -(-channels // accelerator.inputs)
    records = np.zeros((blocks * accelerator.inputs, RECORD_BYTES), np.uint8)
    for at, (coefficient, byte) in enumerate(RECORD):
        records[:channels, at] = getattr(stage, coefficient.name).astype(np.int64) >> 8 * byte & 255
    group_bytes = lane_group_words(accelerator) * accelerator.word_bytes
    groups = np.zeros((len(records) // lanes, group_bytes), np.uint8)
    groups[:, : lanes * RECORD_BYTES] = (
        records.reshape(-1, lanes, RECORD_BYTES).swapaxes(1, 2).reshape(len(groups), -1)
    )
    return groups.reshape(blocks, -1)


def unpack_coefficients(packed: Bytes, accelerator: Accelerator) -> dict[str, Any]:
    """The coefficients of one channel block, by name."""
    groups = packed.reshape(accelerator.inputs // accelerator.lanes, -1)
    used = groups[:, : accelerator.lanes * RECORD_BYTES].reshape(len(groups), RECORD_BYTES, -1)
    records = used.swapaxes(1, 2).reshape(-1, RECORD_BYTES)
    raw = (records.astype(np.int64) @ _BYTE_WEIGHTS).T
    values = (raw - _LEAST) % _SPANS + _LEAST
    return {c.name: row for c, row in zip(COEFFICIENTS, values, strict=True)}


def pack_table(knots: Integers) -> Bytes:
    """For each interval, its first knot and its rise, as int16."""
    entries = np.stack([knots[:-1], np.diff(knots.astype(np.int32))], axis=1)
    return entries.astype("<i2").reshape(-1).view(np.uint8)


def unpack_table(packed: Bytes) -> Integers:
    """The inverse of `pack_table`."""
    entries = packed.view("<i2").reshape(-1, 2).astype(np.int32)
    return np.append(entries[:, 0], entries[-1].sum())
