"""The two units that stream constants from the program region into queues."""

from __future__ import annotations

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Fetch
from convloom.gateware.bus.bursts import Prefetcher
from convloom.gateware.bus.reader import client_signature
from convloom.gateware.dispatch import unit_members
from convloom.gateware.pipeline import Queue, delay_flag, taken
from convloom.gateware.ram import RAM_LATENCY, Ram

_COEFFICIENT_QUEUE_WORDS = 64


def weight_signature(accelerator: Accelerator) -> wiring.Signature:
    """The reader of the weight queue. A word's data comes a fixed time after it is taken."""
    return wiring.Signature(
        {"available": In(1), "take": Out(1), "data": In(8 * accelerator.word_bytes)}
    )


def _prefetch(m: Module, unit: Any, accelerator: Accelerator, depth_words: int) -> Prefetcher:
    m.submodules.prefetcher = prefetcher = Prefetcher(accelerator, depth_words)
    wiring.connect(m, prefetcher.bursts, wiring.flipped(unit.dram.bursts))
    m.d.comb += [
        prefetcher.runs.payload.dram.eq(unit.instructions.payload.dram),
        prefetcher.runs.payload.words.eq(unit.instructions.payload.words),
        prefetcher.runs.valid.eq(unit.instructions.valid),
        unit.instructions.ready.eq(prefetcher.runs.ready),
        unit.dram.words.ready.eq(1),
    ]
    m.d.sync += unit.finished.eq(unit.dram.words.valid & unit.dram.words.payload.last)
    return prefetcher


class WeightUnit(wiring.Component):
    """A ring in block RAM that fills whenever it has room, whichever layer is running."""

    def __init__(self, accelerator: Accelerator, latency: int) -> None:
        self._accelerator, self._latency = accelerator, latency
        super().__init__(
            unit_members(Fetch)
            | {
                "dram": Out(client_signature(accelerator)),
                "weights": In(weight_signature(accelerator)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = self._accelerator.weight_words
        prefetcher = _prefetch(m, self, self._accelerator, depth)
        m.submodules.ring = ring = Ram(8 * self._accelerator.word_bytes, depth)
        arrived, take = self.dram.words.valid, self.weights.take
        m.d.comb += [
            ring.write.eq(arrived),
            ring.write_data.eq(self.dram.words.payload.data),
            ring.read.eq(delay_flag(m, take, self._latency - RAM_LATENCY)),
            prefetcher.freed.eq(ring.read),
            self.weights.data.eq(ring.read_data),
        ]
        level = Signal(range(depth + 1))
        m.d.sync += [
            ring.write_address.eq(ring.write_address + ring.write),
            ring.read_address.eq(ring.read_address + ring.read),
        ]
        with m.If(arrived & ~take):
            m.d.sync += [level.eq(level + 1), self.weights.available.eq(1)]
        with m.Elif(take & ~arrived):
            m.d.sync += [level.eq(level - 1), self.weights.available.eq(level != 1)]
        return m


class CoefficientUnit(wiring.Component):
    """Keeps the next few lane groups' coefficient records at hand."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            unit_members(Fetch)
            | {
                "dram": Out(client_signature(accelerator)),
                "words": Out(stream.Signature(8 * accelerator.word_bytes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        prefetcher = _prefetch(m, self, self._accelerator, _COEFFICIENT_QUEUE_WORDS)
        m.submodules.queue = queue = Queue(len(self.words.payload), _COEFFICIENT_QUEUE_WORDS)
        wiring.connect(m, queue.head, wiring.flipped(self.words))
        m.d.comb += [
            queue.tail.payload.eq(self.dram.words.payload.data),
            queue.tail.valid.eq(self.dram.words.valid),
            prefetcher.freed.eq(delay_flag(m, taken(queue.head))),
        ]
        return m
