"""Cuts transfers into bursts, and gives bursts their physical addresses."""

from __future__ import annotations

from typing import Any

from amaranth import Array, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import DRAM_BITS, Region, Transfer, fields_of
from convloom.contract.registers import REGION_ALIGNMENT_BYTES
from convloom.gateware.pipeline import data_register, fire

_PAGE_BITS = exact_log2(REGION_ALIGNMENT_BYTES)
_LONGEST_LIST_BITS = 23  # 2**20 instructions of eight words


def transfer_layout() -> data.StructLayout:
    """The fields of a load or a store that say what to move."""
    widths = {f.name: f.bits for f in fields_of(Transfer) if not f.name.startswith("after_")}
    return data.StructLayout(widths | {"words": _LONGEST_LIST_BITS, "flag": 1})


def burst_layout(accelerator: Accelerator) -> data.StructLayout:
    """A burst of `span` + 1 words. `flag` returns with its data, and `last` ends a transfer."""
    return data.StructLayout(
        {
            "region": range(len(Region)),
            "dram": DRAM_BITS,
            "chip": range(accelerator.activation_words),
            "span": range(accelerator.burst_words),
            "flag": 1,
            "last": 1,
        }
    )


def regions_layout(accelerator: Accelerator) -> data.ArrayLayout:
    """Where the driver has put each region."""
    region = data.StructLayout({"address": accelerator.address_bits, "size_bytes": 32})
    return data.ArrayLayout(region, len(Region))


