"""Runs a compute instruction's loop nest.

A *pass* is one channel block and kernel tap. Its weights are loaded while the last pass's are in
use, and then every pixel streams past them. Nothing after the pixel loop ever stalls.
"""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import BYTE_BITS, COUNT_BITS, MOST_HISTORY, Compute, Mode, Start
from convloom.contract.timing.costs import SHORTEST_PASS_CYCLES
from convloom.gateware.compute.weights import target_layout
from convloom.gateware.dispatch import instruction_layout
from convloom.gateware.pipeline import data_register, fire

_COPIED = (
    *("mode", "finish", "unsigned", "y_limit", "x_limit"),
    *("rows", "row_step", "columns", "column_step"),
    *("history", "twin", "twin_step", "twin_y", "twin_x"),
)
_FIELDS = instruction_layout(Compute).members
PASS = data.StructLayout(
    {name: _FIELDS[name] for name in (*_COPIED, "start", "base", "y", "x")} | {"last": 1}
)


def weight_command_layout(accelerator: Accelerator) -> data.StructLayout:
    """Where the word that is being taken from the weight queue goes."""
    return data.StructLayout({"pad_word": 1, "target": target_layout(accelerator)})


def sum_command_layout(accelerator: Accelerator) -> data.StructLayout:
    """What the accumulators do with a pixel's products."""
    slot = range(accelerator.accumulator_depth)
    return data.StructLayout({"slot": slot, "start": 2, "finish": 1, "maximum": 1, "low_half": 1})


