"""The ECPIX-5's SoC, for the board and for simulation."""

from __future__ import annotations

from typing import Any, ClassVar

from litedram.core.controller import ControllerSettings
from litedram.modules import MT41K256M16, Timing
from litedram.phy import ECP5DDRPHY, dfi
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from liteeth.phy.model import LiteEthPHYModel
from litex.build.generic_platform import GenericPlatform, Pins, Subsignal
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import wishbone
from litex_boards.platforms.lambdaconcept_ecpix5 import Platform
from litex_boards.targets.lambdaconcept_ecpix5 import BaseSoC
from migen import Cat, ClockDomain, If, Signal

from convloom.contract.hardware import Accelerator
from convloom.contract.registers import REGISTERS, Command
from convloom.soc import memory_map
from convloom.soc.gateware.core import attach
from convloom.soc.gateware.etherbone import Etherbone

_OPTIONS = {
    "cpu_type": "vexriscv",
    "integrated_rom_size": memory_map.ROM_BYTES,
    "integrated_sram_size": 4096,
    "ident_version": False,  # A date would make each build differ.
}
_CSRS = {"convloom": 0, "uart": 1}
"""One firmware serves the board and the simulation, whose other CSRs differ."""


class _Ddr3(MT41K256M16):
    """LiteDRAM gives tRFC as 280 clocks, which are 350 ns at the chip's rated 800 MHz.

    At the ECP5's 150 MHz, so many clocks would leave a quarter of the time to refreshing.
    """

    def get(self, name: str, key: Any = None) -> Any:
        return Timing(0, 350) if name == "tRFC" else super().get(name, key)


def _dram(clock_hz: int) -> dict[str, Any]:
    # Looking ahead in a bank's queue for a row to close would be the SoC's longest path.
    # `cmd_buffer_buffered` is no cure: with it, the simulated SoC moves wrong data.
    settings = ControllerSettings(with_auto_precharge=False)
    # So small a cache is made of LUTs. Block RAM is slow, and lies where the accelerator leaves it.
    return {"module": _Ddr3(clock_hz, "1:2"), "controller_settings": settings, "l2_cache_size": 512}


def _add_parts(soc: Any, accelerator: Accelerator, address: str, clock: Any = None) -> None:
    soc.etherbone = Etherbone(soc.ethphy, address, soc.clk_freq)
    soc.bus.add_master("etherbone", soc.etherbone.bus)
    soc.mailbox = wishbone.SRAM(memory_map.MAILBOX_BYTES, name="mailbox")
    region = SoCRegion(memory_map.MAILBOX, memory_map.MAILBOX_BYTES, cached=False)
    soc.bus.add_slave("mailbox", soc.mailbox.bus, region)
    soc.irq.add("convloom", memory_map.INTERRUPT)
    attach(soc, accelerator, memory_map.REGISTERS, clock)


class BoardSoC(BaseSoC):
    """litex-boards' SoC, with Etherbone and the accelerator."""

    csr_map: ClassVar[dict[str, int]] = _CSRS

    def __init__(self, accelerator: Accelerator, clock_hz: int, address: str) -> None:
        super().__init__(sys_clk_freq=clock_hz, **_OPTIONS)
        pads = self.platform.request("eth_clocks"), self.platform.request("eth")
        self.ethphy = LiteEthPHYRGMII(*pads, rx_delay=0)
        _add_parts(self, accelerator, address)

    def add_sdram(self, name: str, module: Any, **options: Any) -> None:
        """Called by the target's constructor."""
        super().add_sdram(name, **options | _dram(module.clk_freq))


def _pins(name: str, **widths: int) -> tuple[Any, ...]:
    return name, 0, *(Subsignal(pin, Pins(width)) for pin, width in widths.items())


_SIMULATED_PINS = [
    _pins("sys", clock=1, reset=1),
    _pins("accelerator", clock=1, active=1),
    _pins("serial", source_valid=1, source_ready=1, source_data=8,
          sink_valid=1, sink_ready=1, sink_data=8),
    _pins("eth", source_valid=1, source_data=8, sink_valid=1, sink_data=8),
    _pins("dfi", command=8, bank=6, address=30, wrdata=128, wrdata_mask=16, rddata=128),
]  # fmt: skip


class _SimulatedPhy(LiteXModule):
    """Brings DFI out to the harness, with the latencies of the ECP5's PHY and no calibration."""

    def __init__(self, pads: Any, clock_hz: int) -> None:
        self.settings = ECP5DDRPHY(Platform().request("ddram"), clock_hz).settings
        self.settings.phytype, self.settings.read_leveling = "SDRAMPHYModel", False
        self.dfi = dfi.Interface(15, 3, 1, self.settings.dfi_databits, self.settings.nphases)
        phases = self.dfi.phases
        self.comb += [
            pads.command.eq(Cat(Cat(p.we_n, p.cas_n, p.ras_n, p.cs_n) for p in phases)),
            Cat(phase.rddata for phase in phases).eq(pads.rddata),
        ]
        for name in ("bank", "address", "wrdata", "wrdata_mask"):
            self.comb += getattr(pads, name).eq(Cat(getattr(phase, name) for phase in phases))


class SimulatedSoC(SoCCore):
    """The same SoC, whose clock generator, PHYs and LEDs are left to the harness."""

    csr_map: ClassVar[dict[str, int]] = _CSRS

    def __init__(self, accelerator: Accelerator, clock_hz: int, address: str) -> None:
        platform = GenericPlatform("", _SIMULATED_PINS, name="simulated")
        self.crg, pads = LiteXModule(), platform.request("sys")
        self.crg.cd_sys = ClockDomain("sys")
        self.comb += [self.crg.cd_sys.clk.eq(pads.clock), self.crg.cd_sys.rst.eq(pads.reset)]
        super().__init__(platform, clock_hz, uart_name="sim", **_OPTIONS)
        self.ddrphy = _SimulatedPhy(platform.request("dfi"), clock_hz)
        self.dram = (options := _dram(clock_hz))["module"]
        self.add_sdram("sdram", phy=self.ddrphy, **options)
        self.ethphy = LiteEthPHYModel(platform.request("eth"))
        pads = platform.request("accelerator")
        _add_parts(self, accelerator, address, pads.clock)
        self._report_activity(pads.active)

    def _report_activity(self, active: Any) -> None:
        """Between frames nothing in the accelerator changes, so the harness can stop its clock."""
        bus, framing, settling = self.convloom.bus, Signal(), Signal(8, reset=255)
        command = bus.aw.valid & (bus.aw.addr[:12] == REGISTERS["command"].offset_bytes)
        needed = bus.aw.valid | bus.w.valid | bus.ar.valid | framing
        self.sync += [
            If(settling != 0, settling.eq(settling - 1)),
            If(needed, settling.eq(32)),
            If(self.convloom.ev.done.trigger, framing.eq(0)),
            If(command & (bus.w.data & Command.START.value != 0), framing.eq(1)),
        ]
        self.comb += active.eq(needed | (settling != 0))
