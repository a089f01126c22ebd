"""The core: the six units, their dispatchers, the activation buffer and the DRAM reader."""

from __future__ import annotations

from typing import Any

from amaranth import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import PORTS, Accelerator
from convloom.contract.isa import INSTRUCTIONS, TOKEN_BITS, TOKEN_UNITS, Unit
from convloom.contract.rams import BufferPlan
from convloom.contract.registers import COUNTERS, Fault
from convloom.gateware.buffer import ActivationBuffer, read_latency, stream_latency
from convloom.gateware.bus import axi
from convloom.gateware.bus.bursts import regions_layout
from convloom.gateware.bus.reader import Reader
from convloom.gateware.compute.unit import ACTIVITY, ComputeUnit
from convloom.gateware.dispatch import Dispatcher
from convloom.gateware.fetch import CoefficientUnit, WeightUnit
from convloom.gateware.load import LoadUnit
from convloom.gateware.output.unit import OutputUnit
from convloom.gateware.store import StoreUnit


def frame_signature(accelerator: Accelerator) -> wiring.Signature:
    """The interface from the control block to the core. `events` has a pulse for each counter."""
    return wiring.Signature(
        {
            "regions": Out(regions_layout(accelerator)),
            "offsets": Out(32).array(len(Unit)),
            "counts": Out(TOKEN_BITS).array(len(Unit)),
            "tokens": Out(data.ArrayLayout(TOKEN_BITS, len(TOKEN_UNITS))),
            "stopping": Out(1),
            "finished": In(len(Unit)),
            "events": In(data.StructLayout(dict.fromkeys(COUNTERS, 1))),
            "progress": In(1),
            "mark": In(1),
            "fault": In(range(len(Fault))),
            "fault_unit": In(range(len(Unit))),
            "quiet": In(1),
        }
    )


class Core(wiring.Component):
    """Runs one frame from the moment that it leaves reset.

    While `stopping`, it starts no burst and finishes those under way. Once it is `quiet`, it can
    be reset without harm to the bus.
    """

    def __init__(self, accelerator: Accelerator, buffers: BufferPlan) -> None:
        self._accelerator, self._buffers = accelerator, buffers
        super().__init__(
            {
                "frame": In(frame_signature(accelerator)),
                "reads": Out(axi.read_port(accelerator)).array(PORTS),
                "writes": Out(axi.write_port(accelerator)).array(PORTS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator, frame = self._accelerator, self.frame
        bank, weight_ram = self._buffers.activations, self._buffers.weights
        compute = ComputeUnit(accelerator, stream_latency(bank), packs=self._buffers.packs_weights)
        units: dict[Unit, Any] = {
            Unit.LOAD: (load := LoadUnit(accelerator)),
            Unit.COMPUTE: compute,
            Unit.OUTPUT: (output := OutputUnit(accelerator, read_latency(bank))),
            Unit.STORE: (store := StoreUnit(accelerator, read_latency(bank))),
            Unit.WEIGHTS: (weights := WeightUnit(accelerator, weight_ram, compute.weight_latency)),
            Unit.COEFFICIENTS: (coefficients := CoefficientUnit(accelerator)),
        }
        clients = []
        for name, unit in units.items():
            dispatcher = Dispatcher(accelerator, INSTRUCTIONS[name])
            m.submodules[name.name.lower()] = unit
            m.submodules[f"{name.name.lower()}_dispatcher"] = dispatcher
            wiring.connect(m, dispatcher.instructions, unit.instructions)
            m.d.comb += [
                dispatcher.offset_bytes.eq(frame.offsets[name]),
                dispatcher.count.eq(frame.counts[name]),
                dispatcher.tokens.eq(frame.tokens),
                dispatcher.finished.eq(unit.finished),
                frame.finished[name].eq(unit.finished),
            ]
            with m.If(dispatcher.illegal):
                m.d.sync += [frame.fault.eq(Fault.ILLEGAL_INSTRUCTION), frame.fault_unit.eq(name)]
            clients.append((name, dispatcher.dram))
        clients += [
            (name, units[name].dram) for name in (Unit.COEFFICIENTS, Unit.WEIGHTS, Unit.LOAD)
        ]

        m.submodules.reader = reader = Reader(accelerator, [name for name, _ in clients])
        for (_, client), port in zip(clients, reader.clients, strict=True):
            wiring.connect(m, client, port)
        for index in range(PORTS):
            wiring.connect(m, reader.axi[index], wiring.flipped(self.reads[index]))
            wiring.connect(m, store.axi[index], wiring.flipped(self.writes[index]))
        for master, fault_unit in ((reader, reader.fault_unit), (store, Unit.STORE)):
            m.d.comb += [master.regions.eq(frame.regions), master.stopping.eq(frame.stopping)]
            with m.If(master.out_of_bounds):
                m.d.sync += [frame.fault.eq(Fault.OUT_OF_BOUNDS), frame.fault_unit.eq(fault_unit)]
            with m.If(master.bus_error):
                m.d.sync += [frame.fault.eq(Fault.BUS_ERROR), frame.fault_unit.eq(fault_unit)]

        m.submodules.buffer = buffer = ActivationBuffer(accelerator, bank)
        wiring.connect(m, load.buffer, buffer.load)
        for reader_port, stream_port in zip(compute.buffer, buffer.array, strict=True):
            wiring.connect(m, reader_port, stream_port)
        wiring.connect(m, output.residual, buffer.residual)
        wiring.connect(m, output.buffer, buffer.output)
        wiring.connect(m, store.buffer, buffer.store)
        wiring.connect(m, compute.weights, weights.weights)
        wiring.connect(m, output.results, compute.results)
        wiring.connect(m, output.coefficients, coefficients.words)
        wiring.connect(m, load.table, output.table)

        m.d.comb += [frame.events[name].eq(compute.activity[name]) for name in ACTIVITY.members]
        m.d.comb += [
            frame.events.cycles.eq(1),
            frame.events.read_words.eq(reader.moved),
            frame.events.write_words.eq(store.moved),
            frame.mark.eq(output.mark),
            frame.quiet.eq(reader.quiet & store.quiet),
        ]
        moving = reader.moved | store.moved | compute.activity.busy | output.buffer.valid
        m.d.sync += frame.progress.eq(moving)
        return m
