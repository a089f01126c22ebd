"""An SoC's accelerator as a `Device`, for the driver on the PC."""

from __future__ import annotations

import numpy as np

from convloom.contract.registers import REGISTERS, Status
from convloom.soc import memory_map
from convloom.soc.link import Link
from convloom.soc.memory_map import Operation

_POLLS = 20


class _Buffer:
    """A copy on the PC of some of the SoC's DRAM."""

    def __init__(self, link: Link, size_bytes: int) -> None:
        self._link, self.address = link, link.allocate(size_bytes)
        # Noise, so that a buffer that nobody has written need not be sent.
        self.array = np.random.default_rng(0).integers(0, 256, size_bytes, np.uint8)
        self._sent, self._held = self.array.copy(), True

    def flush(self) -> None:
        if not np.array_equal(self.array, self._sent):
            self._link.put(self.address, self.array)
            self._sent[:] = self.array

    def invalidate(self) -> None:
        self._link.operate(Operation.SUM, self.address, 0)
        self.array[:] = self._sent[:] = self._link.get(self.address, self.array.size)

    def free(self) -> None:
        if self._held:
            self._held = False
            self._link.free(self.address)


class SocDevice:
    """Closing it leaves the link open."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._buffers: list[_Buffer] = []

    def read(self, offset_bytes: int) -> int:
        """The value of a register."""
        return self._link.read(memory_map.REGISTERS + offset_bytes)[0]

    def write(self, offset_bytes: int, value: int) -> None:
        """Set a register."""
        self._link.operate(Operation.STORE, memory_map.REGISTERS + offset_bytes, value)

    def allocate(self, size_bytes: int) -> _Buffer:
        """A buffer, which is freed with this device at the latest."""
        self._buffers.append(_Buffer(self._link, size_bytes))
        return self._buffers[-1]

    def wait(self) -> None:
        """Poll for a while."""
        for polls in range(_POLLS):
            if not self.read(REGISTERS["status"].offset_bytes) & Status.BUSY:
                return
            self._link.pause(polls)

    def close(self) -> None:
        """Free the buffers."""
        while self._buffers:
            self._buffers.pop().free()
