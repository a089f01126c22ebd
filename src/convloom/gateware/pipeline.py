"""Registers, delays and queues: the small parts that every block uses."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from amaranth import Const, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out


def _named(register: Any) -> Any:
    """Names a register that no variable names after its line, so that timing reports lead to it."""
    signal = Value.cast(register)
    if signal.name == "$signal":
        file, line = signal.src_loc
        signal.name = f"{Path(file).stem}_py_{line}"
    return register


def _always(m: Module, domain: str, assignment: Any) -> None:
    """Adds a pipeline's register. Under `m.If` it would get an enable, and keep stale values."""
    assert not m.d._depth, "a delay must be made outside every condition"
    m.d[domain] += assignment


def data_register(shape: Any, name: str | None = None) -> Any:
    """A register without a reset, for data that is qualified by a valid flag."""
    return _named(Signal(shape, reset_less=True, name=name, src_loc_at=1))


def delay(
    m: Module,
    value: Any,
    cycles: int = 1,
    *,
    shape: Any = None,
    domain: str = "sync",
    keep: bool = False,
) -> Any:
    """`value`, `cycles` later, through registers without a reset.

    With `keep` they stay flip-flops of their own: synthesis neither merges them with their equals,
    nor moves them into a DSP or a shift register.
    """
    attrs = {"keep": "true"} if keep else {}
    for _ in range(cycles):
        shape = value.shape() if shape is None else shape
        later = Signal(shape, reset_less=True, attrs=attrs, src_loc_at=1)
        _always(m, domain, later.eq(value))
        value = _named(later)
    return value


def delay_valid(m: Module, flag: Value, cycles: int = 1) -> Value:
    """A valid flag, `cycles` later. A reset clears the flags in flight."""
    if not cycles:
        return flag
    line = _named(Signal(cycles, src_loc_at=1))
    _always(m, "sync", line.eq(line << 1 | flag))
    return line[-1]


def multiply(m: Module, a: Value, b: Value, domain: str = "sync") -> Value:
    """The product, a cycle later, from a DSP. Its register is the one behind the multiplier."""
    value = a * b
    product = Signal(value.shape(), reset_less=True, attrs={"use_dsp": "yes"}, src_loc_at=1)
    _always(m, domain, product.eq(value))
    return _named(product)


def fire(port: Any) -> Value:
    """Whether a stream transfers its payload in this cycle."""
    return port.valid & port.ready


def has_credit(m: Module, depth: int, claim: Value, free: Value) -> Value:
    """A credit counter for a queue of `depth` entries: whether at least one is unclaimed."""
    # The credits less one, so that the answer is a flip-flop.
    spare = _named(Signal(range(-1, depth), init=depth - 1, src_loc_at=1))
    with m.If(claim & ~free):
        m.d.sync += spare.eq(spare - 1)
    with m.Elif(free & ~claim):
        m.d.sync += spare.eq(spare + 1)
    return ~spare[-1]


def saturate(value: Value, bits: int) -> Value:
    """A signed value, limited to `bits` bits."""
    top = value[bits - 1 :]
    low, high = (Const(limit, signed(bits)) for limit in (-(1 << bits - 1), (1 << bits - 1) - 1))
    return Mux(top.all() | ~top.any(), value[:bits].as_signed(), Mux(value[-1], low, high))


class Queue(wiring.Component):
    """A short FIFO in LUT RAM. What enters shows at the head a cycle later."""

    def __init__(self, shape: Any, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "tail": In(stream.Signature(shape)),
                "head": Out(stream.Signature(shape)),
                "level": Out(range(depth + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(Value.cast(self.tail.payload))
        m.submodules.fifo = fifo = SyncFIFO(width=width, depth=self._depth)
        m.d.comb += [
            fifo.w_data.eq(self.tail.payload),
            fifo.w_en.eq(self.tail.valid),
            self.tail.ready.eq(fifo.w_rdy),
            self.head.payload.eq(fifo.r_data),
            self.head.valid.eq(fifo.r_rdy),
            fifo.r_en.eq(self.head.ready),
            self.level.eq(fifo.level),
        ]
        return m
