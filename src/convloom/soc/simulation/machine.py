"""The simulated SoC, with a network of one other host, which exchanges UDP datagrams with it."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_uint64, c_void_p
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convloom.contract.hardware import Board
from convloom.errors import DeviceError
from convloom.gateware.cached import design_verilog
from convloom.simulation.rtl.build import HARNESS, open_library, verilated_library
from convloom.soc import memory_map
from convloom.soc.design import DEFAULT_ADDRESS, FIRMWARE, soc_files

_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    # The result, then the arguments that follow the handle.
    "soc_open": (c_void_p,),
    "soc_close": (None,),
    "soc_run": (c_char_p, c_uint64),
    "soc_send": (None, c_char_p, c_uint64),
    "soc_receive": (c_uint64, c_char_p, c_uint64),
    "soc_console": (c_char_p,),
    "soc_cycles": (c_uint64,),
    "soc_dram_counts": (POINTER(c_uint64),),
}
_SOC_MAC, _OWN_MAC = memory_map.MAC_ADDRESS.to_bytes(6, "big"), bytes.fromhex("020000000001")
_SOC_IP, _OWN_IP = ((IPv4Address(DEFAULT_ADDRESS) + step).packed for step in (0, 1))
_IP, _ARP, _UDP = b"\x08\x00", b"\x08\x06", 17
_SHORTEST_FRAME_BYTES, _LONGEST_FRAME_BYTES = 60, 1514


class DramCounts(NamedTuple):
    """The DRAM's commands since reset. A read or a write moves 16 bytes."""

    reads: int
    writes: int
    activates: int
    turnarounds: int
    refreshes: int


class SimulatedSoc:
    """The RTL of the processor, LiteDRAM, LiteEth and the accelerator. Only `run` clocks it."""

    def __init__(self, board: Board, on_build: Callable[[], None] | None = None) -> None:
        files = soc_files(board, simulated=True, on_build=on_build)
        self.firmware = files.pop(FIRMWARE)
        texts = {name: content.decode() for name, content in files.items()}
        texts |= {name: Path(__file__).with_name(name).read_text() for name in (HARNESS, "ddr3.h")}
        texts["convloom.v"] = design_verilog(board, on_build)
        self._library = open_library(verilated_library("soc", texts, on_build), _FUNCTIONS)
        self.dram = np.zeros(memory_map.DRAM_BYTES, np.uint8)
        self._handle = self._library.soc_open(self.dram.ctypes.data)
        self.close = weakref.finalize(self, self._library.soc_close, self._handle)

    @property
    def cycles(self) -> int:
        """Since reset."""
        return int(self._call("cycles"))

    @property
    def console(self) -> str:
        """All that the UART has sent."""
        return str(self._call("console").decode(errors="replace"))

    @property
    def dram_counts(self) -> DramCounts:
        """What the controller has told the DRAM."""
        return DramCounts(*self._call("dram_counts")[: len(DramCounts._fields)])

    def send(self, datagram: bytes) -> None:
        """Queue a datagram for Etherbone's port."""
        port = memory_map.UDP_PORT
        udp = struct.pack(">4H", port, port, 8 + len(datagram), 0) + datagram
        fields = struct.pack(">BxH4xBB", 0x45, 20 + len(udp), 64, _UDP)
        checksum = -int.from_bytes(fields + _OWN_IP + _SOC_IP, "big") % 0xFFFF
        self._send_frame(_IP, fields + struct.pack(">H", checksum) + _OWN_IP + _SOC_IP + udp)

    def run(self, cycles: int) -> bytes | None:
        """Let so many cycles pass, without the GIL. Returns early with a datagram from the SoC."""
        end, buffer = self.cycles + cycles, ctypes.create_string_buffer(_LONGEST_FRAME_BYTES)
        while (left := end - self.cycles) > 0:
            if violation := self._call("run", left):
                raise DeviceError(f"the simulated DDR3 stopped the SoC: {violation.decode()}")
            size = self._call("receive", buffer, len(buffer))
            kind, packet = buffer.raw[:size][12:14], buffer.raw[14:size]
            if kind == _ARP:
                self._send_frame(_ARP, packet[:6] + b"\0\2" + _OWN_MAC + _OWN_IP + packet[8:18])
            elif kind == _IP:
                return packet[28 : int.from_bytes(packet[2:4], "big")]
        return None

    def _send_frame(self, kind: bytes, packet: bytes) -> None:
        frame = (_SOC_MAC + _OWN_MAC + kind + packet).ljust(_SHORTEST_FRAME_BYTES, b"\0")
        self._call("send", frame, len(frame))

    def _call(self, name: str, *arguments: Any) -> Any:
        if not self.close.alive:
            raise DeviceError("the simulated SoC is closed")
        return getattr(self._library, f"soc_{name}")(self._handle, *arguments)
