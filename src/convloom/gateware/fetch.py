"""The two units that stream weights and coefficients from DRAM into queues."""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Fetch
from convloom.contract.layout import lane_group_words
from convloom.contract.rams import RAM_LATENCY, RamPlan, plan_ram
from convloom.gateware.bus.bursts import Prefetcher
from convloom.gateware.bus.reader import client_signature
from convloom.gateware.decoder import WeightDecoder, word_layout
from convloom.gateware.dispatch import unit_members
from convloom.gateware.pipeline import Queue, delay_valid, fire, has_credit
from convloom.gateware.ram import Ram

_COEFFICIENT_QUEUE_WORDS = 64
_STAGING_WORDS = 512
_DECODER_QUEUE_WORDS = 8


def _ring_signature(width: int) -> wiring.Signature:
    return wiring.Signature({"available": In(1), "take": Out(1), "data": In(width)})


def weight_signature(accelerator: Accelerator) -> wiring.Signature:
    """The read port of the weight queue. `data` follows `take` after a fixed latency."""
    return _ring_signature(8 * accelerator.word_bytes)


def coefficient_signature(accelerator: Accelerator) -> wiring.Signature:
    """The read port of the coefficient queue. `data` is its oldest word, which `take` removes.

    `available` says that it held all of a lane group's records a cycle ago.
    """
    return _ring_signature(8 * accelerator.word_bytes)


def _prefetch(m: Module, unit: Any, accelerator: Accelerator, depth_words: int) -> Prefetcher:
    m.submodules.prefetcher = prefetcher = Prefetcher(accelerator, depth_words)
    wiring.connect(m, prefetcher.bursts, wiring.flipped(unit.dram.bursts))
    m.d.comb += [
        prefetcher.runs.payload.region.eq(unit.instructions.payload.region),
        prefetcher.runs.payload.dram.eq(unit.instructions.payload.dram),
        prefetcher.runs.payload.words.eq(unit.instructions.payload.words),
        prefetcher.runs.valid.eq(unit.instructions.valid),
        unit.instructions.ready.eq(prefetcher.runs.ready),
        unit.dram.words.ready.eq(1),
    ]
    m.d.sync += unit.finished.eq(unit.dram.words.valid & unit.dram.words.payload.last)
    return prefetcher


class _Ring(wiring.Component):
    """A FIFO in a RAM. The writer holds a credit for each free word; `freed` returns one."""

    def __init__(self, ram: RamPlan, latency: int) -> None:
        assert latency > ram.latency, "`take` passes a register on its way to the RAM"
        self._ram, self._latency = ram, latency
        super().__init__(
            {
                "tail": In(stream.Signature(ram.width, always_ready=True)),
                "head": In(_ring_signature(ram.width)),
                "freed": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ram = ram = Ram(self._ram)
        arrived, take = self.tail.valid, self.head.take
        m.d.comb += [
            ram.write.eq(arrived),
            ram.write_data.eq(self.tail.payload),
            ram.read.eq(delay_valid(m, take, self._latency - self._ram.latency)),
            self.freed.eq(ram.read),
            self.head.data.eq(ram.read_data),
        ]
        level = Signal(range(self._ram.depth + 1))
        m.d.sync += [
            ram.write_address.eq(ram.write_address + ram.write),
            ram.read_address.eq(ram.read_address + ram.read),
        ]
        with m.If(arrived & ~take):
            m.d.sync += [level.eq(level + 1), self.head.available.eq(1)]
        with m.Elif(take & ~arrived):
            m.d.sync += [level.eq(level - 1), self.head.available.eq(level != 1)]
        return m


class WeightUnit(wiring.Component):
    """Prefetches weights into their queue whenever it has room, even for later layers."""

    def __init__(self, accelerator: Accelerator, ram: RamPlan, latency: int) -> None:
        self._accelerator, self._ram, self._latency = accelerator, ram, latency
        super().__init__(
            unit_members(Fetch)
            | {
                "dram": Out(client_signature(accelerator)),
                "weights": In(weight_signature(accelerator)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ring = ring = _Ring(self._ram, self._latency)
        wiring.connect(m, wiring.flipped(self.weights), ring.head)
        if self._accelerator.weight_decoder:
            self._decode(m, ring)
        else:
            m.d.comb += [
                _prefetch(m, self, self._accelerator, self._ram.depth).freed.eq(ring.freed),
                ring.tail.payload.eq(self.dram.words.payload.data),
                ring.tail.valid.eq(self.dram.words.valid),
            ]
        return m

    def _decode(self, m: Module, ring: _Ring) -> None:
        """Words wait in a ring of their own, so that the decoder never holds up other reads."""
        layout = word_layout(self._accelerator.word_bytes)
        staging_ram = plan_ram(layout.size, _STAGING_WORDS)
        m.submodules.staging = staging = _Ring(staging_ram, RAM_LATENCY + 1)
        m.submodules.queue = queue = Queue(layout, _DECODER_QUEUE_WORDS)
        m.submodules.decoder = decoder = WeightDecoder(self._accelerator.word_bytes)
        wiring.connect(m, queue.head, decoder.words)
        wiring.connect(m, decoder.weights, ring.tail)
        prefetcher = _prefetch(m, self, self._accelerator, _STAGING_WORDS)
        word, take = self.dram.words.payload, staging.head.take
        popped = delay_valid(m, fire(queue.head))
        m.d.comb += [
            prefetcher.runs.payload.flag.eq(self.instructions.payload.packed_blocks.any()),
            prefetcher.freed.eq(staging.freed),
            staging.tail.payload.eq(Cat(word.data, word.flag)),
            staging.tail.valid.eq(self.dram.words.valid),
            take.eq(staging.head.available & has_credit(m, _DECODER_QUEUE_WORDS, take, popped)),
            queue.tail.payload.eq(staging.head.data),
            queue.tail.valid.eq(delay_valid(m, take, RAM_LATENCY + 1)),
            decoder.room.eq(
                has_credit(m, self._accelerator.weight_words, decoder.claim, ring.freed)
            ),
        ]


class CoefficientUnit(wiring.Component):
    """Prefetches the output stage's coefficient records for the next few lane groups."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            unit_members(Fetch)
            | {
                "dram": Out(client_signature(accelerator)),
                "words": In(coefficient_signature(accelerator)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        prefetcher = _prefetch(m, self, self._accelerator, _COEFFICIENT_QUEUE_WORDS)
        m.submodules.queue = queue = Queue(len(self.words.data), _COEFFICIENT_QUEUE_WORDS)
        m.d.sync += self.words.available.eq(queue.level >= lane_group_words(self._accelerator))
        m.d.comb += [
            self.words.data.eq(queue.head.payload),
            queue.head.ready.eq(self.words.take),
            queue.tail.payload.eq(self.dram.words.payload.data),
            queue.tail.valid.eq(self.dram.words.valid),
            prefetcher.freed.eq(delay_valid(m, fire(queue.head))),
        ]
        return m
