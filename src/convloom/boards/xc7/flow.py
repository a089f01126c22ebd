"""Maps, packs, places, routes and times a design for a 7-series part."""

from __future__ import annotations

import csv
import json
import re
import shutil
import subprocess
import tempfile
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from convloom.boards.routing import Routed, TimedPath, harness
from convloom.boards.xc7.carries import repack_carries
from convloom.boards.xc7.delays import Delays
from convloom.boards.xc7.floorplan import floorplan
from convloom.boards.xc7.handover import prepare
from convloom.boards.xc7.names import LIST_REGISTERS, name_registers
from convloom.boards.xc7.netlist import read_netlist
from convloom.boards.xc7.nextpnr import Device, Nextpnr, find_nextpnr
from convloom.boards.xc7.sites import Sites
from convloom.boards.xc7.timing import Analysis, TimingGraph
from convloom.boards.yosys import KEEP_REGISTERS, find_yosys, read_report, run_yosys
from convloom.errors import Error
from convloom.toolcache import cached, digest

_FOLDER = Path(__file__).parent
# Without wide LUTs, every LUT can go anywhere. ABC's script is Yosys's own, but for the wire
# between two LUTs, which takes about 900 ps once routed, where Yosys assumes 300.
_MAPPING = (
    "scratchpad -set abc9.script +&scorr;&sweep;&dc2;&dch,-f,-r;&if,-W,900;&mfs; "
    f"read_verilog -sv design.v; hierarchy -top harness; {LIST_REGISTERS}; {KEEP_REGISTERS}; "
    "synth_xilinx -top harness -flatten -abc9 -nowidelut; "
    "setattr -unset keep_hierarchy; flatten; delete t:$scopeinfo; opt_clean; "
    "tee -q -o cells.json stat -json; blackbox =A:whitebox; write_json net.json"
)
_FAST_CLOCK = "core.aclk_2x"
_REPORTED_PATHS = 10
_MOST_PASSES = 200
"""The router goes on for as long as any wire is wanted twice, so it must be stopped."""


def route(verilog: str, part: str, clock_mhz: float) -> Routed:
    """Place and route for a clock. The seeds are fixed, and the result is cached."""
    nextpnr = find_nextpnr()
    device = nextpnr.device(part)
    yosys, mapper = find_yosys()
    tool, design = f"{mapper} and {nextpnr.version()}", verilog + harness(verilog)

    def run() -> bytes:
        with tempfile.TemporaryDirectory(prefix="convloom-") as name:
            folder = Path(name)
            (folder / "design.v").write_text(design, encoding="utf-8")
            run_yosys(yosys, _MAPPING, folder)
            cells = read_report(folder / "cells.json")["design"]["num_cells_by_type"]
            timing = place_and_route(nextpnr, device, clock_mhz, folder)
        paths = timing.worst_paths(_REPORTED_PATHS) if timing else []
        fmax_mhz = timing and round(1000 / timing.period_ns, 2)
        return json.dumps([cells, fmax_mhz, [asdict(path) for path in paths]]).encode()

    sources = sorted(path for path in _FOLDER.iterdir() if path.suffix in (".py", ".cpp"))
    key = digest(design, tool, part, clock_mhz, *sources)
    cells, fmax_mhz, listed = json.loads(cached("synthesis", f"{key}.json", run).read_bytes())
    paths = tuple(TimedPath(**path) for path in listed)
    return Routed(tool, cells, fmax_mhz, paths[0].steps if paths else None, paths)


def place_and_route(
    nextpnr: Nextpnr, device: Device, clock_mhz: float, folder: Path
) -> Analysis | None:
    """The timing of the folder's `net.json` once it is routed, or None if it does not fit."""

    def run(design: str, *options: str, **hooks: str) -> None:
        command = [*nextpnr.command, *device.options, "--json", design]
        for stage, statement in hooks.items():
            (folder / f"{stage}.py").write_text(f"import hooks\n{statement}\n")
            command += [f"--{stage.replace('_', '-')}", f"{stage}.py"]
        _run_nextpnr([*command, *options], folder, nextpnr.environment | {"PYTHONPATH": "."})

    def write(name: str, content: Any) -> None:
        (folder / name).write_text(json.dumps(content))

    design = read_report(folder / "net.json")
    name_registers(design, read_report(folder / "registers.json"))
    write("net.json", design)
    ports = list(design["modules"]["harness"]["ports"])
    del design
    shutil.copy(_FOLDER / "hooks.py", folder)
    (folder / "pins.xdc").write_text(_pin_constraints(device.pins, ports))
    packing = "-o", "xdc=pins.xdc", "--pack-only", "--write", "packed.json"
    run("net.json", *packing, pre_pack="hooks.write_sites(ctx)")
    design = read_report(folder / "packed.json")
    repack_carries(design)
    netlist, delays = read_netlist(design), Delays(device.timings)
    graph = TimingGraph(netlist, delays, _FAST_CLOCK)
    places = floorplan(netlist, Sites(read_report(folder / "sites.json")), graph)
    if places is None:
        return None
    write("floorplan.json", prepare(design, places))
    write("repacked.json", design)
    del design
    write("within_slices.json", delays.within_slices())
    constraint = f"ctx.addClock({_FAST_CLOCK!r}, {2 * clock_mhz}); " * bool(graph.is_fast.any())
    run(
        *("repacked.json", "--placer", "sa", "--router", "router2"),
        *("--freq", f"{clock_mhz:g}", "--timing-allow-fail"),
        pre_place="taken_off = hooks.place(ctx)",
        pre_route=f"hooks.reconnect(ctx, taken_off); {constraint}sinks = hooks.find_sinks(ctx)",
        post_route="hooks.write_wire_delays(ctx, sinks)",
    )
    wires = read_report(folder / "wire_delays.json")
    return Analysis(graph, np.array([wires[net][cell.name] for net, cell in graph.connections]))


def _pin_constraints(pins: Path, ports: list[str]) -> str:
    """Puts the harness's pins on inputs that can carry a clock."""
    with pins.open(newline="") as file:
        rows = list(csv.DictReader(file))
    usable = [row["pin"] for row in rows if re.search(r"P_T\d_[MS]RCC", row["pin_function"])]
    return "".join(
        f"set_property {name} {value} [get_ports {port}]\n"
        for port, pin in zip(ports, usable, strict=False)
        for name, value in (("LOC", pin), ("IOSTANDARD", "LVCMOS33"))
    )


def _run_nextpnr(command: list[str], folder: Path, environment: dict[str, str]) -> None:
    last_lines: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                last_lines.append(line)
                if found := re.search(rf"iter={_MOST_PASSES} wires=\d+ overused=([1-9]\d*)", line):
                    raise Error(
                        f"the design is too congested to route: after {_MOST_PASSES} passes, "
                        f"{found[1]} wires are still wanted by several nets"
                    )
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise Error(f"nextpnr failed with status {process.returncode}:\n{''.join(last_lines)}")
