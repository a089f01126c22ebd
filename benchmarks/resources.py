"""What each board's design takes, by Yosys, and its clock once it is routed."""

from __future__ import annotations

from typing import Any

import designs

from convloom.boards.synthesis import synthesize

DESIGNS = ("pynq-z2", "kv260", "kv260-small")
ROUTED = ("pynq-z2", designs.SINGLE_CLOCK)


def measure(design: str) -> dict[str, Any]:
    """For UltraScale+, LUTs, flip-flops and delay are those of the 7-series proxy."""
    board = designs.load(design)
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


def routed(name: str) -> dict[str, Any]:
    """The clock of a 7-series board's design, after place and route."""
    board = designs.load(name)
    report = synthesize(board, route=True)
    return {
        "assumed_mhz": board.clock_mhz,
        "routed_mhz": report.fmax_mhz,
        "lut": report.lut,
        "paths": [f"{p.period_ns} ns from {p.start} to {p.end}" for p in report.worst_paths],
        "tool": report.tool,
    }
