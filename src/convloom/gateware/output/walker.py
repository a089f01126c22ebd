"""Runs an output instruction's loop nest, and prefetches its residual."""

from __future__ import annotations

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import COUNT_BITS, Output
from convloom.gateware.dispatch import instruction_layout
from convloom.gateware.output.lane import MODE
from convloom.gateware.pipeline import data_register, fire


def item_layout(accelerator: Accelerator) -> data.StructLayout:
    """One cycle's work for the lanes.

    Where the output or the residual has 16 bits, a pixel is two items. The first only `prepares`:
    it brings the residual's high bytes, and leaves a cycle free for a second write.
    """
    flags = ("prepares", "switch", "release", "residual_wide", "last", "mark")
    return data.StructLayout(
        {
            "pointer": range(2 * accelerator.accumulator_depth),
            "group": range(accelerator.outputs // accelerator.lanes),
            "address": range(accelerator.activation_words),
            "mode": MODE,
        }
        | dict.fromkeys(flags, 1)
    )


class Walker(wiring.Component):
    """Goes through all pixels for one lane group of channels, then for the next.

    An item with a residual is offered in the same cycle as its read is granted.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        super().__init__(
            {
                "instructions": In(stream.Signature(instruction_layout(Output))),
                "items": Out(stream.Signature(item_layout(accelerator))),
                "residual": Out(stream.Signature(range(accelerator.activation_words))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        instruction, item = self.instructions.payload, self.items.payload
        part = data_register(range(self._accelerator.inputs // self._accelerator.lanes))
        first_pointer = Signal.like(item.pointer)
        pointer = data_register(len(item.pointer))
        rows, columns = data_register(COUNT_BITS), data_register(COUNT_BITS)
        last_row = data_register(1)
        last_column = data_register(1)
        prepares = data_register(1)
        switch = data_register(1)
        row_start, address, residual_row_start, residual_pixel, residual = (
            data_register(len(item.address), name)
            for name in ("row_start", "address", "residual_row_start", "residual_pixel", "residual")
        )
        paired = instruction.wide | instruction.residual_wide
        adds = instruction.residual & ~instruction.residual_multiplies
        ends_part = ~prepares & last_column & last_row
        m.d.comb += [
            item.pointer.eq(pointer),
            item.group.eq(Cat(part, instruction.block)),
            item.address.eq(address),
            item.mode.early_residual.eq(adds & instruction.residual_first),
            item.mode.late_residual.eq(adds & ~instruction.residual_first),
            item.mode.product.eq(instruction.residual & instruction.residual_multiplies),
            item.mode.scaled.eq(instruction.scaled_table),
            item.mode.table.eq(instruction.table.any()),
            item.mode.which_table.eq(instruction.table[1]),
            item.mode.wide.eq(instruction.wide),
            item.prepares.eq(prepares),
            item.switch.eq(switch & ~prepares),
            item.release.eq(instruction.release & part.all() & ~prepares),
            item.residual_wide.eq(instruction.residual_wide),
            item.last.eq(ends_part & part.all()),
            item.mark.eq(instruction.mark),
            self.residual.payload.eq(residual),
        ]

        def begin_row(start: Any, residual_start: Any) -> list[Any]:
            return [
                *(register.eq(start) for register in (row_start, address)),
                *(r.eq(residual_start) for r in (residual_row_start, residual_pixel, residual)),
                columns.eq(instruction.columns),
                last_column.eq(instruction.columns == 1),
            ]

        begin_part = [
            *begin_row(instruction.chip, instruction.residual_chip),
            rows.eq(instruction.rows),
            last_row.eq(instruction.rows == 1),
            pointer.eq(first_pointer),
            prepares.eq(paired),
            switch.eq(~instruction.same_coefficients),
        ]
        walking = Signal()
        m.d.comb += [
            self.residual.valid.eq(walking & instruction.residual & self.items.ready),
            self.items.valid.eq(walking & (~instruction.residual | self.residual.ready)),
            self.instructions.ready.eq(fire(self.items) & item.last),
        ]
        with m.If(~walking):
            m.d.sync += [*begin_part, part.eq(0), walking.eq(self.instructions.valid)]
        with m.Elif(fire(self.items)):
            with m.If(prepares):
                m.d.sync += [prepares.eq(0), residual.eq(residual + instruction.residual_wide)]
            with m.Elif(ends_part):
                m.d.sync += [*begin_part, part.eq(part + 1), walking.eq(~part.all())]
                m.d.sync += first_pointer.eq(Mux(item.release, pointer + 1, first_pointer))
            with m.Else():
                m.d.sync += [pointer.eq(pointer + 1), prepares.eq(paired), switch.eq(0)]
                with m.If(last_column):
                    m.d.sync += begin_row(
                        row_start + instruction.row_step,
                        residual_row_start + instruction.residual_row_step,
                    )
                    m.d.sync += [rows.eq(rows - 1), last_row.eq(rows == 2)]
                with m.Else():
                    following = residual_pixel + instruction.residual_column_step
                    m.d.sync += [
                        address.eq(address + instruction.column_step),
                        residual_pixel.eq(following),
                        residual.eq(following),
                        columns.eq(columns - 1),
                        last_column.eq(columns == 2),
                    ]
        return m
