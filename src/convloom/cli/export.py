"""`convloom hardware` and `convloom export`."""

from __future__ import annotations

import logging
from pathlib import Path

from convloom.api.loading import is_program
from convloom.api.upgrading import with_current_instructions
from convloom.boards.description import read_board_file
from convloom.cli.console import Bars, note, say, say_json
from convloom.cli.text import shell_path
from convloom.errors import UsageError
from convloom.export.folder import write_design, write_program
from convloom.export.hardware import PROCESSORS, hardware_files
from convloom.export.program import c_name, exported_linears, program_files
from convloom.files import user_path
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.runtime.loom.file import read_program


def hardware(name: str, output: str, as_json: bool) -> None:
    """Writes a board's design, and says what to do with it."""
    board, zynq = read_board_file(name)
    folder, files = user_path(output), hardware_files(board, zynq)
    with Bars() as bars:
        bars.work(f"generating the Verilog of {board.name}", 0, 0)
        removed = write_design(folder, files, board.accelerator)
    _note_removed(removed)
    steps = {}
    if zynq is None:
        note(
            f"{name} has no [zynq] table, so there is no Vivado design, overlay or notebook. "
            "For a Zynq, copy that table from a built-in board's file"
        )
    else:
        steps = _next_steps(name, folder, PROCESSORS[board.part.family])
    if as_json:
        say_json({"board": board.name, "folder": str(folder), "files": list(files), "next": steps})
        return
    say(f"Wrote to {folder}: {', '.join(files)}")
    for heading, commands in steps.items():
        say()
        say(f"{heading}:")
        for command in commands:
            say(f"  {command}")
    if steps:
        say()
        say("This design has not been through Vivado, and nothing has run on a board.")


def _note_removed(files: list[str]) -> None:
    if files:
        note(f"removed what no longer belongs, of an earlier export: {', '.join(files)}")


def _next_steps(board: str, folder: Path, processor: str) -> dict[str, list[str]]:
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


def export(source: str, output: str, as_json: bool) -> None:
    """Writes a program and the driver as C, and names what is left for the user's code to do."""
    if not is_program(source):
        raise UsageError(f"{source} is not a program: export takes what convloom compile writes")
    stored, name = read_program(source), c_name(Path(source).stem)
    if (program := with_current_instructions(stored)) is not stored:
        logging.getLogger("convloom").warning(
            "%s is for version %d of the instruction set, and this export is for version %d. It "
            "needs a bitstream from this convloom, of the board file that it was compiled for",
            *(source, stored.isa_version, program.isa_version),
        )
    folder, files = user_path(output), program_files(program, name)
    _note_removed(write_program(folder, files, program.board.accelerator, name, user_path(source)))
    linears = {
        node.output: f"linears[{index}]" + (f", then {op.activation}" if op.activation else "")
        for index, (node, op) in enumerate(exported_linears(program))
    }
    left = [
        {"name": node.name, "op": type(node.op).__name__, "exported": linears.get(node.output)}
        for node in program.host_nodes
        if not isinstance(node.op, Quantize | Dequantize)
    ]
    if as_json:
        symbol = f"{name}_program"
        say_json({"folder": str(folder), "files": list(files), "symbol": symbol, "host": left})
        return
    say(f"Wrote to {folder}: {', '.join(files)}")
    say(f"Compile convloom.c, and include {name}_program.h, which defines {name}_program.")
    if program.preprocess is not None:
        say(f"Your code prepares the image: {program.preprocess}.")
    if left:
        say("Your code runs these operators:")
    for each in left:
        where = f": its weights are {each['exported']}" if each["exported"] else ""
        say(f"  {each['name']} ({each['op']}){where}")
