"""Puts a simulated SoC on a loopback address, in the place of a board."""

from __future__ import annotations

import select
import socket
import threading
from ipaddress import IPv4Address

from convloom.errors import DeviceError, UsageError
from convloom.soc.network_link import parse_address
from convloom.soc.simulation.machine import SimulatedSoc

_SLICE_CYCLES = 500
_LONGEST_DATAGRAM_BYTES = 1472


def listen(text: str) -> socket.socket:
    """A socket at an address that only this machine can reach, since Etherbone trusts everyone."""
    host, port = parse_address(text)
    if not IPv4Address(host).is_loopback or host == "127.0.0.1":
        raise UsageError(
            "a simulated SoC needs a loopback address other than the PC's 127.0.0.1, such as "
            f"127.0.0.2, and not {host}"
        )
    wire = socket.socket(type=socket.SOCK_DGRAM)
    try:
        wire.bind((host, port))
    except OSError as error:
        wire.close()
        raise DeviceError(f"cannot listen at {host}:{port}: {error.strerror}") from error
    return wire


def serve(soc: SimulatedSoc, wire: socket.socket, stop: threading.Event) -> None:
    """Runs the SoC, and passes datagrams through its Ethernet."""
    sender = None
    while not stop.is_set():
        if select.select([wire], [], [], 0)[0]:
            datagram, sender = wire.recvfrom(_LONGEST_DATAGRAM_BYTES)
            soc.send(datagram)
        if (answer := soc.run(_SLICE_CYCLES)) is not None and sender is not None:
            wire.sendto(answer, sender)
