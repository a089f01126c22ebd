"""The link to a simulated SoC in this process."""

from __future__ import annotations

from collections.abc import Callable

from convloom.contract.hardware import Board
from convloom.contract.layout import Bytes
from convloom.soc import memory_map
from convloom.soc.link import Link
from convloom.soc.simulation.machine import SimulatedSoc

_ANSWER_CYCLES = 50_000
_LONGEST_PAUSE_CYCLES = 100_000


class SimulatedLink(Link):
    """Requests go through the SoC's Ethernet. Bulk data is put straight into its DRAM."""

    def __init__(self, board: Board, on_build: Callable[[], None] | None = None) -> None:
        self.soc = SimulatedSoc(board, on_build)
        super().__init__("the simulated SoC", _Socket(self.soc))
        self.boot(self.soc.firmware)

    def pause(self, polls: int) -> None:
        self.soc.run(min(1000 * polls, _LONGEST_PAUSE_CYCLES))

    def put(self, address: int, content: Bytes) -> None:
        # Between operations the caches hold nothing of it.
        self.soc.dram[address - memory_map.DRAM :][: content.size] = content

    def get(self, address: int, size_bytes: int) -> Bytes:
        return self.soc.dram[address - memory_map.DRAM :][:size_bytes].copy()

    def close(self) -> None:
        self.soc.close()


class _Socket:
    """As much of a socket as LiteX uses."""

    def __init__(self, soc: SimulatedSoc) -> None:
        self._soc = soc

    def sendto(self, datagram: bytes, address: object) -> None:
        self._soc.send(bytes(datagram))

    def recvfrom(self, size_bytes: int) -> tuple[bytes, None]:
        if (datagram := self._soc.run(_ANSWER_CYCLES)) is None:
            raise TimeoutError
        return datagram, None
