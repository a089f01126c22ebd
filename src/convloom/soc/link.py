"""Talks to an SoC's boot ROM over Etherbone, which is LiteX's bridge from UDP to the bus."""

from __future__ import annotations

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from convloom.contract.layout import Bytes
from convloom.contract.registers import REGION_ALIGNMENT_BYTES
from convloom.errors import DeviceError
from convloom.extras import require
from convloom.soc import memory_map
from convloom.soc.memory_map import MAILBOX, PACKET_WORDS, Mailbox, Operation, State

_TRIES = 3
_BOOT_POLLS = 600


def checksum(words: Any) -> int:
    """What `Operation.SUM` gives."""
    return int(np.cumsum(words, dtype=np.uint32).sum(dtype=np.uint32))


class Link(ABC):
    """An SoC, with the firmware loaded. Hold `turn` for as long as a frame lasts.

    UDP may lose a write and say nothing. So data is checked by its sum, and a register is written
    by the boot ROM, which answers.
    """

    def __init__(self, name: str, socket: Any, address: tuple[str, int] = ("", 0)) -> None:
        self.name, self.turn = name, threading.RLock()
        self._bridge = require("litex.tools.remote.comm_udp", "litex").CommUDP(*address)
        self._bridge.socket = socket
        self._owner = 1 + secrets.randbits(31)
        self._taken: dict[int, int] = {}
        self.clock_mhz = 0.0
        self.cycles = 0
        """How long the last operation took."""

    @abstractmethod
    def pause(self, polls: int) -> None:
        """Let the SoC work. The more `polls` have been in vain, the longer."""

    @abstractmethod
    def close(self) -> None:
        """Let others have the SoC."""

    def boot(self, firmware: bytes) -> None:
        """Wait for the boot ROM, take the SoC over, and load the firmware."""
        for polls in range(_BOOT_POLLS):
            if (box := self._mailbox())[Mailbox.STATE] not in (0, State.STARTING):
                break
            self.pause(polls)
        if box[Mailbox.STATE] == State.NO_DRAM:
            raise DeviceError(f"{self.name} could not train its DRAM: its UART tells why")
        if box[Mailbox.STATE] != State.READY:
            raise DeviceError(
                f"{self.name} answers, but not as the SoC of this convloom. Build its bitstream, "
                "and load that: convloom hardware --board ecpix-5 -o DIR --build"
            )
        self.clock_mhz = box[Mailbox.CLOCK_HZ] / 1e6
        self._post(Mailbox.OWNER, [self._owner], self._mailbox)
        self.put(memory_map.FIRMWARE, np.frombuffer(firmware, np.uint8))

    def read(self, address: int, count: int = 1) -> list[int]:
        """Words from the bus."""
        words: list[int] = []
        with self._answering():
            for at in range(0, count, PACKET_WORDS):
                words += self._bridge.read(address + 4 * at, min(count - at, PACKET_WORDS))
        return words

    def operate(
        self,
        operation: Operation,
        first: int,
        second: int,
        on_poll: Callable[[], None] | None = None,
    ) -> int:
        """Have the boot ROM do something, and return its result."""
        number = self._idle(None)[Mailbox.ANSWERED] + 1 & 0xFFFF_FFFF
        self._post(Mailbox.OPERATION, [operation, first, second, number], self._own_mailbox)
        box = self._idle(on_poll)
        self.cycles = box[Mailbox.CYCLES]
        return box[Mailbox.RESULT]

    def put(self, address: int, content: Bytes) -> None:
        """Write to the DRAM and past its caches, in whole words."""
        words = np.append(content, np.zeros(-content.size % 4, np.uint8)).view("<u4")
        for _ in range(_TRIES):
            for at in range(0, words.size, PACKET_WORDS):
                with self._answering():
                    self._bridge.write(address + 4 * at, words[at : at + PACKET_WORDS].tolist())
                self._own_mailbox()  # The SoC has room for one packet.
            if self.operate(Operation.SUM, address, words.size) == checksum(words):
                return
        raise DeviceError(f"data for {self.name} arrived damaged {_TRIES} times: check the cable")

    def get(self, address: int, size_bytes: int) -> Bytes:
        """Read the DRAM, as it was when the last `SUM` or `CALL` ended."""
        skipped = address % 4
        words = self.read(address - skipped, -(-(skipped + size_bytes) // 4))
        return np.array(words, "<u4").view(np.uint8)[skipped : skipped + size_bytes]

    def allocate(self, size_bytes: int) -> int:
        """The address of some pages of the DRAM."""
        address, end = memory_map.BUFFERS, memory_map.DRAM + memory_map.DRAM_BYTES
        for start, size in sorted(self._taken.items()):
            if address + size_bytes <= start:
                break
            address = start + size + -size % REGION_ALIGNMENT_BYTES
        if address + size_bytes > end:
            raise DeviceError(
                f"a buffer needs {size_bytes:,} bytes, and {end - address:,} are free"
            )
        self._taken[address] = size_bytes
        return address

    def free(self, address: int) -> None:
        """Give the pages back."""
        del self._taken[address]

    def _mailbox(self) -> list[int]:
        return self.read(MAILBOX, len(Mailbox))

    def _own_mailbox(self) -> list[int]:
        if (box := self._mailbox())[Mailbox.OWNER] != self._owner:
            cause = "was taken over by another program" if box[Mailbox.OWNER] else "has restarted"
            raise DeviceError(f"{self.name} {cause}: open a new session")
        return box

    def _idle(self, on_poll: Callable[[], None] | None) -> list[int]:
        """The accelerator's watchdog sees to it that every operation ends."""
        polls = 0
        while (box := self._own_mailbox())[Mailbox.ANSWERED] != box[Mailbox.REQUESTED]:
            self.pause(polls := polls + 1)
            if on_poll is not None:
                on_poll()
        return box

    def _post(self, first: Mailbox, words: list[int], look: Callable[[], list[int]]) -> None:
        for _ in range(_TRIES):
            with self._answering():
                self._bridge.write(MAILBOX + 4 * first, list(map(int, words)))
            if look()[first : first + len(words)] == words:
                return
        raise DeviceError(f"{self.name} lost {_TRIES} packets in a row: check the cable")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(
                f"{self.name} does not answer ({error.strerror or 'timed out'}). Check that it has "
                "convloom's bitstream and a gigabit link, and that a firewall lets UDP through"
            ) from error
