"""Joins the accelerator's AXI masters to one read port and one write port of LiteDRAM.

LiteDRAM's own AXI front end needs its native width. Behind a width converter it would answer a
write that is still in the converter, where a read from the other master can overtake it. And two
ports that take turns in one row make its bank drain at each turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.frontend.dma import LiteDRAMDMAReader
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import Array, Cat, If, Signal, log2_int

from convloom.contract.hardware import BURST_BEATS

_QUEUE = 16
"""The depth of an ECP5's LUT RAM. So many of DDR3's words outlast a read's latency."""


class _Beats(LiteXModule):
    """Takes bursts from the masters in turn, and walks through each in steps of `stride` beats.

    Addresses count beats from the start of the memory. A burst stays within an aligned block of
    `BURST_BEATS`, as the accelerator's do, so only the low bits count.
    """

    def __init__(self, channels: Sequence[Any], shift: int, bits: int, stride: int) -> None:
        self.valid, self.ready, self.starting = Signal(), Signal(), Signal(reset=1)
        self.master, self.address = Signal(max=len(channels)), Signal(bits)
        self.end, self.last = Signal(max=BURST_BEATS), Signal()
        low, turn, step = self.address[: len(self.end)], Signal.like(self.master), log2_int(stride)
        offered, takes = Array(channels)[turn], Signal()
        start, span = Signal(bits), Signal.like(self.end)
        self.comb += [
            start.eq(Array(channel.addr[shift:] for channel in channels)[turn]),
            span.eq(offered.len),
            self.last.eq(low >> step == self.end >> step),
            takes.eq(~self.valid | self.ready & self.last),
            *(channel.ready.eq(takes & (turn == at)) for at, channel in enumerate(channels)),
        ]
        self.sync += If(
            takes,
            turn.eq(turn + 1),
            self.valid.eq(offered.valid),
            self.starting.eq(1),
            self.master.eq(turn),
            self.address.eq(start),
            self.end.eq(start + span),
        ).Elif(self.ready, self.starting.eq(0), low.eq((low >> step) + 1 << step))


class Reader(LiteXModule):
    """Serves the masters' reads in the order in which it takes them. They never refuse a beat."""

    def __init__(self, masters: Sequence[Any], port: Any) -> None:
        width = masters[0].data_width
        parts = port.data_width // width
        shift, part_bits = log2_int(width // 8), log2_int(parts)
        channels = [master.ar for master in masters]
        self.words = words = _Beats(channels, shift, port.address_width + part_bits, parts)
        # The crossbar's `ready` comes late in the cycle, and goes no further than this buffer.
        near = LiteDRAMNativePort("read", port.address_width, port.data_width)
        self.commands = stream.Buffer(port.cmd.description, pipe_valid=True, pipe_ready=True)
        self.comb += [
            near.cmd.connect(self.commands.sink),
            self.commands.source.connect(port.cmd),
            port.rdata.connect(near.rdata),
        ]
        self.dma = dma = LiteDRAMDMAReader(near, _QUEUE)
        layout = [("master", len(words.master)), ("start", len(words.end)), ("end", len(words.end))]
        # One entry for each word in flight, so it has room whenever `dma` has.
        self.tags = tags = stream.SyncFIFO(layout, _QUEUE)
        self.comb += [
            dma.sink.valid.eq(words.valid),
            dma.sink.address.eq(words.address[part_bits:]),
            words.ready.eq(dma.sink.ready),
            tags.sink.valid.eq(words.valid & words.ready),
            tags.sink.master.eq(words.master),
            tags.sink.start.eq(words.address),
            tags.sink.end.eq(words.end),
        ]

        sent, beat, last = Signal(part_bits + 1), Signal.like(words.end), Signal()
        part, ends_word = Signal(part_bits + 1), Signal()
        self.comb += [
            beat.eq(tags.source.start + sent),
            part.eq(beat & parts - 1),
            last.eq(beat == tags.source.end),
            ends_word.eq(last | (part == parts - 1)),
            dma.source.ready.eq(ends_word),
            tags.source.ready.eq(dma.source.valid & ends_word),
        ]
        data, was_last = Signal(width, reset_less=True), Signal()
        pieces = [dma.source.data[at * width : (at + 1) * width] for at in range(parts)]
        self.sync += [
            If(dma.source.valid, sent.eq(sent + 1), If(ends_word, sent.eq(0))),
            data.eq(Array(pieces)[part]),
            was_last.eq(last),
        ]
        for index, master in enumerate(masters):
            self.sync += master.r.valid.eq(dma.source.valid & (tags.source.master == index))
            self.comb += [master.r.data.eq(data), master.r.last.eq(was_last)]


class Writer(LiteXModule):
    """Serves the masters' writes, which have whole beats and never refuse a response.

    A burst is answered once its last word has left for the DRAM, so any later read sees it.
    """

    def __init__(self, masters: Sequence[Any], port: Any) -> None:
        width = masters[0].data_width
        parts = port.data_width // width
        shift, part_bits = log2_int(width // 8), log2_int(parts)
        channels = [master.aw for master in masters]
        self.beats = beats = _Beats(channels, shift, port.address_width + part_bits, 1)
        layout = [("data", port.data_width), ("filled", parts), ("master", len(beats.master))]
        self.words = words = stream.SyncFIFO(layout, _QUEUE, buffered=True)
        # A word's command follows its data, which the controller takes without asking. It also
        # leaves before its data, so this queue has room whenever that one has.
        layout = [("address", port.address_width)]
        self.commands = commands = stream.SyncFIFO(layout, _QUEUE, buffered=True)

        offered, word, moves = Array(each.w for each in masters)[beats.master], words.sink, Signal()
        part, room = Signal(part_bits + 1), ~word.valid | word.ready
        self.comb += [
            part.eq(beats.address & parts - 1),
            beats.ready.eq(room & offered.valid),
            moves.eq(beats.valid & beats.ready),
            commands.sink.valid.eq(word.valid & word.ready),
            *(
                m.w.ready.eq(beats.valid & room & (beats.master == n))
                for n, m in enumerate(masters)
            ),
        ]
        self.sync += [
            If(word.valid & word.ready, word.valid.eq(0), word.filled.eq(0)),
            If(
                moves,
                word.valid.eq(beats.last | (part == parts - 1)),
                word.last.eq(beats.last),
                word.master.eq(beats.master),
                commands.sink.address.eq(beats.address[part_bits:]),
            ),
        ]
        for at in range(parts):
            piece = word.data[at * width : (at + 1) * width]
            self.sync += If(moves & (part == at), piece.eq(offered.data), word.filled[at].eq(1))

        leaving = words.source
        self.comb += [
            port.cmd.valid.eq(commands.source.valid),
            port.cmd.we.eq(1),
            port.cmd.addr.eq(commands.source.address),
            commands.source.ready.eq(port.cmd.ready),
            port.wdata.valid.eq(leaving.valid),
            port.wdata.data.eq(leaving.data),
            port.wdata.we.eq(Cat(bit for bit in leaving.filled for _ in range(width // 8))),
            leaving.ready.eq(port.wdata.ready),
        ]
        for index, master in enumerate(masters):
            self.sync += master.b.valid.eq(leaving.ready & leaving.last & (leaving.master == index))
