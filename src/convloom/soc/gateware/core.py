"""The accelerator as a LiteX core."""

from __future__ import annotations

from typing import Any

from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect import axi
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal, Signal

from convloom.contract.hardware import BURST_BEATS, PORTS, Accelerator
from convloom.contract.registers import ADDRESS_BITS
from convloom.errors import UsageError
from convloom.soc.gateware.dram import Reader, Writer

_BURST = "addr len valid ready"
_MASTER = {"ar": _BURST, "aw": _BURST, "r": "data resp last valid ready"}
_MASTER |= {"w": "data strb last valid ready", "b": "resp valid ready"}
_SLAVE = {"ar": "addr valid ready", "aw": "addr valid ready", "r": "data resp valid ready"}
_SLAVE |= {"w": "data strb valid ready", "b": "resp valid ready"}


def _pins(prefix: str, bus: Any, channels: dict[str, str], *, master: bool) -> dict[str, Any]:
    pins = {}
    for channel, members in channels.items():
        for member in members.split():
            from_master = (channel in ("ar", "aw", "w")) != (member == "ready")
            way = "o" if from_master == master else "i"
            pins[f"{way}_{prefix}_{channel}{member}"] = getattr(getattr(bus, channel), member)
    return pins


class Convloom(LiteXModule):
    """The Verilog module `convloom`, with its registers on `bus` and its memory in LiteDRAM.

    It ignores the bits of an address beyond the DRAM's size, so the DRAM must start at a multiple
    of that, as LiteX's regions do.
    """

    def __init__(self, accelerator: Accelerator, crossbar: Any, clock: Any = None) -> None:
        width, native = 8 * accelerator.port_bytes, crossbar.controller.data_width
        if accelerator.twin_passes:
            raise UsageError("the LiteX core has one clock: set twin_passes and twin_lanes to 0")
        if native // width not in (1, 2, 4, 8, BURST_BEATS) or native % width:
            raise UsageError(
                f"port_bytes is {accelerator.port_bytes}, but must divide this DRAM's word of "
                f"{native // 8} bytes, in at most {BURST_BEATS} parts"
            )
        self.bus = axi.AXILiteInterface(data_width=32, address_width=32)
        self.masters = [axi.AXIInterface(width, accelerator.address_bits) for _ in range(PORTS)]
        self.reader = Reader(self.masters, crossbar.get_port("read"))
        self.writer = Writer(self.masters, crossbar.get_port("write"))
        self.ev = EventManager()
        self.ev.done = EventSourceLevel(name="done", description="A frame has ended.")
        self.ev.finalize()

        pins = _pins("s_axi", self.bus, _SLAVE, master=False)
        for name in ("i_s_axi_araddr", "i_s_axi_awaddr"):
            pins[name] = pins[name][:ADDRESS_BITS]
        for index, master in enumerate(self.masters):
            pins |= _pins(f"m_axi{index}", master, _MASTER, master=True)
        running = Signal()
        self.comb += running.eq(~ResetSignal())
        self.specials += Instance(
            "convloom",
            i_aclk=ClockSignal() if clock is None else clock,
            i_aresetn=running,
            o_irq=self.ev.done.trigger,
            **pins,
        )


def attach(soc: Any, accelerator: Accelerator, origin: int | None, clock: Any = None) -> Convloom:
    """Adds the core to an SoC under the name `convloom`, without its Verilog."""
    if not hasattr(soc, "sdram"):
        raise UsageError("the accelerator keeps its data in LiteDRAM: call soc.add_sdram first")
    core = Convloom(accelerator, soc.sdram.crossbar, clock)
    soc.add_module("convloom", core)
    soc.bus.add_slave("convloom", core.bus, SoCRegion(origin, 1 << ADDRESS_BITS, cached=False))
    if soc.irq.enabled:
        soc.irq.add("convloom", use_loc_if_exists=True)
    return core
