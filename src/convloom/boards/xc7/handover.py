"""Makes a design that was packed, and then changed, fit for nextpnr to read again.

Its JSON leaves out some of what the packer knew. `hooks.py` has the other half of each remedy.
"""

from __future__ import annotations

from typing import Any

from convloom.boards.xc7.hooks import FIRST, HIDDEN
from convloom.boards.xc7.netlist import PINS

_SETTINGS = {"router2/estimateWeight": "1.6"}
"""The router's search heads more directly for its goal. No flag sets that."""


def prepare(design: dict[str, Any], places: dict[str, str]) -> dict[str, str]:
    """Changes the design in place, and returns the places by the cells' new names."""
    (module,) = design["modules"].values()
    # A pin has lost the tie to its buffer. No path through one is timed, so both are left out.
    cells = {
        name: cell for name, cell in module["cells"].items() if not PINS.fullmatch(cell["type"])
    }
    module["ports"] = {}
    # The packer's other settings would override the command line.
    module["settings"] = {"synth": module["settings"]["synth"]} | _SETTINGS
    # Only the packer can mark the constant nets as such, so it runs again, with the cells hidden.
    for constant in ("GND", "VCC"):
        cells[constant] = cells.pop(f"$PACKER_{constant}_DRV") | {"type": constant}
        module["netnames"][constant] = module["netnames"].pop(f"$PACKER_{constant}_NET")
    for name in places:
        cells[name]["type"] = HIDDEN + cells[name]["type"]
    # The placer checks a slice after each cell that it puts there, from the last name to the first.
    # A second flip-flop is legal only once the rest of its quarter is there.
    names = {name: FIRST * place.endswith("5FF") + name for name, place in places.items()}
    module["cells"] = {names.get(name, name): cell for name, cell in cells.items()}
    return {names[name]: place for name, place in places.items()}
