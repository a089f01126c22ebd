"""The LiteX SoC around the accelerator, on a board that has no processor of its own."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address

from convloom.contract.hardware import Board, Part

PARTS = {"lambdaconcept_ecpix5": "LFE5UM5G-85F-8BG554I"}
"""The targets of litex-boards that convloom builds on, and their FPGAs."""


def has_soc(board: Board) -> bool:
    """Whether its programs run on a LiteX SoC, since its FPGA has no processor."""
    return board.part.family == "ecp5"


@dataclass(frozen=True)
class Litex:
    """The `[litex]` table of a board file. No program depends on it."""

    target: str
    ip_address: str = "192.168.1.50"
    """Where Etherbone answers. The default is LiteX's."""

    def problems(self, part: Part) -> list[str]:
        """A message for each value that is invalid with this part."""
        found = []
        if self.target not in PARTS:
            found.append(f"litex.target is {self.target!r}, but must be {' or '.join(PARTS)}")
        elif (part.name, part.family) != (PARTS[self.target], "ecp5"):
            found.append(f"{self.target} needs the part {PARTS[self.target]}, of the family ecp5")
        try:
            IPv4Address(self.ip_address)
        except AddressValueError:
            found.append(
                f"litex.ip_address is {self.ip_address!r}, but must be one such as "
                f"{Litex.ip_address}"
            )
        return found
