"""The lanes of the output stage: `OutputStage.apply` for a channel each, in three multipliers."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from convloom.contract.arithmetic import (
    ACCUMULATOR_BITS,
    COEFFICIENTS,
    FACTOR_BITS,
    FRACTION_BITS,
    HEADROOM_BITS,
    OPERAND_BITS,
    SCALED_RISE_BITS,
    SCALED_TABLE_SHIFT,
    TABLE_ENTRIES,
    UNIT_MULTIPLIER,
)
from convloom.contract.isa import TABLES
from convloom.contract.rams import plan_ram
from convloom.gateware.output.multiplier import Operands, multiply_add
from convloom.gateware.pipeline import delay, saturate
from convloom.gateware.ram import Ram

LATENCY = 19

MODE = data.StructLayout(
    dict.fromkeys(("early_residual", "late_residual", "product", "table", "scaled", "wide"), 1)
    | {"which_table": range(TABLES)}
)
RECORD = data.StructLayout({each.name: Shape(each.bits, each.signed) for each in COEFFICIENTS})
TABLE_WRITE = stream.Signature(
    data.StructLayout({"index": range(TABLES * TABLE_ENTRIES), "entry": 32}), always_ready=True
)

_OPERAND = signed(OPERAND_BITS)

_Pipeline = Generator[Operands, Value, None]
"""Builds a lane. It yields the operands of each multiplier, and is sent the result."""


def _shift(m: Module, biased1: Value, shift: Value) -> Value:
    """The shifted and saturated sum. Only the bits that can reach the result are shifted."""
    raised, sign_bit = biased1 << HEADROOM_BITS, OPERAND_BITS - 1

    def overflows(value: Value, sign: Value, first: int, amount: Value, step: int) -> Value:
        """Whether a bit from `first + amount * step` on differs from the sign."""
        places = range(first, len(value))
        return Cat((value[at] ^ sign) & (amount <= (at - first) // step) for at in places).any()

    sign2, bytes2 = delay(m, biased1[-1]), delay(m, raised >> (shift[3:] << 3), shape=sign_bit + 7)
    over2 = delay(m, overflows(raised[:-1], biased1[-1], sign_bit + 7, shift[3:], 8))
    sign3, pairs3 = delay(m, sign2), delay(m, bytes2 >> (shift[1:3] << 1), shape=sign_bit + 1)
    over3 = delay(m, over2 | overflows(bytes2, sign2, sign_bit, shift[:3], 1))
    magnitude = Mux(over3, ~sign3.replicate(sign_bit), (pairs3 >> shift[0])[:sign_bit])
    operand4: Value = delay(m, Cat(magnitude, sign3), shape=_OPERAND)
    return operand4


class Lanes(wiring.Component):
    """One lane, or two that share their multipliers. Each requantizes a sum in every cycle.

    The result, in 1/256 LSB, comes `LATENCY` cycles later. A coefficient must hold while a sum is
    in its `Coefficient.stages`. In the code, a name's number is its pipeline stage.
    """

    def __init__(self, count: int) -> None:
        super().__init__(
            {
                "mode": In(MODE),
                "table": In(TABLE_WRITE),
                "records": In(RECORD).array(count),
                "sums": In(signed(ACCUMULATOR_BITS)).array(count),
                "residuals": In(signed(16)).array(count),
                "values": Out(signed(16)).array(count),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes = [self._lane(m, index) for index in range(len(self.values))]
        operands = [next(lane) for lane in lanes]
        while operands:
            results, operands = multiply_add(m, operands), []
            for lane, result in zip(lanes, results, strict=True):
                with suppress(StopIteration):
                    operands.append(lane.send(result))
        return m

    def _mode(self, m: Module, name: str, stage: int) -> Any:
        return delay(m, self.mode[name], stage)

    def _lane(self, m: Module, index: int) -> _Pipeline:
        record, total = self.records[index], self.sums[index]
        centred = self.residuals[index] - (record.residual_zero_point << 8)
        addend4 = yield Operands(delay(m, centred, shape=signed(17)), record.residual_multiplier)
        early5 = delay(m, Mux(self._mode(m, "early_residual", 4), addend4, 0))

        biased1 = delay(m, total + record.bias, shape=total.shape())
        operand4 = _shift(m, biased1, record.shift)
        scaled7 = yield Operands(operand4, record.multiplier, early5)
        value8 = delay(m, saturate(scaled7, OPERAND_BITS), shape=_OPERAND)

        addend13 = delay(m, addend4, 9)
        operand14, factor14, knot13 = self._activate(m, value8, record.slope, addend13)
        rounding = Cat(~self._mode(m, "wide", 13), record.zero_point).as_signed() << 7
        late14 = delay(m, Mux(self._mode(m, "late_residual", 13), addend13, 0))
        offset15 = delay(m, late14 + delay(m, knot13 + rounding))
        total17 = yield Operands(operand14, factor14, offset15)

        below18, above18 = delay(m, total17 < record.low), delay(m, total17 > record.high)
        clamped = Mux(above18, record.high, Mux(below18, record.low, delay(m, total17[:16])))
        m.d.comb += self.values[index].eq(delay(m, clamped, shape=signed(16)))

    def _look_up(self, m: Module, argument9: Value) -> tuple[Value, Value]:
        """The knot before an argument and the rise to the next, two cycles later."""
        table = Ram(plan_ram(len(self.table.payload.entry), TABLES * TABLE_ENTRIES))
        m.submodules += table
        entry = (argument9[8:] ^ TABLE_ENTRIES // 2)[:8]
        m.d.comb += [
            table.write.eq(self.table.valid),
            table.write_address.eq(self.table.payload.index),
            table.write_data.eq(self.table.payload.entry),
            table.read.eq(self._mode(m, "table", 9)),
            table.read_address.eq(Cat(entry, self._mode(m, "which_table", 9))),
        ]
        return table.read_data[:16].as_signed(), table.read_data[16:].as_signed()

    def _activate(
        self, m: Module, value8: Value, slope13: Value, addend13: Value
    ) -> tuple[Value, Value, Value]:
        """What the last multiplier is given: two factors, and a knot to add.

        It applies a slope, a factor or a plain table's interpolation. A scaled table needs it for
        its gain, and so interpolates in LUTs, with fewer bits.
        """
        coarse = value8[SCALED_TABLE_SHIFT:]
        argument = Mux(self._mode(m, "scaled", 8), coarse[:16], saturate(value8, 16))
        argument9 = delay(m, argument, shape=16)
        knot11, rise11 = self._look_up(m, argument9)
        fraction11 = delay(m, argument9[:8], 2)
        digits11 = delay(m, delay(m, Mux(self._mode(m, "scaled", 9), argument9[2:8], 0)))
        step = rise11[2:SCALED_RISE_BITS].as_signed()
        low12, high12 = (
            delay(m, sum(Mux(bit, step, 0) << at for at, bit in enumerate(bits)), shape=signed(11))
            for bits in (digits11[:3], digits11[3:])
        )
        curve13 = delay(m, delay(m, knot11) + (low12 + (high12 << 3) >> 4), shape=signed(16))

        value13 = delay(m, value8, 5)
        fraction13, rise13 = delay(m, fraction11, 2), delay(m, rise11, 2)
        table13, scaled13, product13 = (
            self._mode(m, n, 13) for n in ("table", "scaled", "product")
        )
        plain13 = table13 & ~scaled13
        inside13 = scaled13 & delay(m, coarse[15:].all() | ~coarse[15:].any(), 5)
        operand, factor = Signal(_OPERAND), Signal(signed(FACTOR_BITS))
        with m.If(plain13):
            m.d.comb += operand.eq(fraction13 << FRACTION_BITS - 8)
            m.d.comb += factor.eq(rise13)
        with m.Else():
            linear = Mux(scaled13 & value13[-1], 0, value13)
            m.d.comb += operand.eq(Mux(inside13, curve13 << SCALED_TABLE_SHIFT, linear))
            slope = Mux(scaled13 | value13[-1], slope13, UNIT_MULTIPLIER)
            m.d.comb += factor.eq(Mux(product13, addend13, slope))
        return delay(m, operand), delay(m, factor), Mux(plain13, curve13, 0)
