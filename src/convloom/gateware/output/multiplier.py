"""The multiply-add of the output stage, in a DSP that serves one lane or two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Module, Mux, Value, signed

from convloom.contract.arithmetic import FRACTION_BITS
from convloom.gateware.clocks import FAST, interleave, second_tick
from convloom.gateware.pipeline import delay, multiply

LATENCY = 3


class Operands(NamedTuple):
    """For `(a * b >> FRACTION_BITS) + addend`. The addend comes a cycle after the factors."""

    a: Value
    b: Value
    addend: Value | None = None


def _in_dsp(m: Module, domain: str, a: Value, b: Value, addend: Value | None) -> Value:
    """With the DSP's own registers: one before each operand, one behind the product, one after."""
    product = multiply(m, delay(m, a, domain=domain), delay(m, b, domain=domain), domain)
    if addend is not None:
        shape = signed(max(len(product), len(addend) + FRACTION_BITS) + 1)
        total = product + (delay(m, addend, domain=domain) << FRACTION_BITS)
        return delay(m, total, shape=shape, domain=domain)[FRACTION_BITS:].as_signed()
    return delay(m, product, domain=domain)[FRACTION_BITS:].as_signed()


def multiply_add(m: Module, lanes: Sequence[Operands]) -> list[Any]:
    """Each lane's result, `LATENCY` cycles later. Two lanes take turns on the fast clock."""
    if len(lanes) == 1:
        return [_in_dsp(m, "sync", *lanes[0])]
    (a, b, addend), second = zip(*lanes, strict=True), second_tick(m)
    # The addend comes two ticks after the factors, and the product is ready for it after one.
    addends = None if addend[0] is None else Mux(second, addend[1], addend[0])
    result = _in_dsp(m, FAST, interleave(m, second, a), interleave(m, second, b), addends)
    return [delay(m, delay(m, result, domain=FAST)), delay(m, result)]
