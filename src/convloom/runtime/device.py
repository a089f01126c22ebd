"""What the driver needs from an accelerator, be it simulated or on a board."""

from __future__ import annotations

from typing import Protocol

from convloom.contract.layout import Bytes


class Buffer(Protocol):
    """Contiguous memory that host and accelerator share, without cache coherence."""

    @property
    def array(self) -> Bytes:
        """The host's view. A new buffer holds arbitrary bytes."""

    @property
    def address(self) -> int:
        """The physical address, a multiple of `REGION_ALIGNMENT_BYTES`."""

    def flush(self) -> None:
        """Let the accelerator see what the host wrote."""

    def invalidate(self) -> None:
        """Let the host see what the accelerator wrote."""

    def free(self) -> None:
        """Give the memory back."""


class Device(Protocol):
    """Registers, memory and time."""

    def read(self, offset_bytes: int) -> int:
        """The value of a 32-bit register."""

    def write(self, offset_bytes: int, value: int) -> None:
        """Set a 32-bit register."""

    def allocate(self, size_bytes: int) -> Buffer:
        """A buffer of at least one byte. Raises `DeviceError` if there is no room."""

    def wait(self) -> None:
        """Let the accelerator work until it is done, or for a fraction of a second.

        A simulation raises `DeviceError` if the accelerator breaks one of its rules. The registers
        then still show where it was, and `Command.ABORT` makes it idle.
        """

    def close(self) -> None:
        """Release the device and every buffer that is left."""
