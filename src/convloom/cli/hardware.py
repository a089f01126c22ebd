"""`convloom hardware`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

from convloom.boards.description import read_board_file
from convloom.boards.litex import Litex
from convloom.boards.zynq import Zynq
from convloom.cli.console import Bars, note, say, say_json
from convloom.cli.export import note_removed
from convloom.cli.text import shell_path
from convloom.errors import UsageError
from convloom.export.folder import check_design, write_design
from convloom.export.hardware import PROCESSORS, hardware_files
from convloom.files import user_path
from convloom.soc import bitstream
from convloom.soc.design import FIRMWARE


def hardware(name: str, output: str, build: bool, as_json: bool) -> None:
    """Writes a board's design, and says what to do with it."""
    board, around = read_board_file(name)
    folder, built = user_path(output), None
    files = hardware_files(board, around if isinstance(around, Zynq) else None)
    with Bars() as bars:
        if build:
            if not isinstance(around, Litex):
                raise UsageError(
                    f"--build needs a board with a [litex] table, as ecpix-5 has, and {name} has "
                    "none. For a Zynq, leave --build out, and run build.tcl in Vivado"
                )
            check_design(folder, [*files, bitstream.BITSTREAM, FIRMWARE], board.accelerator)
            built = bitstream.build(board, around, lambda step: bars.work(step, 0, 0))
            files |= built.files
        bars.work(f"generating the Verilog of {board.name}", 0, 0)
        removed = write_design(folder, files, board.accelerator)
    note_removed(removed)
    steps, verdict = {}, "Nothing has run on a board."
    if isinstance(around, Zynq):
        steps = _zynq_steps(name, folder, PROCESSORS[board.part.family])
        verdict = "This design has not been through Vivado, and nothing has run on a board."
    elif around is not None:
        steps = _soc_steps(name, folder, around, is_built=build)
    else:
        note(
            f"{name} has no [zynq] table, so there is no Vivado design, overlay or notebook. "
            "For a Zynq, copy that table from a built-in board's file"
        )
    if as_json:
        facts = {"board": board.name, "folder": str(folder), "files": list(files), "next": steps}
        say_json(facts | (_facts(built) if built else {}))
        return
    say(f"Wrote to {folder}: {', '.join(files)}")
    for title, clock in built.clocks.items() if built else ():
        say(f"The {title} clock is {clock.needed:g} MHz, and nextpnr allows {clock.reached:g}.")
    for heading, commands in steps.items():
        say()
        say(f"{heading}:")
        for command in commands:
            say(f"  {command}")
    if steps:
        say()
        say(verdict)


def _facts(built: bitstream.Built) -> dict[str, Any]:
    clocks = {name: asdict(clock) for name, clock in built.clocks.items()}
    return {"clocks_mhz": clocks, "cells": built.cells, "tool": built.tool}


def _soc_steps(board: str, folder: Path, litex: Litex, *, is_built: bool) -> dict[str, list[str]]:
    board, program = shell_path(board), shell_path(folder / "net.loom")
    build = f"convloom hardware --board {board} -o {shell_path(folder)} --build"
    return ({} if is_built else {"Build the SoC's bitstream": [build]}) | {
        "Load it over USB, and run a network over Ethernet": [
            f"openFPGALoader -b ecpix5 {shell_path(folder / bitstream.BITSTREAM)}",
            f"convloom compile MODEL --board {board} --calibration DIR -o {program}",
            f"convloom run {program} photo.jpg --backend board --device {litex.ip_address}",
        ]
    }


def _zynq_steps(board: str, folder: Path, processor: str) -> dict[str, list[str]]:
    run = "convloom run net.loom photo.jpg --backend board"
    return {
        "Compile a network, and build the bitstream": [
            f"convloom compile MODEL --board {shell_path(board)} --calibration DIR "
            f"-o {shell_path(folder / 'net.loom')}",
            f"cd {shell_path(folder)}",
            "vivado -mode batch -source build.tcl",
        ],
        "On PYNQ, as root, with net.loom, convloom.bit and convloom.hwh": [
            "convloom doctor --self-test --bitstream convloom.bit",
            f"{run} --bitstream convloom.bit",
        ],
        "Or, for plain Linux": [
            f"bootgen -w -arch {processor} -image linux/convloom.bif -process_bitstream bin",
            "dtc -@ -I dts -O dtb -o linux/convloom.dtbo linux/convloom.dtso",
            "dtc -@ -I dts -O dtb -o linux/convloom-memory.dtbo linux/convloom-memory.dtso",
        ],
        "Then on that board, as root, with u-dma-buf or booted with convloom-memory.dtbo": [
            "sh linux/load.sh",
            "convloom doctor --self-test",
            run,
        ],
    }
