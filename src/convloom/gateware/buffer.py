"""The activation buffer: banks that interleave word by word, shared by five clients.

The array's reads and the output unit's writes never wait. The others take the banks that those
leave free in a cycle, and sequential streams soon line up on different banks. A twin pass makes two
reads in a cycle, which the program must keep on different banks.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from convloom.contract.hardware import Accelerator
from convloom.contract.rams import RamPlan
from convloom.gateware.pipeline import delay, delay_valid, fire
from convloom.gateware.ram import Ram


def read_latency(ram: RamPlan) -> int:
    """From a granted word read to its data, in a buffer of such RAMs."""
    return ram.latency + 2


def stream_latency(ram: RamPlan) -> int:
    """From the array's byte address to its data."""
    return ram.latency + 4


def read_signature(accelerator: Accelerator) -> wiring.Signature:
    """A read port for whole words. Its data cannot be stalled, so the reader needs room for it."""
    return wiring.Signature(
        {
            "addresses": Out(stream.Signature(range(accelerator.activation_words))),
            "words": In(stream.Signature(8 * accelerator.word_bytes, always_ready=True)),
        }
    )


def stream_signature(accelerator: Accelerator) -> wiring.Signature:
    """A read port of the array: one word from any byte address, aligned or not, every cycle."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "address": Out(range(accelerator.activation_bytes)),
            "data": In(8 * accelerator.word_bytes),
        }
    )


def word_write_signature(accelerator: Accelerator) -> stream.Signature:
    """The load unit's writes."""
    members = {"address": range(accelerator.activation_words), "data": 8 * accelerator.word_bytes}
    return stream.Signature(data.StructLayout(members))


def lane_write_signature(accelerator: Accelerator) -> stream.Signature:
    """The output unit's writes: a byte for each lane, into one `part` of a word."""
    members = {
        "address": range(accelerator.activation_words),
        "part": range(accelerator.inputs // accelerator.lanes),
        "data": 8 * accelerator.lanes,
    }
    return stream.Signature(data.StructLayout(members), always_ready=True)


class ActivationBuffer(wiring.Component):
    """The on-chip memory for feature maps. A write is in the RAM two cycles after its handshake."""

    def __init__(self, accelerator: Accelerator, ram: RamPlan) -> None:
        self._accelerator, self._ram = accelerator, ram
        self._bank_bits = exact_log2(accelerator.activation_banks)
        super().__init__(
            {
                "array": In(stream_signature(accelerator)).array(1 + accelerator.twin_passes),
                "residual": In(read_signature(accelerator)),
                "store": In(read_signature(accelerator)),
                "output": In(lane_write_signature(accelerator)),
                "load": In(word_write_signature(accelerator)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator = self._accelerator
        parts = accelerator.inputs // accelerator.lanes
        banks = [
            [Ram(self._ram) for _ in range(parts)] for _ in range(accelerator.activation_banks)
        ]
        for index, bank in enumerate(banks):
            for part, ram in enumerate(bank):
                m.submodules[f"bank{index}_{part}"] = ram
        self._write(m, banks)
        self._read(m, banks)
        return m

    def _write(self, m: Module, banks: list[list[Ram]]) -> None:
        bits, output, load = self._bank_bits, self.output.payload, self.load.payload
        clash = self.output.valid & (output.address[:bits] == load.address[:bits])
        m.d.comb += self.load.ready.eq(~clash)
        for index, bank in enumerate(banks):
            from_output = self.output.valid & (output.address[:bits] == index)
            from_load = self.load.valid & (load.address[:bits] == index)
            row = delay(m, Mux(from_output, output.address[bits:], load.address[bits:]))
            for part, ram in enumerate(bank):
                loaded = load.data.word_select(part, len(output.data))
                m.d.sync += ram.write.eq(Mux(from_output, output.part == part, from_load))
                m.d.comb += [
                    ram.write_address.eq(row),
                    ram.write_data.eq(delay(m, Mux(from_output, output.data, loaded))),
                ]

    def _read(self, m: Module, banks: list[list[Ram]]) -> None:
        bits, residual, store = self._bank_bits, self.residual.addresses, self.store.addresses
        words = [Cat(ram.read_data for ram in bank) for bank in banks]
        streams = [self._stream(m, port, words) for port in self.array]
        streamed = Signal(len(banks))
        clash = residual.valid & (residual.payload[:bits] == store.payload[:bits])
        m.d.sync += streamed.eq(reduce(or_, (wanted for wanted, _ in streams)))
        m.d.comb += [
            residual.ready.eq(~streamed.bit_select(residual.payload[:bits], 1)),
            store.ready.eq(~streamed.bit_select(store.payload[:bits], 1) & ~clash),
        ]
        for index, bank in enumerate(banks):
            for_residual = residual.valid & (residual.payload[:bits] == index)
            for_store = store.valid & (store.payload[:bits] == index)
            other = Mux(for_residual, residual.payload[bits:], store.payload[bits:])
            row = streams[0][1][index]
            for wanted, rows in streams[1:]:
                row = Mux(delay(m, wanted[index]), rows[index], row)
            address = delay(m, Mux(streamed[index], row, other))
            read = delay_valid(m, streamed[index] | for_residual | for_store)
            for ram in bank:
                m.d.comb += [ram.read.eq(read), ram.read_address.eq(address)]

        latency = read_latency(self._ram)
        for client in (self.residual, self.store):
            source = delay(m, client.addresses.payload[:bits], latency - 1)
            m.d.comb += [
                client.words.payload.eq(delay(m, Cat(Array(words)[source]))),
                client.words.valid.eq(delay_valid(m, fire(client.addresses), latency)),
            ]

    def _stream(self, m: Module, port: Any, words: list[Value]) -> tuple[Value, list[Value]]:
        """Serves one of the array's ports. Gives the banks that it wants, and then their rows."""
        bits, word_bytes = self._bank_bits, self._accelerator.word_bytes
        offset = port.address[: exact_log2(word_bytes)]
        word = port.address[len(offset) :]
        first, row = word[:bits], word[bits:]
        # An unaligned read also takes the next word, which lies in the next bank.
        wanted = Cat(
            port.valid & ((first == bank) | (first == (bank - 1) % len(words)) & offset.any())
            for bank in range(len(words))
        )
        rows = [delay(m, (row + first.any())[: len(row)]), *[delay(m, row)] * (len(words) - 1)]

        # Each byte column comes from the first word or the next, and then the whole is rotated.
        first, offset = (delay(m, at, stream_latency(self._ram) - 3) for at in (first, offset))
        columns = []
        for column in range(word_bytes):
            source = delay(m, (first + (offset > column))[:bits])
            columns.append(delay(m, Cat(Array(w.word_select(column, 8) for w in words)[source])))
        offset = delay(m, offset, 2)
        rotated = Cat(columns)
        for bit in range(len(offset)):
            turned = Signal.like(rotated)
            m.d.comb += turned.eq(Mux(offset[bit], rotated.rotate_right(8 << bit), rotated))
            rotated = turned
        m.d.comb += port.data.eq(delay(m, rotated))
        return wanted, rows
