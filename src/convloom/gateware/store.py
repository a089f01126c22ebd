"""The store unit: from the activation buffer to DRAM, bursts alternating between the ports."""

from __future__ import annotations

from typing import Any

from amaranth import Array, Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import PORTS, Accelerator
from convloom.contract.isa import Store
from convloom.gateware.buffer import READ_LATENCY, read_signature
from convloom.gateware.bus import axi
from convloom.gateware.bus.bursts import Addresser, BurstSplitter, feed, regions_layout
from convloom.gateware.bus.write_port import BURSTS_IN_FLIGHT, QUEUE_WORDS, WritePort
from convloom.gateware.dispatch import unit_members
from convloom.gateware.pipeline import Queue, datum, delay, delay_flag, has_room, taken


class StoreUnit(wiring.Component):
    """A store has finished when the last of its bursts has been answered."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            unit_members(Store)
            | {
                "axi": Out(axi.write_port(accelerator)).array(PORTS),
                "buffer": Out(read_signature(accelerator)),
                "regions": In(regions_layout(accelerator)),
                "stopping": In(1),
                "quiet": Out(1),
                "moved": Out(1),
                "bus_error": Out(1),
                "out_of_bounds": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator = self._accelerator
        m.submodules.splitter = splitter = BurstSplitter(accelerator, strided=True)
        m.submodules.addresser = addresser = Addresser(accelerator, writes=True)
        m.submodules.unanswered = unanswered = Queue(1, PORTS * BURSTS_IN_FLIGHT)
        m.d.comb += feed(splitter, self.instructions)
        m.d.comb += [
            addresser.regions.eq(self.regions),
            addresser.relative.payload.burst.eq(splitter.bursts.payload),
            addresser.relative.valid.eq(splitter.bursts.valid),
            splitter.bursts.ready.eq(addresser.relative.ready),
        ]

        ports = [WritePort(accelerator) for _ in range(PORTS)]
        placed, read = addresser.placed, self.buffer.addresses
        reading, turn = Signal(), Signal(range(PORTS), init=PORTS - 1)
        chip, span = datum(len(read.payload)), datum(len(placed.payload.burst.span))
        rooms = [
            has_room(m, QUEUE_WORDS, taken(read) & (turn == index), port.freed)
            for index, port in enumerate(ports)
        ]
        ends = span == 0
        m.d.comb += [
            read.payload.eq(chip),
            read.valid.eq(reading & Array(rooms)[turn]),
            # A port's own queue of requests cannot fill before this one does.
            placed.ready.eq((~reading | taken(read) & ends) & unanswered.tail.ready),
            unanswered.tail.payload.eq(placed.payload.burst.last),
            unanswered.tail.valid.eq(taken(placed)),
            self.moved.eq(self.buffer.words.valid),
        ]
        with m.If(taken(read)):
            m.d.sync += [chip.eq(chip + 1), span.eq(span - 1), reading.eq(~ends)]
        with m.If(taken(placed)):
            burst = placed.payload.burst
            m.d.sync += [chip.eq(burst.chip), span.eq(burst.span), reading.eq(1), turn.eq(turn + 1)]

        # The request follows a cycle later, when `turn` has moved to its port.
        requested = delay_flag(m, taken(placed))
        arriving_turn, arriving_end = delay(m, turn, READ_LATENCY), delay(m, ends, READ_LATENCY)
        answering = Signal(range(PORTS))
        for index, port in enumerate(ports):
            m.submodules[f"port{index}"] = port
            wiring.connect(m, port.axi, wiring.flipped(self.axi[index]))
            m.d.comb += [
                port.stopping.eq(self.stopping),
                port.requests.payload.address.eq(placed.payload.address),
                port.requests.payload.span.eq(placed.payload.burst.span),
                port.requests.valid.eq(requested & (turn == index)),
                port.words.payload.data.eq(self.buffer.words.payload),
                port.words.payload.ends_burst.eq(arriving_end),
                port.words.valid.eq(self.buffer.words.valid & (arriving_turn == index)),
                port.answers.ready.eq(answering == index),
            ]

        answered = Cat(taken(port.answers) for port in ports).any()
        failed = Cat(taken(port.answers) & port.answers.payload.error for port in ports).any()
        m.d.comb += [
            unanswered.head.ready.eq(answered),
            self.quiet.eq(Cat(port.quiet for port in ports).all()),
        ]
        m.d.sync += [
            answering.eq(answering + answered),
            self.finished.eq(answered & unanswered.head.payload & ~failed & ~self.bus_error),
            self.bus_error.eq(self.bus_error | failed),
            self.out_of_bounds.eq(addresser.refused & ~unanswered.head.valid),
        ]
        return m
