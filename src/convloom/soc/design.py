"""An SoC's generated sources and its firmware, from the cache."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from convloom.boards.litex import Litex, has_soc
from convloom.contract.hardware import Board
from convloom.errors import UsageError
from convloom.export.registers import register_header
from convloom.extras import require
from convloom.native.sources import PROJECT
from convloom.soc import software
from convloom.toolcache import cached_files, digest, package_version, run_tool

FIRMWARE = "firmware.bin"
DEFAULT_ADDRESS = Litex.ip_address
CLOCKS_MHZ = 50, 100
"""Around the 75 MHz at which litex-boards runs this DDR3."""
PACKAGES = "litex", "migen", "litedram", "liteeth", "litex_boards", "pythondata_cpu_vexriscv"

_HERE = Path(__file__).parent


def require_litex() -> None:
    """Raise unless the extra is installed."""
    for package in PACKAGES:
        if find_spec(package) is None:
            require(package, "litex")


def check_board(board: Board) -> None:
    """Raise unless the ECPIX-5's SoC can hold this board's accelerator."""
    if not has_soc(board):
        raise UsageError(
            f"the SoC is an ECP5's, and this program is for {board.name}: run it with --backend "
            "rtl, or compile it with --board ecpix-5"
        )
    if not CLOCKS_MHZ[0] <= board.clock_mhz <= CLOCKS_MHZ[1]:
        raise UsageError(
            f"clock_mhz is {board.clock_mhz:g}, but the SoC's DDR3 needs a clock from "
            f"{CLOCKS_MHZ[0]} to {CLOCKS_MHZ[1]} MHz"
        )
    if board.accelerator.port_bytes > 16:
        raise UsageError("port_bytes must be at most 16, which is a burst of the SoC's DDR3")


def soc_files(
    board: Board,
    address: str = DEFAULT_ADDRESS,
    *,
    simulated: bool,
    on_build: Callable[[], None] | None = None,
) -> dict[str, bytes]:
    """The SoC around the accelerator's Verilog, and the `FIRMWARE`."""
    check_board(board)
    require_litex()
    compiler = run_tool("GCC", [software.find_compiler(), "--version"])
    request = {"accelerator": asdict(board.accelerator), "clock_hz": round(board.clock_mhz * 1e6)}
    request |= {"address": address, "simulated": simulated}
    sources = [_HERE / "memory_map.py", _HERE / "software.py", *_HERE.glob("gateware/*.py")]
    sources += [*software.SOURCES.glob("*.*"), *PROJECT.rglob("*.[ch]")]
    versions = [package_version(package) for package in PACKAGES]

    def make(folder: Path) -> list[Path]:
        if on_build is not None:
            on_build()
        run_tool(
            "LiteX", [sys.executable, "-m", "convloom.soc.gateware", json.dumps(request)], folder
        )
        return sorted((folder / "out").iterdir())

    key = digest(request, compiler, versions, register_header(), *sorted(sources))
    return cached_files("soc", key, make)
