"""Runs inside nextpnr, in its own Python, which cannot import convloom.

Each function takes nextpnr's context, and works on JSON files in the working folder.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

FIRST = "!"
"""Put before a cell's name, to change the order in which nextpnr places it."""
HIDDEN = "PACKED_"
"""Put before a cell's type, so that the packer leaves it alone."""


def write_sites(context: Any) -> None:
    """Lists the part's slices, DSPs and block RAMs, with the kind of each."""
    kinds = {"CARRY4": "slicel", "DSP48E1": "dsp", "RAMB36E1": "ram"}
    sites = {}
    for bel in context.getBels():
        site, _, place = bel.rpartition(".")
        if place in kinds:
            has_memory = place == "CARRY4" and context.getBelPinWire(f"{site}.A6LUT", "WE")
            sites[site] = "slicem" if has_memory else kinds[place]
    Path("sites.json").write_text(json.dumps(sites))


def place(context: Any) -> list[tuple[str, str]]:
    """Fixes each cell where the floorplan says. The placer then only checks that this is legal.

    That check no longer knows that the output of a 5LUT which feeds a carry stays inside its slice.
    So those outputs are taken off until `reconnect`, and their nets and cells are returned.
    """
    taken_off = []
    for name, bel in json.loads(Path("floorplan.json").read_text()).items():
        cell = context.cells[name]
        cell.setAttr("BEL", bel)
        cell.type = cell.type.removeprefix(HIDDEN)
        if bel.endswith("5LUT") and "CLK" not in cell.ports:
            taken_off.append((cell.ports["O6"].net.name, name))
            context.disconnectPort(name, "O6")
    return taken_off


def reconnect(context: Any, taken_off: list[tuple[str, str]]) -> None:
    """Restores what `place` took off. By now a 5LUT's output has its true name."""
    for net, name in taken_off:
        context.connectPort(net, name, "O5")


def find_sinks(context: Any) -> dict[str, list[tuple[str, str]]]:
    """For each net, its users with the wire at which each takes it.

    After routing, nextpnr renumbers the inputs of LUTs, and no longer finds their wires. Its own
    SDF then holds estimates for those.
    """
    return {
        name: [
            (user.cell.name.removeprefix(FIRST), context.getBelPinWire(user.cell.bel, user.port))
            for user in net.users
        ]
        for name, net in context.nets
        if net.driver.cell and not net.driver.cell.type.startswith("PSEUDO")
    }


def write_wire_delays(context: Any, sinks: dict[str, list[tuple[str, str]]]) -> None:
    """Adds up the delay along each net to each of its users, in nanoseconds."""
    within_slices = json.loads(Path("within_slices.json").read_text())
    added_ns: dict[str, float] = {}

    def delay_ns(pip: str) -> float:
        switch = pip.partition("/")[2]
        if switch not in added_ns:
            found = (delay for pattern, delay in within_slices if re.search(pattern, switch))
            added_ns[switch] = next(found, 0.0)
        return float(context.getDelayNS(context.getPipDelay(pip).maxDelay())) + added_ns[switch]

    delays: dict[str, dict[str, float]] = {}
    for name, users in sinks.items():
        pips = {wire: bound.pip for wire, bound in context.nets[name].wires}
        reached = {wire: 0.0 for wire, pip in pips.items() if not pip}
        delays[name] = {}
        for cell, sink in users:
            wire, way = sink, []
            while wire not in reached:
                way.append(wire)
                wire = context.getPipSrcWire(pips[wire])
            total = reached[wire]
            for wire in reversed(way):
                total = reached[wire] = total + delay_ns(pips[wire])
            delays[name][cell] = max(round(total, 4), delays[name].get(cell, 0.0))
    Path("wire_delays.json").write_text(json.dumps(delays))
