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


def disconnect(context: Any) -> list[tuple[str, str]]:
    """Takes off the output of each 5LUT that feeds a carry chain, and lists those nets and cells.

    A packed design that is read from JSON has lost the mark by which nextpnr knows that such an
    output stays inside its slice, and legal placements would be refused.
    """
    taken_off = [
        (name, net.driver.cell.name)
        for name, net in context.nets
        if net.driver.cell
        and "BEL" in net.driver.cell.attrs
        and net.driver.cell.attrs["BEL"].strip().endswith("5LUT")
        and {(user.cell.type, user.port[:2]) for user in net.users} == {("CARRY4", "DI")}
    ]
    for _, cell in taken_off:
        context.disconnectPort(cell, "O6")
    return taken_off


def reconnect(context: Any, taken_off: list[tuple[str, str]]) -> None:
    """Restores what `disconnect` took off. By now a 5LUT's output has its true name."""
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
