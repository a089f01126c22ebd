"""`convloom export`."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

from convloom import __version__
from convloom.api.loading import is_program, load
from convloom.api.model import Model
from convloom.api.upgrading import with_current_instructions
from convloom.cli.console import Bars, note, say, say_json
from convloom.cli.options import LoadFlags
from convloom.cli.text import shell_path
from convloom.errors import UsageError
from convloom.export.contents import Files
from convloom.export.folder import is_own, write_network
from convloom.export.network import board_network, cpu_network
from convloom.export.program import c_name, exported_linears, program_files
from convloom.export.project import network_of, project_files, simulator_files
from convloom.files import user_path
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.runtime.program import Program


def note_removed(files: list[str]) -> None:
    """Names the files that a new export has displaced."""
    if files:
        note(f"removed what no longer belongs, of an earlier export: {', '.join(files)}")


def export(
    source: str, flags: LoadFlags, output: str, backend: str, rtl: bool, as_json: bool
) -> None:
    """Writes a network as data, with the native runtime's project."""
    if backend not in ("board", "cpu"):
        raise UsageError(f"export's --backend is board or cpu, not {backend!r}")
    if backend == "board" and not is_program(source):
        raise UsageError(
            f"{source} is not a program: compile it for a board first, or give --backend cpu"
        )
    if rtl and backend != "board":
        raise UsageError("--rtl simulates a board's accelerator: drop it, or drop --backend cpu")
    network, name = load(source, **asdict(flags)), c_name(Path(source).stem)
    program = _upgraded(source, network) if backend == "board" else None
    if program is None:
        files: Files = {}
        data = cpu_network(network.graph, network.preprocess, network.postprocess)
    else:
        files = program_files(program, name) | (simulator_files(program.board) if rtl else {})
        data = board_network(program)
    own = [network_of(name), *(file for file in files if is_own(file, name))]
    files |= {network_of(name): data} | project_files(name, __version__)
    folder, accelerator = user_path(output), program.board.accelerator if program else None
    with Bars() as bars:
        bars.work("writing the files", 0, 0)
        note_removed(write_network(folder, files, accelerator, name, user_path(source)))
    if network.preprocess is None or network.postprocess is None:
        lacking = "images" if network.preprocess is None else "results other than its outputs"
        flag = "--mean and --std" if network.preprocess is None else "--head"
        note(f"the export knows nothing of {source}'s {lacking}: for those, give {flag}")
    if as_json:
        facts = {"backend": backend, "folder": str(folder), "files": list(files)}
        say_json(facts | {"network": own[0]} | (_driver_facts(program, name) if program else {}))
        return
    say(f"Wrote to {folder}: {', '.join(own)}, and the runtime's CMake project. Next:")
    say(f"  cd {shell_path(folder)}")
    say("  cmake -S . -B build && cmake --build build")
    say(f"  build/convloom-run IMAGE.ppm{' --rtl' * rtl}")


def _upgraded(source: str, stored: Model | Program) -> Program:
    assert isinstance(stored, Program)
    if (program := with_current_instructions(stored)) is not stored:
        logging.getLogger("convloom").warning(
            "%s is for version %d of the instruction set, and this export is for version %d. It "
            "needs a bitstream from this convloom, of the board file that it was compiled for",
            *(source, stored.isa_version, program.isa_version),
        )
    return program


def _driver_facts(program: Program, name: str) -> dict[str, object]:
    """For code that calls the driver itself: the header's symbol, and the host's operators."""
    linears = {
        node.output: f"linears[{index}]" + (f", then {op.activation}" if op.activation else "")
        for index, (node, op) in enumerate(exported_linears(program))
    }
    host = [
        {"name": node.name, "op": type(node.op).__name__, "exported": linears.get(node.output)}
        for node in program.host_nodes
        if not isinstance(node.op, Quantize | Dequantize)
    ]
    return {"symbol": f"{name}_program", "host": host}
