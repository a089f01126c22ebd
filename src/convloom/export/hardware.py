"""Everything that takes a board's accelerator to a bitstream, and then onto the board."""

from __future__ import annotations

import re
from functools import cache

from convloom.boards.zynq import Zynq
from convloom.contract.hardware import Board
from convloom.export import linux
from convloom.export.contents import Files, template
from convloom.export.notebook import notebook
from convloom.export.registers import register_header, register_page
from convloom.export.wrapper import CORE, WRAPPER, wrap
from convloom.gateware.cached import design_verilog

REFERENCE_MHZ = 100
"""The processor's clock to the FPGA, which every board can make exactly."""
PROCESSORS = {"xc7": "zynq", "xcup": "zynqmp"}


def hardware_files(board: Board, zynq: Zynq | None) -> Files:
    """The Verilog and its registers. A Zynq adds the design around them."""
    core = cache(lambda: design_verilog(board))  # It takes a while.
    files: Files = {
        f"rtl/{CORE}.v": core,
        f"rtl/{WRAPPER}.v": lambda: wrap(core(), board.accelerator),
        "rtl/clock.xdc": _clock_constraints(board),
        "registers.md": register_page(board.accelerator),
        "convloom_registers.h": register_header(),
    }
    if zynq is None:
        return files
    return files | {
        "build.tcl": _build_script(board, zynq),
        "constraints.xdc": template("constraints.xdc"),
        "convloom.ipynb": notebook(),
        "linux/convloom.dtso": linux.overlay(board, zynq, REFERENCE_MHZ * 10**6),
        "linux/convloom-memory.dtso": linux.memory_overlay(board, zynq),
        "linux/convloom.bif": linux.boot_image(board),
        "linux/load.sh": template("load.sh"),
    }


def _clock_constraints(board: Board) -> str:
    """The periods are whole picoseconds, and one is exactly twice the other."""
    clocks = ("aclk", "aclk_2x")[: 1 + board.accelerator.twin_passes]
    tick_ns = round(1000 / board.clock_mhz / len(clocks), 3)
    lines = ["# For synthesising the accelerator alone. In a design, it inherits its clock."]
    for name, ticks in zip(clocks, range(len(clocks), 0, -1), strict=True):
        lines.append(f"create_clock -name {name} -period {ticks * tick_ns:.3f} [get_ports {name}]")
    return "\n".join([*lines, ""])


def _build_script(board: Board, zynq: Zynq) -> str:
    settings = {
        "name": board.name,
        "part": zynq.part,
        "board_part": zynq.board_part,
        "processor": PROCESSORS[board.part.family],
        "reference_mhz": REFERENCE_MHZ,
        "clock_mhz": f"{board.clock_mhz:.3f}",
        "ticks": 1 + board.accelerator.twin_passes,
        "control_address": f"{zynq.control_address:#010x}",
        "address_bits": board.accelerator.address_bits,
    }
    lines = "\n".join(f"set board({key}) {_quote(str(text))}" for key, text in settings.items())
    return template("build.tcl").replace("# SETTINGS", lines)


def _quote(text: str) -> str:
    """The text as one quoted Tcl word, in ASCII, in which Tcl substitutes nothing."""

    def escape(found: re.Match[str]) -> str:
        # Vivado's Tcl 8.5 knows only 16-bit escapes.
        units = found[0].encode("utf-16-be").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units)

    return '"' + re.sub(r"[^\w .:*/+-]", escape, text, flags=re.ASCII) + '"'
