"""The output unit: joins finished sums with their residuals and coefficients, and writes them."""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Output
from convloom.contract.layout import RECORD
from convloom.contract.timing.costs import reload
from convloom.gateware.buffer import lane_write_signature, read_signature
from convloom.gateware.compute.accumulators import RESULT_LATENCY, result_signature
from convloom.gateware.dispatch import unit_members
from convloom.gateware.fetch import coefficient_signature
from convloom.gateware.output import lane
from convloom.gateware.output.walker import Walker, item_layout
from convloom.gateware.pipeline import Queue, data_register, delay, delay_valid

_AHEAD_ITEMS = 16

# Stages, in cycles after an item is issued.
_SUMS = 1 + RESULT_LATENCY
_VALUES = _SUMS + lane.LATENCY


class OutputUnit(wiring.Component):
    """Runs output instructions. `finished` and `mark` pulse when the last word is written."""

    def __init__(self, accelerator: Accelerator, read_latency: int) -> None:
        self._accelerator, self._read_latency = accelerator, read_latency
        self._part_bits = (accelerator.inputs // accelerator.lanes - 1).bit_length()
        super().__init__(
            unit_members(Output)
            | {
                "results": Out(result_signature(accelerator)),
                "residual": Out(read_signature(accelerator)),
                "coefficients": Out(coefficient_signature(accelerator)),
                "table": In(lane.TABLE_WRITE),
                "buffer": Out(lane_write_signature(accelerator)),
                "mark": Out(1),
            }
        )

    def _records(self, m: Module, wanted: Value, switch: Value) -> tuple[list[Any], Value]:
        """Each lane's coefficients, and whether the item that has `wanted` new ones may follow.

        They are replaced right behind the last item that used the old ones, as `reload` times it.
        """
        accelerator, schedule = self._accelerator, reload(self._accelerator)
        # `since[n]` is high n + 2 cycles after the last item, if the reload starts at once.
        since, busy, loaded, ready = Signal(schedule.words[-1] + 2), Signal(), Signal(), Signal()
        start = wanted & ~loaded & ~busy & self.coefficients.available
        m.d.sync += [since.eq(Cat(start, since)), busy.eq(start | busy & ~since[-1])]
        m.d.sync += loaded.eq(start | loaded & ~switch)
        m.d.sync += ready.eq(since[schedule.next_pixel - 3] | ready & ~switch)
        # A word is taken, is in `word` a cycle later, and in its lanes a cycle after that.
        takes = [_SUMS + cycle - 4 for cycle in schedule.words]
        m.d.sync += self.coefficients.take.eq(Cat(since[at - 1] for at in takes).any())
        word = delay(m, self.coefficients.data)

        records = [data_register(lane.RECORD, f"record{at}") for at in range(accelerator.lanes)]
        for at, (coefficient, byte) in enumerate(RECORD):
            number, first = divmod(at * accelerator.lanes, accelerator.word_bytes)
            with m.If(since[takes[number] + 1]):
                for index, record in enumerate(records):
                    bits = record[coefficient.name][8 * byte : 8 * byte + 8]
                    m.d.sync += bits.eq(word.word_select(first + index, 8))
        return records, ready

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator, results = self._accelerator, self.results
        lane_bits = 8 * accelerator.lanes
        m.submodules.walker = walker = Walker(accelerator)
        m.submodules.items = items = Queue(item_layout(accelerator), _AHEAD_ITEMS)
        # There are never more residuals than items, and one more item waits in `item`.
        m.submodules.residuals = residuals = Queue(lane_bits, 2 * _AHEAD_ITEMS)
        wiring.connect(m, wiring.flipped(self.instructions), walker.instructions)
        wiring.connect(m, walker.items, items.tail)
        wiring.connect(m, walker.residual, wiring.flipped(self.residual.addresses))
        part = delay(m, walker.items.payload.group[: self._part_bits], self._read_latency)
        m.d.comb += [
            residuals.tail.payload.eq(self.residual.words.payload.word_select(part, lane_bits)),
            residuals.tail.valid.eq(self.residual.words.valid),
        ]

        item = data_register(item_layout(accelerator))
        present = Signal()
        issue = Signal()
        m.d.comb += items.head.ready.eq(~present | issue)
        with m.If(items.head.ready):
            m.d.sync += [item.eq(items.head.payload), present.eq(items.head.valid)]
        records, records_ready = self._records(m, present & item.switch, issue & item.switch)
        has_residual = item.mode.early_residual | item.mode.late_residual | item.mode.product
        computes = issue & ~item.prepares
        second_write_due = delay_valid(m, computes & item.mode.wide)
        ready = (
            (item.pointer != results.written) & (records_ready | ~item.switch) & ~second_write_due
        )
        m.d.comb += [
            issue.eq(present & (residuals.head.valid | ~has_residual) & (item.prepares | ready)),
            residuals.head.ready.eq(issue & has_residual),
        ]

        issued, computing = delay(m, item), delay_valid(m, computes)
        m.d.comb += [
            results.read.eq(computing),
            results.pointer.eq(issued.pointer),
            results.group.eq(issued.group),
            results.release.eq(computing & issued.release),
        ]
        # The residual's last two reads: its high and low bytes, if it has 16 bits.
        newer, older = data_register(lane_bits), data_register(lane_bits)
        with m.If(issue):
            m.d.sync += [newer.eq(residuals.head.payload), older.eq(newer)]

        mode = delay(m, issued.mode, _SUMS - 1)
        values, sharing = [], 1 + accelerator.twin_lanes
        for first in range(0, accelerator.lanes, sharing):
            m.submodules[f"lanes{first}"] = lanes = lane.Lanes(sharing)
            wiring.connect(m, wiring.flipped(self.table), lanes.table)
            m.d.comb += lanes.mode.eq(mode)
            for at, index in enumerate(range(first, first + sharing)):
                byte, before = newer.word_select(index, 8), older.word_select(index, 8)
                residual = Mux(issued.residual_wide, Cat(byte ^ 0x80, before), byte << 8)
                m.d.comb += [
                    lanes.records[at].eq(records[index]),
                    lanes.sums[at].eq(results.sums[index]),
                    lanes.residuals[at].eq(delay(m, residual, _SUMS - 1, shape=16)),
                ]
            values += lanes.values
        self._write(m, issued, computing, values)
        return m

    def _write(self, m: Module, issued: Any, computing: Value, values: list[Value]) -> None:
        address, part, wide, last, mark = (
            delay(m, field, _VALUES - 1)
            for field in (
                *(issued.address, issued.group[: self._part_bits]),
                *(issued.mode.wide, issued.last, issued.mark),
            )
        )
        valid = delay_valid(m, computing, _VALUES - 1)
        second = delay_valid(m, valid & wide)
        write = data_register(self.buffer.payload.shape())
        low_bytes = delay(m, Cat(value[:8] ^ 0x80 for value in values))
        with m.If(second):
            m.d.sync += [write.address.eq(write.address + 1), write.data.eq(low_bytes)]
        with m.Else():
            m.d.sync += [write.address.eq(address), write.part.eq(part)]
            m.d.sync += write.data.eq(Cat(value[8:] for value in values))
        m.d.comb += [
            self.buffer.payload.eq(write),
            self.buffer.valid.eq(delay_valid(m, valid | second)),
            self.finished.eq(delay_valid(m, valid & last, 2)),
            self.mark.eq(delay_valid(m, valid & last & mark, 2)),
        ]
