"""Block RAM."""

from __future__ import annotations

from typing import Any

from amaranth import ClockSignal, Instance, Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from convloom.gateware.pipeline import delay

RAM_LATENCY = 2
"""The RAM's own register, and one after it."""


class Ram(wiring.Component):
    """One write port and one read port, whose data comes `RAM_LATENCY` cycles later.

    A word that is read while it is written is garbage.
    """

    def __init__(self, width: int, depth: int) -> None:
        self._width, self._depth = width, depth
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "read": In(1),
                "read_address": In(range(depth)),
                "read_data": Out(width),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        raw = self.read_data.like(self.read_data, name="raw")
        if platform is None:  # Amaranth's own simulator cannot run ram.v.
            m.submodules.words = words = memory.Memory(
                shape=self._width, depth=self._depth, init=[]
            )
            writer, reader = words.write_port(), words.read_port()
            m.d.comb += [
                writer.en.eq(self.write),
                writer.addr.eq(self.write_address),
                writer.data.eq(self.write_data),
                reader.en.eq(self.read),
                reader.addr.eq(self.read_address),
                raw.eq(reader.data),
            ]
        else:
            m.submodules.words = Instance(
                "convloom_ram",
                p_WIDTH=self._width,
                p_DEPTH=self._depth,
                p_ADDRESS_BITS=len(self.read_address),
                i_clk=ClockSignal(),
                i_write=self.write,
                i_write_address=self.write_address,
                i_write_data=self.write_data,
                i_read=self.read,
                i_read_address=self.read_address,
                o_read_data=raw,
            )
        m.d.comb += self.read_data.eq(delay(m, raw))
        return m
