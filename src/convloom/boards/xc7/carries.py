"""Repacks carry chains in the JSON that nextpnr has packed, so that they take fewer LUTs.

nextpnr feeds both inputs of every carry bit from one LUT site. Where a bit's own logic does not fit
beside the other input, it moves that logic to a second site. But the slice can also take that other
input through its bypass, as Vivado does, which saves a site and a wire on the path.
"""

from __future__ import annotations

import copy
from collections import Counter
from typing import Any

from convloom.boards.xc7.netlist import CARRY, LUT

_SHARED_INPUTS = 5
"""The two LUTs of a site have this many inputs between them."""
_PASS_THROUGH = "$LUT"
"""In the name of a LUT that nextpnr has added."""

_Cell = dict[str, Any]


def _nets(cell: _Cell, direction: str) -> list[int]:
    ports = (port for port, way in cell["port_directions"].items() if way == direction)
    return [net for port in ports for net in cell["connections"][port]]


class _Repacking:
    def __init__(self, cells: dict[str, _Cell]) -> None:
        self.cells = cells
        self.drivers = {net: name for name, cell in cells.items() for net in _nets(cell, "output")}
        self.users = Counter(net for cell in cells.values() for net in _nets(cell, "input"))

    def drop(self, net: int) -> None:
        """Takes a user from a net, and removes the LUT that drives it if that was the last."""
        self.users[net] -= 1
        if not self.users[net] and self.cells[self.drivers[net]]["type"] == LUT:
            for source in _nets(self.cells.pop(self.drivers[net]), "input"):
                self.drop(source)

    def trim(self, carry: _Cell) -> None:
        """Disconnects the top bits that nothing uses."""
        pins = carry["connections"]
        for bit in (3, 2, 1):
            if any(
                self.users[net] for port in (f"O{bit}", f"CO{bit}") for net in pins.get(port, ())
            ):
                return
            for port in (f"S{bit}", f"DI{bit}"):
                for net in pins.get(port, ()):
                    self.drop(net)
            pins |= {
                f"{port}{bit}": [] for port in ("S", "DI", "O", "CO") if f"{port}{bit}" in pins
            }

    def pull_in(self, carry: _Cell, bit: int) -> None:
        """Where a bit's LUT only passes on or inverts another's output, makes it a copy of that."""
        pins = carry["connections"]
        if not (pins.get(f"S{bit}") and pins.get(f"DI{bit}")):
            return
        name, other = (self.drivers[pins[f"{port}{bit}"][0]] for port in ("S", "DI"))
        source, *more = _nets(self.cells[name], "input")
        logic = self.cells[self.drivers[source]]
        if more or not logic["attributes"].get("X_ORIG_TYPE", "").startswith("LUT"):
            return
        if self.users[pins[f"S{bit}"][0]] > 1:
            return
        inputs, beside = _nets(logic, "input"), _nets(self.cells[other], "input")
        if len({*inputs, *beside}) > _SHARED_INPUTS or len(inputs) == _SHARED_INPUTS:
            # The first bit's bypass may bring the carry in.
            if _PASS_THROUGH not in other or (bit == 0 and pins.get("CYINIT")):
                return
            self.users.update(beside)
            self.drop(pins[f"DI{bit}"][0])
            pins[f"DI{bit}"] = beside
            carry["attributes"][f"BYPASS{bit}"] = "1"
        outputs = self.cells[name]["parameters"]["INIT"][-2:]
        own = self.cells[name] = copy.deepcopy(logic)
        own["parameters"]["INIT"] = own["parameters"]["INIT"].translate(
            str.maketrans("10", outputs)
        )
        own["connections"]["O6"] = pins[f"S{bit}"]
        self.users.update(inputs)
        self.drop(source)


def repack_carries(document: dict[str, Any]) -> None:
    """Changes the design in place. The attribute `BYPASSn` marks a bit that uses the bypass."""
    (module,) = document["modules"].values()
    repacking = _Repacking(module["cells"])
    for carry in [cell for cell in module["cells"].values() if cell["type"] == CARRY]:
        repacking.trim(carry)
        for bit in range(4):
            repacking.pull_in(carry, bit)
