"""Writes an SoC's sources and software into `out` in the working folder, for `convloom.soc.design`.

It has a process of its own, since LiteX changes the working folder, the logging and `sys.stderr`.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from litedram.init import get_sdram_phy_c_header
from litex.build.sim.common import sim_special_overrides
from litex.soc.integration import export

from convloom.contract.hardware import Accelerator
from convloom.soc import software
from convloom.soc.gateware.ecpix5 import BoardSoC, SimulatedSoC

_STAMP = re.compile(r"(?m)^(//|#).*(Date|sha1|Auto-[Gg]enerated by).*\n")
_HIERARCHY = re.compile(r"(?m)^[│└].*")
"""Both are comments that differ from run to run."""
_OUT = Path("out")


def _write_headers(soc: Any) -> None:
    settings, base = soc.sdram.controller.settings, soc.mem_regions["csr"].origin
    headers = {
        "mem.h": export.get_mem_header(soc.mem_regions),
        "soc.h": export.get_soc_header(soc.constants),
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, base),
        "sdram_phy.h": get_sdram_phy_c_header(settings.phy, settings.timing, settings.geom),
    }
    Path("generated").mkdir()
    for name, text in headers.items():
        Path("generated", name).write_text(text)


def _simulated_verilog(soc: Any) -> str:
    """With the memories' contents in it, since a library has no folder to read them from."""
    fragment = soc.get_fragment()
    soc.platform.finalize(fragment)
    made = soc.platform.get_verilog(
        fragment, name="soc", special_overrides=sim_special_overrides, regular_comb=False
    )

    def content(found: re.Match[str]) -> str:
        words = made.data_files[found[1]].split()
        return "\n".join(f"{found[2]}[{at}] = 'h{word};" for at, word in enumerate(words))

    return re.sub(r'\$readmemh\("(.+?)", (\w+)\);', content, made.main_source)


def _dram_header(soc: SimulatedSoC) -> str:
    """The PHY's latencies in cycles, and the data sheet's timings in the DRAM's clocks."""
    phy = soc.ddrphy.settings
    values = {"READ_LATENCY": phy.read_latency, "WRITE_LATENCY": phy.write_latency, "CWL": phy.cwl}
    for name in ("tRP", "tRCD", "tRAS", "tWR", "tWTR", "tCCD", "tRFC", "tREFI"):
        clocks, ns = soc.dram.get(name)
        values[name] = int(np.ceil(max(clocks or 0, (ns or 0) * phy.nphases * soc.clk_freq / 1e9)))
    return "".join(f"constexpr int {name} = {value};\n" for name, value in values.items())


def main(accelerator: dict[str, int], clock_hz: int, address: str, simulated: bool) -> None:
    """Everything but the accelerator's own Verilog."""
    soc = (SimulatedSoC if simulated else BoardSoC)(Accelerator(**accelerator), clock_hz, address)
    soc.finalize()
    _write_headers(soc)
    _OUT.mkdir()
    ram = soc.mem_regions["sram"]
    rom = software.boot_rom(Path(), range(ram.origin, ram.origin + ram.size), simulated=simulated)
    soc.init_rom("rom", np.frombuffer(rom + bytes(-len(rom) % 4), "<u4").tolist(), auto_size=False)
    (_OUT / "firmware.bin").write_bytes(software.firmware(Path()))
    shutil.copy(soc.platform.sources[0][0], _OUT / "VexRiscv.v")
    if simulated:
        texts = {"soc.v": _simulated_verilog(soc), "timings.h": _dram_header(soc)}
    else:
        soc.build(build_dir="built", build_name="soc", run=False)
        kept = (path for path in Path("built").iterdir() if path.suffix in (".v", ".lpf", ".init"))
        texts = {path.name: path.read_text() for path in kept}
        texts["csr.csv"] = export.get_csr_csv(soc.csr_regions, soc.constants, soc.mem_regions)
    for name, text in texts.items():
        (_OUT / name).write_text(_HIERARCHY.sub("", _STAMP.sub("", text)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
