"""The link to an SoC on the network, which the sessions of a process share."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import ClassVar
from weakref import WeakValueDictionary

from convloom.errors import DeviceError, UsageError
from convloom.soc import memory_map
from convloom.soc.design import DEFAULT_ADDRESS
from convloom.soc.link import Link

_TIMEOUT_SECONDS = 0.5
"""Of each of the ten tries that LiteX gives a read."""


def parse_address(text: str) -> tuple[str, int]:
    """An IPv4 address, and the port after its colon or else Etherbone's."""
    host, colon, port = text.strip().partition(":")
    try:
        address = str(IPv4Address(host)), int(port) if colon else memory_map.UDP_PORT
    except ValueError:
        address = "", 0
    if not 0 < address[1] < 1 << 16:
        raise UsageError(
            f"{text!r} is no address of an SoC, such as {DEFAULT_ADDRESS} or "
            f"{DEFAULT_ADDRESS}:{memory_map.UDP_PORT}"
        )
    return address


def _open_socket(address: tuple[str, int]) -> socket.socket:
    """LiteEth answers to its own port's number, so this end must have the same."""
    wire = socket.socket(type=socket.SOCK_DGRAM)
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as unsent:
            unsent.connect(address)  # It only asks the kernel for the route.
            wire.bind((unsent.getsockname()[0], address[1]))
        wire.connect(address)
    except OSError as error:
        wire.close()
        raise DeviceError(
            f"cannot reach {address[0]} from UDP port {address[1]}: {error.strerror}. This machine "
            "needs another address in its network, and no other program may be using the SoC"
        ) from error
    wire.settimeout(_TIMEOUT_SECONDS)
    return wire


class NetworkLink(Link):
    """Get one from `connect`, and close it once for each time."""

    _open: ClassVar[WeakValueDictionary[tuple[str, int], NetworkLink]] = WeakValueDictionary()
    _opening = threading.RLock()

    def __init__(self, address: tuple[str, int]) -> None:
        self._address, self._users, self._socket = address, 0, _open_socket(address)
        super().__init__("the SoC at {}:{}".format(*address), self._socket, address)

    @classmethod
    def connect(cls, text: str, firmware: Callable[[], bytes]) -> NetworkLink:
        """The link to an address. The first user loads the firmware."""
        address = parse_address(text)
        with cls._opening:
            link = cls._open[address] = cls._open.get(address) or cls(address)
            link._users += 1
            try:
                if link._users == 1:
                    link.read(memory_map.MAILBOX)  # Fails before the firmware's slow first build.
                    link.boot(firmware())
            except BaseException:
                link.close()
                raise
        return link

    def pause(self, polls: int) -> None:
        time.sleep(min(polls / 5000, 0.05))

    def close(self) -> None:
        with self._opening:
            self._users -= 1
            if not self._users:
                del self._open[self._address]
                self._socket.close()
