"""The `Device` around the harness library."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np

from convloom.contract.hardware import Board
from convloom.contract.layout import Bytes
from convloom.contract.registers import REGION_ALIGNMENT_BYTES, REGISTERS, Command
from convloom.errors import DeviceError
from convloom.gateware.cached import design_verilog
from convloom.machine import require_memory
from convloom.simulation.dma_buffer import DmaBuffer
from convloom.simulation.rtl.build import harness_library, open_library

SLICE_CYCLES = 20_000

_COMMAND = REGISTERS["command"].offset_bytes
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    # The result, then the arguments that follow the handle.
    "harness_open": (c_void_p,),
    "harness_close": (None,),
    "harness_reset": (None,),
    "harness_randomize_rams": (None,),
    "harness_run": (None, c_uint64),
    "harness_read": (c_uint32, c_uint32),
    "harness_write": (None, c_uint32, c_uint32),
    "harness_map": (None, c_uint64, c_void_p, c_uint64),
    "harness_unmap": (None, c_uint64),
    "harness_inject_error": (None, c_uint64),
    "harness_violation": (c_char_p,),
}


class Settings(ctypes.Structure):
    """`Settings` of memory.h."""

    _fields_ = (
        ("port_bytes", c_uint32),
        ("latency_cycles", c_uint32),
        ("block_bytes", c_uint32),
        ("stalls", c_uint32),
        ("bytes_per_cycle", c_double),
        ("seed", c_uint64),
    )


class RtlDevice:
    """A `Device` that runs the RTL against the memory model.

    `stall_seed` turns on random bus stalls, and an interconnect that shares its channels.
    `on_build` is called before the slow first build for an accelerator's parameters.
    """

    def __init__(
        self,
        board: Board,
        stall_seed: int | None = None,
        *,
        on_build: Callable[[], None] | None = None,
    ) -> None:
        accelerator, memory = board.accelerator, board.memory
        once = on_build and cache(on_build)
        self._library = open_library(harness_library(design_verilog(board, once), once), _FUNCTIONS)
        seed = (stall_seed or 0) % (1 << 64)
        settings = Settings(
            accelerator.port_bytes,
            memory.latency_cycles,
            memory.block_bytes,
            stall_seed is not None,
            memory.bytes_per_cycle,
            seed,
        )
        self._handle = self._library.harness_open(ctypes.byref(settings))
        self._close = weakref.finalize(self, self._library.harness_close, self._handle)
        self._random = np.random.default_rng(seed)
        self._dram: dict[int, Bytes] = {}
        # Where it can, the memory lies above 4 GB, so that the upper address bits matter.
        self._addresses = range(9 << accelerator.address_bits - 7, 1 << accelerator.address_bits)
        self._violated = False

    def read(self, offset_bytes: int) -> int:
        """The value of a register, over AXI4-Lite."""
        value: int = self._call("read", offset_bytes)
        self._raise_violation()
        return value

    def write(self, offset_bytes: int, value: int) -> None:
        """Set a register, over AXI4-Lite."""
        if offset_bytes == _COMMAND and self._violated:
            # The bus is in no state to drain, so only the reset line helps.
            self._call("reset")
            self._violated = False
        if offset_bytes == _COMMAND and value & Command.START:
            self._call("randomize_rams")
        self._call("write", offset_bytes, value)
        self._raise_violation()

    def allocate(self, size_bytes: int) -> DmaBuffer:
        """A buffer of random bytes, with an unmapped guard page on either side."""
        address, page = self._addresses.start, REGION_ALIGNMENT_BYTES
        for start, taken in sorted(self._dram.items()):
            if address + size_bytes + page <= start:
                break
            address = start + (-(-taken.size // page) + 1) * page
        if address + size_bytes > self._addresses.stop:
            free = max(0, self._addresses.stop - address)
            raise DeviceError(f"a buffer needs {size_bytes:,} bytes, and {free:,} are free")
        require_memory(2 * size_bytes, "simulating the program")
        array, dram = self._random.integers(0, 256, (2, size_bytes), np.uint8)
        self._call("map", address, dram.ctypes.data, size_bytes)
        self._dram[address] = dram

        def free_buffer() -> None:
            if self._dram.get(address) is dram:
                self._call("unmap", address)
                del self._dram[address]

        return DmaBuffer(address, array, dram, free_buffer)

    def wait(self) -> None:
        """Run until the interrupt, or for one slice, without the GIL."""
        self._call("run", SLICE_CYCLES)
        self._raise_violation()

    def inject_bus_error(self, address: int) -> None:
        """Answer the next burst that touches this physical address with SLVERR."""
        self._call("inject_error", address)

    def close(self) -> None:
        """Free the model and its memory."""
        self._close()
        self._dram.clear()

    def _call(self, name: str, *arguments: int) -> Any:
        if not self._close.alive:
            raise DeviceError("the device is closed")
        return getattr(self._library, f"harness_{name}")(self._handle, *arguments)

    def _raise_violation(self) -> None:
        if not self._violated and (violation := self._call("violation")):
            self._violated = True
            raise DeviceError(f"the memory model stopped the frame: {violation.decode()}")
