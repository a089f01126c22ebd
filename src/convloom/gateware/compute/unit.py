"""The compute unit: turns issued pixels into addresses, pads them, and feeds the array."""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Compute
from convloom.contract.timing.costs import array_latency_cycles
from convloom.gateware.buffer import stream_signature
from convloom.gateware.compute import array
from convloom.gateware.compute.accumulators import COMMAND_LEAD, Accumulators, result_signature
from convloom.gateware.compute.sequencer import PassLoop, PixelLoop
from convloom.gateware.dispatch import unit_members
from convloom.gateware.fetch import weight_signature
from convloom.gateware.pipeline import data_register, delay, delay_valid, fire

_ADDRESSED = 2
"""The cycles from a pixel's issue to its address."""

ACTIVITY = data.StructLayout({"busy": 1, "wait_input": 1, "wait_weights": 1, "wait_output": 1})
"""What the array does in a cycle: exactly one of these."""


class ComputeUnit(wiring.Component):
    """Runs compute instructions. One has finished when its last pixel is read from the buffer.

    Weights must come `weight_latency` cycles after they are taken. That is the pixels' latency
    too, so the sequencer can order the two where they start.
    """

    def __init__(
        self, accelerator: Accelerator, stream_latency: int, *, packs: bool = True
    ) -> None:
        self._accelerator, self._packs = accelerator, packs
        # Stages, in cycles after a pixel is issued.
        self._read = _ADDRESSED + stream_latency
        self._padded = self.weight_latency = self._read + 1
        super().__init__(
            unit_members(Compute)
            | {
                "buffer": Out(stream_signature(accelerator)).array(1 + accelerator.twin_passes),
                "weights": Out(weight_signature(accelerator)),
                "results": In(result_signature(accelerator)),
                "activity": Out(ACTIVITY),
            }
        )

    def _address(self, m: Module, pixels: PixelLoop) -> None:
        """Reads the pixel's word, and its twin if it has one."""
        now, address = pixels.now, self.buffer[0].address.shape()
        bits = exact_log2(self._accelerator.word_bytes)
        row = delay(m, now.base + now.y, shape=address)
        x = delay(m, now.x | pixels.sums.low_half << bits, shape=address)
        reads = [(pixels.issue, x)]
        if self._accelerator.twin_passes:
            reads.append((pixels.issue & now.twin, delay(m, now.x + now.twin_step, shape=address)))
        for port, (valid, column) in zip(self.buffer, reads, strict=True):
            m.d.comb += [
                port.address.eq(delay(m, row + column, shape=address)),
                port.valid.eq(delay_valid(m, valid, _ADDRESSED)),
            ]

    def _inside(self, m: Module, pixels: PixelLoop, *, twin: bool) -> list[Value]:
        """For each byte of a word that is read, whether it lies inside the map."""
        now, word_bytes = pixels.now, self._accelerator.word_bytes
        bits = exact_log2(word_bytes)
        y = delay(m, now.y + now.twin_y if twin else now.y, shape=now.y.shape())
        x = now.x + now.twin_x if twin else now.x | pixels.sums.low_half << bits
        x = delay(m, x, shape=now.x.shape())
        row_inside = delay(m, ~y[-1] & (y[:-1] < delay(m, now.y_limit)))
        ahead = delay(m, delay(m, now.x_limit) - x)
        # Bytes from `begin` up to `end` are inside; both are limited to one word.
        near = x[bits:].all() & x[:bits].any()
        begin = Mux(x[-1], Mux(near, (-x[:bits])[:bits], word_bytes), 0)
        end = Mux(ahead[-1] | ~row_inside, 0, Mux(ahead[bits:].any(), word_bytes, ahead[:bits]))
        begin = delay(m, begin, self._read - 2, shape=bits + 1)
        end = delay(m, end, self._read - 3, shape=bits + 1)
        return [delay(m, (begin <= byte) & (end > byte)) for byte in range(word_bytes)]

    def _padded_word(
        self, m: Module, pixels: PixelLoop, *, twin: bool, arrives: Value, swap: Value
    ) -> Value:
        """A word as it enters the array. Its next pad word `arrives` from the weight queue."""
        next_pad_word = data_register(len(self.weights.data))
        pad_word = data_register(len(self.weights.data))
        with m.If(arrives):
            m.d.sync += next_pad_word.eq(self.weights.data)
        with m.If(swap):
            m.d.sync += pad_word.eq(next_pad_word)
        read, flip = self.buffer[twin].data, delay(m, pixels.now.unsigned, self._read) << 7
        padded = Cat(
            Mux(inside, read.word_select(byte, 8) ^ flip, pad_word.word_select(byte, 8))
            for byte, inside in enumerate(self._inside(m, pixels, twin=twin))
        )
        if twin:
            padded = Mux(delay(m, pixels.now.twin, self._read), padded, 0)
        word: Value = delay(m, padded)
        return word

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator = self._accelerator
        m.submodules.passes = passes = PassLoop(accelerator)
        m.submodules.pixels = pixels = PixelLoop(accelerator)
        m.submodules.array = multipliers = array.MultiplierArray(accelerator, packs=self._packs)
        m.submodules.accumulators = accumulators = Accumulators(accelerator)
        wiring.connect(m, wiring.flipped(self.instructions), passes.instructions)
        wiring.connect(m, passes.passes, pixels.passes)
        wiring.connect(m, wiring.flipped(self.results), accumulators.results)

        command = delay(m, passes.weights.payload, self.weight_latency)
        arrived = delay_valid(m, self.weights.take, self.weight_latency)
        swap = delay_valid(m, pixels.swap, self._read - 1)
        self._address(m, pixels)
        for twin, activations in enumerate(multipliers.activations):
            arrives = arrived & command.pad_word & (command.target.second == twin)
            word = self._padded_word(m, pixels, twin=bool(twin), arrives=arrives, swap=swap)
            m.d.comb += activations.eq(word)
        to_sums = self._padded + array_latency_cycles(accelerator) - COMMAND_LEAD
        m.d.comb += [
            passes.weights.ready.eq(self.weights.available),
            self.weights.take.eq(fire(passes.weights)),
            pixels.released.eq(self.results.release),
            multipliers.history.eq(delay(m, pixels.now.history, self._padded)),
            multipliers.swap.eq(delay_valid(m, swap, 2)),
            multipliers.write.eq(arrived & ~command.pad_word),
            multipliers.target.eq(command.target),
            multipliers.weights.eq(self.weights.data),
            accumulators.valid.eq(delay_valid(m, pixels.sums_valid, to_sums)),
            accumulators.command.eq(delay(m, pixels.sums, to_sums)),
            *(a.eq(b) for a, b in zip(accumulators.products, multipliers.sums, strict=True)),
            self.finished.eq(delay_valid(m, pixels.ends_instruction, _ADDRESSED + 2)),
        ]
        m.d.sync += [
            self.activity.busy.eq(pixels.issue),
            self.activity.wait_output.eq(pixels.active & ~pixels.issue),
            self.activity.wait_weights.eq(~pixels.active & self.instructions.valid),
        ]
        others = self.activity.busy | self.activity.wait_output | self.activity.wait_weights
        m.d.comb += self.activity.wait_input.eq(~others)
        return m
