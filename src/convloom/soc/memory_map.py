"""Where things lie on the SoC's bus, and what the PC and the SoC say to each other there."""

from __future__ import annotations

from enum import IntEnum

ROM_BYTES = 16 << 10
DRAM = 0x4000_0000
DRAM_BYTES = 512 << 20
FIRMWARE = DRAM + (64 << 10)
"""Above the addresses that LiteX reads to flush its L2 cache."""
BUFFERS = DRAM + DRAM_BYTES // 2
"""From here on, the PC hands out the memory. Below lie the firmware's stack and heap."""
REGISTERS = 0x8000_0000
MAILBOX = 0x8000_1000
MAILBOX_BYTES = 64
INTERRUPT = 4
MAC_ADDRESS = 0x10E2_D500_0000
UDP_PORT = 1234
"""Both are LiteX's defaults."""
BRIDGE_WORDS = 255
"""What Etherbone's queue holds. Ethernet cannot wait, and LiteEth hangs if it overflows."""
PACKET_WORDS = 192
"""The longest write, which leaves room in that queue for the reads that follow it."""


class Mailbox(IntEnum):
    """The mailbox's words. The boot ROM clears them, and the PC writes those from `OWNER` on."""

    STATE = 0
    CLOCK_HZ = 1
    ANSWERED = 2
    """The PC reads in this order, so it has seen this word before the two that it vouches for."""
    RESULT = 3
    CYCLES = 4
    """How long the last operation took."""
    OWNER = 5
    OPERATION = 6
    FIRST = 7
    SECOND = 8
    REQUESTED = 9
    """Counts the operations, so that one whose packet comes twice runs once."""


class State(IntEnum):
    """Values of `Mailbox.STATE`. They change whenever the boot ROM or this file does."""

    STARTING = 0x4C4D_0100
    READY = 0x4C4D_0101
    NO_DRAM = 0x4C4D_0102


class Operation(IntEnum):
    """What the boot ROM does with `FIRST` and `SECOND`. The last two leave the caches empty."""

    STORE = 0
    """Write `SECOND` to the address `FIRST`."""
    SUM = 1
    """Add up the running sums of `SECOND` words from the address `FIRST`."""
    CALL = 2
    """Call the function at `FIRST` with `SECOND`."""


class Action(IntEnum):
    """What a job asks of the firmware."""

    OPEN = 0
    ATTACH = 1
    PREDICT = 2
    PREDICT_RESIZED = 3
    CLOSE = 4


def c_header() -> str:
    """The same for the boot ROM and the firmware."""
    kinds = Mailbox, State, Operation, Action
    named = {f"{kind.__name__.upper()}_{each.name}": each.value for kind in kinds for each in kind}
    return "".join(f"#define {name} {value:#x}u\n" for name, value in named.items())
