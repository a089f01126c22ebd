"""The designs that the benchmarks measure: the built-in boards, and one variant."""

from __future__ import annotations

from dataclasses import replace

from convloom.boards import load_board
from convloom.contract.hardware import Board

SINGLE_CLOCK = "pynq-z2-single-clock"
"""The same array without twin passes. Lanes cannot then share DSPs, so there are half as many."""


def load(name: str) -> Board:
    """A built-in board, or the variant."""
    if name != SINGLE_CLOCK:
        return load_board(name)
    board = load_board("pynq-z2")
    accelerator = replace(board.accelerator, twin_passes=0, twin_lanes=0, lanes=8)
    return replace(board, name=name, accelerator=accelerator)
