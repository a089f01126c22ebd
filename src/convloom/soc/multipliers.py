"""Spares the router the sign extension of an ECP5's multipliers."""

from __future__ import annotations

from typing import Any

_OPERAND_BITS, _PRODUCT_BITS = 18, 36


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
