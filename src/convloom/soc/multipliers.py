"""Places an ECP5's multipliers, and spares the router their sign extension."""

from __future__ import annotations

import re
from typing import Any

_OPERAND_BITS, _PRODUCT_BITS = 18, 36
_ROWS = 58, 34, 10
_BLOCKS = 4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114
"""Where the 85F has its multipliers, by Project Trellis's coordinates."""


def _sites() -> list[str]:
    """Along each row in turn, and back along the next. The DDR3's pins are near the first."""
    rows = [[f"X{x + z}/Y{y}/MULT18_{z}" for x in _BLOCKS for z in (0, 1, 4, 5)] for y in _ROWS]
    return [site for at, row in enumerate(rows) for site in (row[::-1] if at % 2 else row)]


def _rank(name: str) -> tuple[bool, bool, list[int]]:
    """The processor, each lane, and the array, whose cells are numbered column by column."""
    numbers = [int(digits) for digits in re.findall(r"\d+", name)]
    return name.startswith("convloom."), ".array." in name, numbers


def place(module: dict[str, Any]) -> None:
    """Puts multipliers that work together side by side, in a module of Yosys's JSON for an 85F.

    With most of them in use, nextpnr scatters them at random, far from their registers.
    """
    names = [name for name, cell in module["cells"].items() if cell["type"] == "MULT18X18D"]
    for name, site in zip(sorted(names, key=_rank), _sites(), strict=False):
        module["cells"][name]["attributes"]["BEL"] = site


def align_operands(module: dict[str, Any]) -> None:
    """Moves narrow signed operands to the top of their ports, in a module of Yosys's JSON.

    Yosys wires a byte's sign to eleven pins. The zeros below a byte at the top need no wire, and
    the product is the same, further up.
    """
    cells, ports = module["cells"].values(), module["ports"].values()
    read = {bit for port in ports for bit in port["bits"]}
    for cell in cells:
        inputs = (pin for pin, way in cell.get("port_directions", {}).items() if way != "output")
        read.update(bit for pin in inputs for bit in cell["connections"][pin])
    for pins in (cell["connections"] for cell in cells if cell["type"] == "MULT18X18D"):
        product = [pins[f"P{at}"] for at in range(_PRODUCT_BITS)]
        spare = _PRODUCT_BITS - 1 - max(at for at, (bit,) in enumerate(product) if bit in read)
        for port in (port for port in "AB" if pins[f"SIGNED{port}"] == ["1"]):
            bits = [pins[f"{port}{at}"] for at in range(_OPERAND_BITS)]
            while spare and bits[-1] == bits[-2] != ["0"]:
                bits, product, spare = [["0"], *bits[:-1]], [product[-1], *product[:-1]], spare - 1
            pins.update({f"{port}{at}": bit for at, bit in enumerate(bits)})
        pins.update({f"P{at}": bit for at, bit in enumerate(product)})