class BurstSplitter(wiring.Component):
    """Cuts a transfer into bursts, one every other cycle, and accepts it with its last burst.

    Unless `strided`, a transfer is one run with no address on chip.
    """

    def __init__(self, accelerator: Accelerator, *, strided: bool) -> None:
        self._accelerator, self._strided = accelerator, strided
        super().__init__(
            {
                "transfers": In(stream.Signature(transfer_layout())),
                "bursts": Out(stream.Signature(burst_layout(accelerator))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        transfer, burst = self.transfers.payload, self.bursts.payload
        span_bits = len(burst.span)
        dram = data_register(DRAM_BITS)
        chip = data_register(len(burst.chip))
        span = data_register(span_bits)
        run_dram, run_chip = data_register(DRAM_BITS), data_register(len(burst.chip))
        span_left, runs_left = data_register(len(transfer.words)), data_register(len(transfer.runs))
        ends_run, last_run = data_register(1), data_register(1)

        m.d.comb += [burst.region.eq(transfer.region), burst.dram.eq(dram), burst.span.eq(span)]
        m.d.comb += burst.flag.eq(transfer.flag)
        if self._strided:
            m.d.comb += burst.chip.eq(chip)
            m.d.sync += last_run.eq(runs_left == 0)
        m.d.comb += burst.last.eq(ends_run & last_run if self._strided else ends_run)

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [run_dram.eq(transfer.dram), run_chip.eq(transfer.chip)]
                m.d.sync += runs_left.eq(transfer.runs)
                with m.If(self.transfers.valid):
                    m.next = "run"
            with m.State("run"):
                m.d.sync += [
                    dram.eq(run_dram if self._strided else transfer.dram),
                    chip.eq(run_chip),
                    span_left.eq(transfer.words - 1),
                    run_dram.eq(run_dram + transfer.dram_step),
                    run_chip.eq(run_chip + transfer.chip_step),
                    runs_left.eq(runs_left - 1),
                ]
                m.next = "measure"
            with m.State("measure"):
                room = ~dram[:span_bits]
                fits = ~span_left[span_bits:].any() & (span_left[:span_bits] <= room)
                m.d.sync += [ends_run.eq(fits), span.eq(Mux(fits, span_left[:span_bits], room))]
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.bursts.valid.eq(1)
                with m.If(self.bursts.ready):
                    # Another burst follows only one that ran up to a boundary.
                    m.d.sync += [
                        dram.eq(dram[span_bits:] + 1 << span_bits),
                        chip.eq(chip + span + 1),
                        span_left.eq(span_left - span - 1),
                    ]
                    with m.If(burst.last):
                        m.d.comb += self.transfers.ready.eq(1)
                        m.next = "idle"
                    with m.Elif(ends_run):
                        m.next = "run"
                    with m.Else():
                        m.next = "measure"
        return m


class BurstCredits(wiring.Component):
    """Counts the words of a queue that no burst has claimed. `enough` is room for the longest.

    A `claim` of `span` + 1 words shows two cycles later, so none may follow it in the next cycle.
    """

    def __init__(self, accelerator: Accelerator, depth_words: int) -> None:
        self._burst_words, self._depth_words = accelerator.burst_words, depth_words
        span = range(accelerator.burst_words)
        super().__init__({"claim": In(1), "span": In(span), "freed": In(1), "enough": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        room = Signal(range(self._depth_words + 1), init=self._depth_words)
        claimed = Signal(range(self._burst_words + 1))
        m.d.sync += claimed.eq(Mux(self.claim, self.span + 1, 0))
        m.d.sync += room.eq(room - claimed + self.freed)
        m.d.comb += self.enough.eq(room[exact_log2(self._burst_words) :].any())
        return m


class Prefetcher(wiring.Component):
    """Reads runs of words into a queue, with credits so that it never overflows."""

    def __init__(self, accelerator: Accelerator, depth_words: int) -> None:
        self._accelerator, self._depth_words = accelerator, depth_words
        run = data.StructLayout(
            {
                "region": range(len(Region)),
                "dram": DRAM_BITS,
                "words": _LONGEST_LIST_BITS,
                "flag": 1,
            }
        )
        super().__init__(
            {
                "runs": In(stream.Signature(run)),
                "bursts": Out(stream.Signature(burst_layout(accelerator))),
                "freed": In(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.splitter = splitter = BurstSplitter(self._accelerator, strided=False)
        m.submodules.credits = room = BurstCredits(self._accelerator, self._depth_words)
        m.d.comb += [
            room.claim.eq(fire(self.bursts)),
            room.span.eq(self.bursts.payload.span),
            room.freed.eq(self.freed),
            splitter.transfers.payload.region.eq(self.runs.payload.region),
            splitter.transfers.payload.dram.eq(self.runs.payload.dram),
            splitter.transfers.payload.words.eq(self.runs.payload.words),
            splitter.transfers.payload.flag.eq(self.runs.payload.flag),
            splitter.transfers.valid.eq(self.runs.valid),
            self.runs.ready.eq(splitter.transfers.ready),
            self.bursts.payload.eq(splitter.bursts.payload),
            self.bursts.valid.eq(splitter.bursts.valid & room.enough),
            splitter.bursts.ready.eq(self.bursts.ready & room.enough),
        ]
        return m


class AddressTranslator(wiring.Component):
    """Turns a burst's offset in a region into a physical address, in two cycles.

    A burst outside its region, or a write to a read-only one, is `refused` and goes no further.
    """

    def __init__(self, accelerator: Accelerator, *, writes: bool, clients: int = 1) -> None:
        self._accelerator, self._writes = accelerator, writes
        members = {"burst": burst_layout(accelerator), "client": range(clients)}
        placed = members | {"address": accelerator.address_bits}
        super().__init__(
            {
                "regions": In(regions_layout(accelerator)),
                "relative": In(stream.Signature(data.StructLayout(members))),
                "placed": Out(stream.Signature(data.StructLayout(placed))),
                "refused": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word_bits = exact_log2(self._accelerator.word_bytes)
        incoming, held = self.relative.payload, data_register(self.relative.payload.shape())
        placed = data_register(self.placed.payload.shape())
        page = data_register(self._accelerator.address_bits - _PAGE_BITS)
        size_words, last_word = data_register(32 - word_bits), data_register(DRAM_BITS)
        holding = Signal()
        placing = Signal()
        outside = Signal()

        m.d.comb += self.relative.ready.eq(~holding)
        with m.If(~holding):
            # Indexing the layout itself would multiply by its stride.
            region = Array(list(self.regions))[incoming.burst.region]
            m.d.sync += [
                holding.eq(self.relative.valid),
                held.eq(incoming),
                page.eq(region.address[_PAGE_BITS:]),
                size_words.eq(region.size_bytes[word_bits:]),
                last_word.eq(incoming.burst.dram + incoming.burst.span),
            ]
        with m.If(holding & ~placing):
            region = held.burst.region
            allowed = (region == Region.SCRATCH) | (region == Region.OUTPUT) | (not self._writes)
            m.d.sync += [
                holding.eq(0),
                placing.eq(1),
                placed.burst.eq(held.burst),
                placed.client.eq(held.client),
                placed.address.eq((page << _PAGE_BITS) + (held.burst.dram << word_bits)),
                outside.eq((last_word >= size_words) | ~allowed),
            ]
        with m.If(fire(self.placed)):
            m.d.sync += placing.eq(0)
        m.d.comb += [
            self.placed.payload.eq(placed),
            self.placed.valid.eq(placing & ~outside),
            self.refused.eq(placing & outside),
        ]
        return m


def connect_transfers(splitter: BurstSplitter, instructions: Any) -> list[Any]:
    """Assignments that make a stream of loads or stores the splitter's transfers."""
    transfers, given = splitter.transfers, instructions.payload.shape().members
    return [
        *(
            transfers.payload[name].eq(instructions.payload[name])
            for name in transfer_layout().members
            if name in given
        ),
        transfers.valid.eq(instructions.valid),
        instructions.ready.eq(transfers.ready),
    ]
