"""The second clock, which has twice the rate of the bus clock and shares every rising edge of it.

A *tick* is a cycle of the fast clock. Values cross between the clocks as plain registers, and each
such path is timed as one tick. The fast domain has no reset and no RAM.
"""

from __future__ import annotations

from typing import Any

from amaranth import Module, Mux, Signal, Value

from convloom.gateware.pipeline import delay

FAST = "fast"


def second_tick(m: Module) -> Value:
    """High in the second tick of each cycle, from two cycles after a reset on.

    Each call makes registers of its own, which can lie beside their users.
    """
    toggle = Signal(attrs={"keep": "true"})
    m.d.sync += toggle.eq(~toggle)
    seen = delay(m, toggle, domain=FAST, keep=True)
    second: Value = delay(m, toggle ^ seen, domain=FAST, keep=True)
    return second


def interleave(m: Module, second: Value, values: tuple[Any, Any]) -> Any:
    """Two values of one cycle in turn: the first after one tick, and the other after two."""
    return delay(m, Mux(second, values[1], values[0]), domain=FAST, keep=True)
