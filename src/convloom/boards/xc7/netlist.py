"""The netlist that nextpnr has packed into the part's kinds of cell."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

LUT, FLIP_FLOP, CARRY = "SLICE_LUTX", "SLICE_FFX", "CARRY4"
DSP, RAM18, RAM36 = "DSP48E1_DSP48E1", "RAMB18E1_RAMB18E1", "RAMB36E1_RAMB36E1"
CLOCK_BUFFER = "BUFGCTRL"
_CONSTANTS = ("PSEUDO_GND", "PSEUDO_VCC")
PINS = re.compile(r"PAD|IOB\d+\w*_(IN|OUT)BUF\w*")


@dataclass(eq=False)
class Cell:
    """One cell. `inputs` and `outputs` give the net at each connected port."""

    name: str
    type: str
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    primitive: str = ""
    """What Yosys made, such as `SRL16E` for a LUT that shifts."""
    bypassed: tuple[int, ...] = ()
    """The bits of a carry chain whose `DI` comes through the slice's bypass."""

    @property
    def is_boundary(self) -> bool:
        """Whether it is a pin, the clock buffer or a constant, which nextpnr places by itself."""
        return self.type in (CLOCK_BUFFER, *_CONSTANTS) or bool(PINS.fullmatch(self.type))

    @property
    def is_lut_ram(self) -> bool:
        return self.type == LUT and self.primitive.startswith("RAM")

    @property
    def is_shift_register(self) -> bool:
        return self.type == LUT and self.primitive.startswith("SRL")


class Netlist:
    """The cells, with the driver and the users of each net."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells = [cell for cell in cells if not cell.is_boundary]
        self.drivers = {net: cell for cell in cells for net in cell.outputs.values()}
        self.users: dict[str, list[tuple[Cell, str]]] = {net: [] for net in self.drivers}
        for cell in cells:
            for port, net in cell.inputs.items():
                self.users.setdefault(net, []).append((cell, port))

    def is_constant(self, net: str) -> bool:
        return net not in self.drivers or self.drivers[net].type in _CONSTANTS


def read_netlist(document: dict[str, Any]) -> Netlist:
    """The netlist in the JSON that nextpnr writes."""
    (module,) = document["modules"].values()
    names = {net["bits"][0]: name for name, net in module["netnames"].items()}
    cells = []
    for name, entry in module["cells"].items():
        cell = Cell(name, entry["type"], primitive=entry["attributes"].get("X_ORIG_TYPE", ""))
        cell.bypassed = tuple(bit for bit in range(4) if f"BYPASS{bit}" in entry["attributes"])
        for key, value in entry["parameters"].items():
            if not key.startswith("INIT"):
                cell.parameters[key] = str(int(value, 2)) if set(value) <= {"0", "1"} else value
        for port, bits in entry["connections"].items():
            if bits:
                is_output = entry["port_directions"][port] == "output"
                (cell.outputs if is_output else cell.inputs)[port] = names[bits[0]]
        cells.append(cell)
    return Netlist(cells)
