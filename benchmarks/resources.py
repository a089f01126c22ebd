"""What each board's design takes, by Yosys."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from convloom.boards import load_board
from convloom.boards.synthesis import synthesize

DESIGNS = ("pynq-z2", "zcu102", "kv260", "pynq-z2.no-decoder")


def measure(design: str) -> dict[str, Any]:
    """For UltraScale+, LUTs, flip-flops and delay are those of the 7-series proxy."""
    name, _, variant = design.partition(".")
    board = load_board(name)
    if variant:
        board = replace(board, accelerator=replace(board.accelerator, weight_decoder=0))
    report = synthesize(board)
    logic = report.proxy or report
    return {
        "dsp": report.dsp,
        "bram36": report.bram36,
        "uram": report.uram,
        "lut": logic.lut,
        "lut_share": logic.lut / board.part.lut,
        "ff": logic.ff,
        "logic_delay_ns": logic.logic_delay_ns,
        "fits": report.fits,
        "tool": report.tool,
    }
