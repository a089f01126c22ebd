"""A scripted device, for the faults that working hardware never shows."""

from dataclasses import asdict

import numpy as np

from convloom.contract.isa import ISA_VERSION, Unit
from convloom.contract.registers import COUNTERS, IDENTITY, REGISTERS, Command, Status
from convloom.errors import DeviceError

NAMES = {register.offset_bytes: name for name, register in REGISTERS.items()}


class ScriptedBuffer:
    def __init__(self, device, address, size_bytes):
        self.address = address
        self.array, self.dram = np.full((2, size_bytes), 0xA5, np.uint8)
        self.free = lambda: device.buffers.pop(address)

    def flush(self):
        self.dram[:] = self.array

    def invalidate(self):
        self.array[:] = self.dram


class ScriptedDevice:
    """Each `wait` calls `self.frame`, which by default copies the input region to the output."""

    def __init__(self, board, capacity_bytes=1 << 30, first_address=0x1000_0000):
        self.registers = dict.fromkeys(REGISTERS, 0) | asdict(board.accelerator)
        self.registers |= {"identity": IDENTITY, "isa_version": ISA_VERSION}
        self.buffers, self.commands = {}, []
        self.frame, self.stoppable = self.copy, True
        self._capacity_bytes, self._next = capacity_bytes, first_address

    def region(self, name):
        low, high = (self.registers[f"{name}_address_{half}"] for half in ("low", "high"))
        return self.buffers[high << 32 | low].dram[: self.registers[f"{name}_bytes"]]

    def copy(self):
        self.region("output")[:] = self.region("input")
        self.registers |= dict.fromkeys(COUNTERS, 1000) | {"status": Status.DONE, "fault": 0}
        for unit in (unit.name.lower() for unit in Unit):
            self.registers[f"{unit}_finished"] = self.registers[f"{unit}_count"]

    def read(self, offset_bytes):
        name = NAMES[offset_bytes]
        if name.startswith("log_"):
            return self.registers["log_index"] + 1
        return self.registers[name]

    def write(self, offset_bytes, value):
        name = NAMES[offset_bytes]
        assert REGISTERS[name].writable and 0 <= value < 1 << 32
        self.registers[name] = value
        if name == "command":
            self.commands.append(value)
            if value == Command.START:
                self.registers["status"] = Status.BUSY
            elif self.stoppable:
                self.registers["status"] = 0

    def allocate(self, size_bytes):
        free = self._capacity_bytes - sum(buffer.array.size for buffer in self.buffers.values())
        if size_bytes > free:
            raise DeviceError(f"{free} bytes are free")
        self._next += 1 << 24
        self.buffers[self._next] = ScriptedBuffer(self, self._next, size_bytes)
        return self.buffers[self._next]

    def wait(self):
        self.frame()

    def close(self):
        self.buffers.clear()