class PassLoop(wiring.Component):
    """The outer loops, over channel blocks and taps. It offers a pass once its weights are read.

    It reads no weights in the two cycles after a pass is accepted, in which the array's skewed rows
    are still swapping in the last ones.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            {
                "instructions": In(stream.Signature(instruction_layout(Compute))),
                "weights": Out(stream.Signature(weight_command_layout(accelerator))),
                "passes": Out(stream.Signature(PASS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        instruction, offer = self.instructions.payload, self.passes.payload
        base = data_register(BYTE_BITS)
        y = data_register(signed(BYTE_BITS))
        x = data_register(signed(BYTE_BITS))
        blocks = data_register(COUNT_BITS)
        rows = data_register(COUNT_BITS)
        columns = data_register(COUNT_BITS)
        last_block, last_row, last_column = data_register(1), data_register(1), data_register(1)
        m.d.sync += [last_block.eq(blocks == 1), last_row.eq(rows == 1)]
        m.d.sync += last_column.eq(columns == 1)
        first, pad_word = data_register(1), data_register(1)
        column = data_register(range(self._accelerator.outputs))
        words = data_register(len(instruction.weight_words))
        age, second = data_register(len(instruction.history)), data_register(1)
        twin_follows = instruction.twin & ~second if self._accelerator.twin_passes else Const(0)

        m.d.comb += [offer[name].eq(instruction[name]) for name in _COPIED if name != "finish"]
        m.d.comb += [
            offer.base.eq(base),
            offer.y.eq(y),
            offer.x.eq(x),
            offer.start.eq(Mux(first, instruction.start, Start.KEEP)),
            offer.last.eq(last_block & last_row & last_column),
            offer.finish.eq(offer.last & instruction.finish),
            self.weights.payload.pad_word.eq(pad_word),
            self.weights.payload.target.diagonal.eq(instruction.mode != Mode.DENSE),
            self.weights.payload.target.column.eq(column),
            self.weights.payload.target.age.eq(age),
            self.weights.payload.target.second.eq(second),
        ]
        restart_columns = [columns.eq(instruction.kernel_columns), x.eq(instruction.x)]
        restart_rows = [rows.eq(instruction.kernel_rows), y.eq(instruction.y)]
        restart_rows += [pad_word.eq(instruction.padded)]
        restart_words = [column.eq(0), words.eq(instruction.weight_words)]

        with m.FSM():
            with m.State("idle"):
                m.d.sync += [*restart_columns, *restart_rows, *restart_words, first.eq(1)]
                m.d.sync += [blocks.eq(instruction.blocks), base.eq(instruction.base)]
                m.d.sync += [age.eq(0), second.eq(0)]
                with m.If(self.instructions.valid):
                    m.next = "load"
            with m.State("load"):
                m.d.comb += self.weights.valid.eq(1)
                with m.If(self.weights.ready & pad_word):
                    m.d.sync += [pad_word.eq(twin_follows), second.eq(twin_follows)]
                with m.Elif(self.weights.ready & (words != 1)):
                    m.d.sync += [column.eq(column + 1), words.eq(words - 1)]
                with m.Elif(self.weights.ready):
                    m.d.sync += [*restart_words, age.eq(age + 1)]
                    with m.If(age == instruction.history):
                        m.d.sync += [age.eq(0), second.eq(twin_follows)]
                        with m.If(~twin_follows):
                            m.next = "offer"
            with m.State("offer"):
                m.d.comb += self.passes.valid.eq(1)
                with m.If(self.passes.ready & offer.last):
                    m.d.comb += self.instructions.ready.eq(1)
                    m.next = "idle"
                with m.Elif(self.passes.ready):
                    m.next = "step"
            with m.State("step"):
                m.d.sync += first.eq(0)
                with m.If(~last_column):
                    m.d.sync += [columns.eq(columns - 1), x.eq(x + instruction.kernel_column_step)]
                with m.Elif(~last_row):
                    m.d.sync += [rows.eq(rows - 1), y.eq(y + instruction.kernel_row_step)]
                    m.d.sync += restart_columns
                with m.Else():
                    m.d.sync += [blocks.eq(blocks - 1), base.eq(base + instruction.block_step)]
                    m.d.sync += [*restart_columns, *restart_rows]
                m.next = "settle"
            with m.State("settle"):
                m.next = "load"
        return m


class PixelLoop(wiring.Component):
    """The inner loops, over output pixels: it issues one a cycle, with no gap between passes.

    `swap` pulses as a pass begins. A finishing pass needs credits for the ring of finished sums,
    and `released` returns one. `now` is the pass, with the pixel's own `y` and `x`.

    With history, the first reads of each row only fill the delay line, and `sums_valid` is low for
    them. The line never stops, so a finishing pass then waits for a whole row's credits at once.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            {
                "passes": In(stream.Signature(PASS)),
                "released": In(1),
                "swap": Out(1),
                "active": Out(1),
                "issue": Out(1),
                "ends_instruction": Out(1),
                "now": Out(PASS),
                "sums_valid": Out(1),
                "sums": Out(sum_command_layout(accelerator)),
            }
        )

    def _credits(self, m: Module) -> tuple[Value, Value]:
        """Whether the ring has room for a pixel, and whether it is sure to have room for a row."""
        depth, claim = self._accelerator.accumulator_depth, self.sums_valid & self.now.finish
        # The credits less one, so that the first answer is a flip-flop.
        spare = Signal(range(-1, depth), init=depth - 1)
        with m.If(claim & ~self.released):
            m.d.sync += spare.eq(spare - 1)
        with m.Elif(self.released & ~claim):
            m.d.sync += spare.eq(spare + 1)
        beyond, row_fits = spare - self.now.columns, data_register(1)
        m.d.sync += row_fits.eq(~fire(self.passes) & (~beyond[-1] | beyond.all() & ~claim))
        return ~spare[-1], row_fits

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth, incoming = self._accelerator.accumulator_depth, self.passes.payload
        held = {name: data_register(shape, name) for name, shape in PASS.members.items()}
        m.d.comb += [self.now[name].eq(value) for name, value in held.items()]
        now = self.now
        first_x, columns = data_register(signed(BYTE_BITS)), data_register(COUNT_BITS)
        last_column, last_row, one_column = data_register(1), data_register(1), data_register(1)
        slot, low_half, paired = data_register(range(depth)), data_register(1), data_register(1)
        room, row_fits = self._credits(m)
        filling, starts_row = data_register(MOST_HISTORY), data_register(1)
        rest = Signal(SHORTEST_PASS_CYCLES - 1)

        def begin_row(history: Value) -> list[Any]:
            ages = Cat(history > age for age in range(MOST_HISTORY))
            return [filling.eq(ages), starts_row.eq(ages[0])]

        ends_pixel = (low_half | ~paired) & ~filling[0]
        ends_pass = self.issue & ends_pixel & last_column & last_row
        m.d.comb += [
            self.issue.eq(self.active & (Mux(starts_row, row_fits, room) | ~now.finish)),
            self.sums_valid.eq(self.issue & ~filling[0]),
            self.passes.ready.eq((~self.active | ends_pass) & ~rest[0]),
            self.ends_instruction.eq(ends_pass & now.last),
            self.sums.slot.eq(slot),
            self.sums.start.eq(now.start),
            self.sums.finish.eq(now.finish),
            self.sums.maximum.eq((now.mode == Mode.MAX) | paired),
            self.sums.low_half.eq(low_half),
        ]
        m.d.sync += [self.swap.eq(fire(self.passes)), rest.eq(rest >> 1)]

        with m.If(self.issue):
            m.d.sync += [low_half.eq(paired & ~low_half), self.active.eq(~ends_pass)]
            m.d.sync += [filling.eq(filling >> 1), starts_row.eq(0)]
            with m.If(filling[0]):
                m.d.sync += held["x"].eq(now.x + now.column_step)
            with m.Else():
                m.d.sync += slot.eq(slot + 1)
            with m.If(ends_pixel & last_column):
                m.d.sync += [
                    *begin_row(now.history),
                    held["x"].eq(first_x),
                    held["y"].eq(now.y + now.row_step),
                    held["rows"].eq(now.rows - 1),
                    last_row.eq(now.rows == 2),
                    columns.eq(now.columns),
                    last_column.eq(one_column),
                ]
            with m.Elif(ends_pixel):
                m.d.sync += [
                    held["x"].eq(now.x + now.column_step),
                    columns.eq(columns - 1),
                    last_column.eq(columns == 2),
                ]
        with m.If(fire(self.passes)):
            m.d.sync += [value.eq(incoming[name]) for name, value in held.items()]
            m.d.sync += [
                *begin_row(incoming.history),
                self.active.eq(1),
                rest.eq(-1),
                first_x.eq(incoming.x),
                columns.eq(incoming.columns),
                one_column.eq(incoming.columns == 1),
                last_column.eq(incoming.columns == 1),
                last_row.eq(incoming.rows == 1),
                paired.eq(incoming.mode == Mode.WIDE_MAX),
                low_half.eq(0),
                slot.eq(0),
            ]
        return m
