"""The AXI4-Lite register map. Every register is 32 bits wide."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import IntEnum, IntFlag

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Region, Unit

IDENTITY = int.from_bytes(b"LOOM", "big")
ADDRESS_BITS = 12
LOG_ENTRIES = 512
REGION_ALIGNMENT_BYTES = 4096


class Command(IntFlag):
    """Bits of `command`."""

    START = 1
    ABORT = 2
    """Stop the frame as a fault does: bursts that are under way finish first."""
    ACKNOWLEDGE = 4
    """Clear `Status.DONE`, and with it the interrupt."""


class Status(IntFlag):
    """Bits of `status`."""

    BUSY = 1
    DONE = 2
    """The frame has ended, well or not, and the bus is quiet. The interrupt line follows it."""


class Fault(IntEnum):
    """Values of `fault`."""

    NONE = 0
    BUS_ERROR = 1
    ILLEGAL_INSTRUCTION = 2
    OUT_OF_BOUNDS = 3
    WATCHDOG = 4
    ABORTED = 5


COUNTERS = {
    "cycles": "cycles from the start command to the done flag",
    "busy": "cycles in which a pixel entered the array",
    "wait_input": "cycles in which the array waited for an instruction or its tokens",
    "wait_weights": "cycles in which the array waited for weights",
    "wait_output": "cycles in which the array waited for the output stage",
    "read_words": "words read from DRAM, instructions included",
    "write_words": "words written to DRAM",
}


@dataclass(frozen=True)
class Register:
    """One register."""

    name: str
    offset_bytes: int
    writable: bool
    meaning: str


def _declare() -> dict[str, Register]:
    rows = [
        ("identity", False, "`LOOM` in ASCII"),
        ("isa_version", False, "the version of the instruction set"),
        ("command", True, "1 starts a frame, 2 aborts it, 4 clears the done flag"),
        ("status", False, "1 busy, 2 done"),
        ("fault", False, "why the last frame stopped early, or 0"),
        ("fault_unit", False, "the unit that caused the fault"),
        ("watchdog", True, "cycles without progress that stop a frame; 0 for no limit"),
        ("log_index", True, "the log entry that the `log_` registers show"),
    ]
    rows += [(f.name, False, "the accelerator parameter") for f in fields(Accelerator)]
    for region in Region:
        name = region.name.lower()
        rows += [
            (f"{name}_address_low", True, "the region's physical address, a multiple of 4096"),
            (f"{name}_address_high", True, "its upper half"),
            (f"{name}_bytes", True, "the region's size; an access beyond it is a fault"),
        ]
    for unit in Unit:
        name = unit.name.lower()
        rows += [
            (f"{name}_offset", True, "the unit's first instruction: bytes into the program region"),
            (f"{name}_count", True, "how many instructions the unit runs"),
            (f"{name}_finished", False, "how many of them it has finished"),
        ]
    rows += [(name, False, meaning) for name, meaning in COUNTERS.items()]
    rows += [(f"log_{name}", False, f"`{name}` as that entry's layer ended") for name in COUNTERS]
    return {row[0]: Register(row[0], 4 * index, *row[1:]) for index, row in enumerate(rows)}


REGISTERS = _declare()
