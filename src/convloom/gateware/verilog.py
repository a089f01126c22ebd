"""The top level, and its Verilog."""

from __future__ import annotations

import os
import re
from importlib import resources
from typing import Any
from unittest.mock import patch

from amaranth import ClockDomain, Elaboratable, Module, ResetInserter, Signal
from amaranth.back import verilog
from amaranth.lib import wiring

from convloom.contract.hardware import PORTS, Accelerator
from convloom.contract.rams import BufferPlan
from convloom.gateware.clocks import FAST
from convloom.gateware.control import Control
from convloom.gateware.core import Core
from convloom.gateware.pipeline import delay

TOP = "convloom"

_INITIAL_BLOCK = re.compile(r"^  initial begin\n.*?^  end\n", re.MULTILINE | re.DOTALL)
# Registers whose names hold "dump_module" only wake Yosys's `always @*` blocks at time zero.
_INITIAL_VALUE = re.compile(r"^(  reg (?!.*dump_module).*?) = \d+'[hdb]\w+;$", re.MULTILINE)
# The memory of a `Queue`. Amaranth's FIFO takes no attributes, and without one Vivado may move its
# read pointer into a block RAM.
_QUEUE_MEMORY = re.compile(r"^  (reg \S+ storage \[\d+:0\];)$", re.MULTILINE)


class Top(Elaboratable):
    """The control block and the core, which is held in reset between frames."""

    def __init__(self, accelerator: Accelerator, buffers: BufferPlan) -> None:
        self._control, self._core = Control(accelerator), Core(accelerator, buffers)
        self._domain = ClockDomain("sync")
        self._clock = Signal(name="aclk")
        self._fast_clock = Signal(name="aclk_2x") if accelerator.twin_passes else None
        self._reset_low = Signal(name="aresetn")

    def ports(self) -> list[tuple[str, Signal, None]]:
        """Every port, by the name that vendors' tools recognise."""
        named = {"aclk": self._clock, "aresetn": self._reset_low, "irq": self._control.done}
        if self._fast_clock is not None:
            named["aclk_2x"] = self._fast_clock
        buses = [("s_axi", self._control.axi)]
        for index in range(PORTS):
            buses += [(f"m_axi{index}", b[index]) for b in (self._core.reads, self._core.writes)]
        for prefix, bus in buses:
            named |= {f"{prefix}_{name}": getattr(bus, name) for name in bus.signature.members}
        return [(name, signal, None) for name, signal in named.items()]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains.sync = self._domain
        m.d.comb += self._domain.clk.eq(self._clock)
        if self._fast_clock is not None:
            m.domains += (fast := ClockDomain(FAST, reset_less=True))
            m.d.comb += fast.clk.eq(self._fast_clock)
        # Registered, so that no logic hangs on the pin. Hold `aresetn` low for 16 cycles, as usual.
        m.d.comb += self._domain.rst.eq(delay(m, ~self._reset_low))
        m.submodules.control = self._control
        m.submodules.core = ResetInserter(self._control.idle)(self._core)
        wiring.connect(m, self._control.frame, self._core.frame)
        return m


def generate(accelerator: Accelerator, buffers: BufferPlan) -> str:
    """The whole design as one Verilog text. It relies on its reset, and on no initial value."""
    top = Top(accelerator, buffers)
    # Amaranth would prefer a Yosys on PATH, whose Verilog may differ from the one that is verified.
    with patch.dict(os.environ, AMARANTH_USE_YOSYS="builtin"):
        text = verilog.convert(top, name=TOP, platform="verilog", ports=top.ports(), emit_src=False)
    text = _INITIAL_VALUE.sub(r"\1;", _INITIAL_BLOCK.sub("", text))
    text = _QUEUE_MEMORY.sub(r'  (* ram_style = "distributed" *)\n  \1', text)
    return text + resources.files(__package__).joinpath("ram.v").read_text()
