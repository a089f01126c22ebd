"""LiteEth's bridge from UDP to Wishbone, with registers where `add_etherbone` has none.

In a part that is this full, its paths from the MAC to the bus and back would set the clock. So
would those that answer a ping.
"""

from __future__ import annotations

from typing import Any

from liteeth.core import LiteEthUDPIPCore
from liteeth.frontend.etherbone import LiteEthEtherbone
from litex.gen import LiteXModule
from litex.soc.interconnect import wishbone
from migen import ClockDomain, ClockSignal, ResetSignal

from convloom.soc.memory_map import BRIDGE_WORDS, MAC_ADDRESS, UDP_PORT


class Etherbone(LiteXModule):
    """A master on `bus`."""

    def __init__(self, phy: Any, address: str, clock_hz: int) -> None:
        # With 32 bits, only the PHY and its converters must keep up with Ethernet's 125 MHz.
        self.stack = LiteEthUDPIPCore(
            phy,
            MAC_ADDRESS,
            address,
            clock_hz,
            dw=32,
            with_icmp=False,
            with_ip_broadcast=False,
            with_sys_datapath=True,
        )
        # Told of another clock, LiteEth puts a queue in each direction.
        self.cd_bridge = ClockDomain("bridge")
        self.comb += [self.cd_bridge.clk.eq(ClockSignal()), self.cd_bridge.rst.eq(ResetSignal())]
        self.bridge = LiteEthEtherbone(
            self.stack.udp, UDP_PORT, buffer_depth=BRIDGE_WORDS, cd="bridge"
        )
        near = self.bridge.wishbone.bus
        self.bus = far = wishbone.Interface()
        self.comb += far.cyc.eq(far.stb)
        self.sync += [
            far.stb.eq(near.cyc & near.stb & ~far.ack & ~near.ack),
            *(getattr(far, name).eq(getattr(near, name)) for name in ("adr", "dat_w", "sel", "we")),
            near.ack.eq(far.ack),
            near.dat_r.eq(far.dat_r),
        ]
