"""Places blocks in one memory so that no two which live at the same time overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    """`size` units of memory, in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def pack(blocks: Sequence[Block], alignment: int = 1) -> tuple[list[int], int]:
    """Each block's offset and the memory's size, all multiples of `alignment`.

    The largest block goes first, and each takes the lowest place that is free all its life.
    """
    sizes = [-(-block.size // alignment) * alignment for block in blocks]
    offsets: dict[int, int] = {}
    for index in sorted(range(len(blocks)), key=lambda at: (-sizes[at], blocks[at].first)):
        block, place = blocks[index], 0
        busy = [
            (offset, offset + sizes[other])
            for other, offset in offsets.items()
            if blocks[other].first <= block.last and block.first <= blocks[other].last
        ]
        for start, end in sorted(busy):
            if place + sizes[index] <= start:
                break
            place = max(place, end)
        offsets[index] = place
    total = max((offset + sizes[index] for index, offset in offsets.items()), default=0)
    return [offsets[index] for index in range(len(blocks))], total
