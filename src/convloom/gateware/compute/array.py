"""The multiplier array: a word of activations in, or two, and a dot product for each column out."""

from __future__ import annotations

from functools import cache
from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import MOST_HISTORY
from convloom.gateware.clocks import FAST, interleave, second_tick
from convloom.gateware.compute import columns
from convloom.gateware.compute.columns import CHAIN, Sum
from convloom.gateware.compute.weights import target_layout, waiting_weights, weights_in_use
from convloom.gateware.pipeline import delay

_COLUMNS_A_COPY = 8
"""Columns that share one register of each activation. The array spans the whole part."""


def sum_shape(accelerator: Accelerator) -> Any:
    """The shape of a column's dot product."""
    return signed(15 + exact_log2(accelerator.inputs) + accelerator.twin_passes)


class _Line:
    """A value and its past, from one shift register that grows as far as it is asked to."""

    def __init__(self, m: Module, domain: str, value: Value) -> None:
        self._m, self._domain, self._stages = m, domain, [value]

    def __getitem__(self, cycles: int) -> Value:
        while len(self._stages) <= cycles:
            keep = self._domain == FAST
            self._stages.append(delay(self._m, self._stages[-1], domain=self._domain, keep=keep))
        return self._stages[cycles]


class MultiplierArray(wiring.Component):
    """A weight-stationary array that never stalls. Its weights are double-buffered.

    `swap` brings the written set into use, from the activations of that same cycle on. Writes
    for it must come at least two cycles before the swap, and those for the next set at least two
    cycles after. `history` says how many earlier words a diagonal takes from the delay line. The
    sums come `array_latency_cycles` after their activations.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._domain = FAST if accelerator.twin_passes else "sync"
        word_bits = 8 * accelerator.word_bytes
        super().__init__(
            {
                "activations": In(word_bits).array(1 + accelerator.twin_passes),
                "history": In(range(MOST_HISTORY + 1)),
                "swap": In(1),
                "write": In(1),
                "target": In(target_layout(accelerator)),
                "weights": In(word_bits),
                "sums": Out(sum_shape(accelerator)).array(accelerator.outputs),
            }
        )

    def _inputs(self, m: Module) -> tuple[Value, Value, list[Value]]:
        """The activations, the swap and whether each age is in use, in the array's own domain."""
        ages = [self.history > age for age in range(MOST_HISTORY)]
        if not self._accelerator.twin_passes:
            return self.activations[0], self.swap, ages
        # So long that the sum of both words is ready in a cycle's second tick.
        lead = 3 - exact_log2(self._accelerator.inputs) % 2
        first, twin = self.activations
        bytes_in_turn = [
            interleave(m, second, (first[at : at + 32], twin[at : at + 32]))
            for at, second in ((at, second_tick(m)) for at in range(0, len(first), 32))
        ]
        word = delay(m, Cat(bytes_in_turn), lead - 1, domain=FAST, keep=True)
        # On two clocks the weights pass one more register, so the swap comes a tick sooner.
        swap = delay(m, self.swap & ~second_tick(m), lead - 1, domain=FAST, keep=True)
        return word, swap, [delay(m, age, lead, domain=FAST, keep=True) for age in ages]

    def _total(self, m: Module, column: Sum) -> Value:
        """A column's sum with its last carry added, over both words of a twin pass."""
        shape = sum_shape(self._accelerator)
        older = delay(
            m, column.value + column.carry, shape=column.value.shape(), domain=self._domain
        )
        if self._accelerator.twin_passes:
            older = delay(
                m, delay(m, older + column.value + column.carry, shape=shape, domain=FAST)
            )
        total: Value = older
        return total

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accelerator, domain = self._accelerator, self._domain
        rows, ticks = range(accelerator.inputs), 1 + accelerator.twin_passes
        word, swap, ages = self._inputs(m)
        lines = [_Line(m, domain, word.word_select(row, 8).as_signed()) for row in rows]
        age_lines = [_Line(m, domain, used) for used in ages]
        waiting = waiting_weights(m, accelerator, self.write, self.target, self.weights)
        in_dsps = accelerator.outputs - accelerator.lut_columns

        @cache
        def broadcast(row: int, _copy: object) -> Any:
            """A row's activation, in a register of its own for each `_copy`."""
            return delay(m, lines[row][row % CHAIN], domain=domain, keep=True)

        @cache
        def from_history(channel: int, age: int) -> Any:
            """A row's activation for one column, or that column's channel of `age` words ago."""
            row = accelerator.history_row(channel, age)
            skew = row % CHAIN
            chosen = Mux(
                age_lines[age - 1][skew], lines[channel][skew + age * ticks], lines[row][skew]
            )
            return delay(m, chosen, domain=domain, keep=True)

        def activations(*sharing: int) -> list[Value]:
            """For some columns that share their multipliers."""
            x = {}
            for channel in (column % len(rows) for column in sharing):
                for age in range(1, MOST_HISTORY + 1):
                    x[accelerator.history_row(channel, age)] = from_history(channel, age)
            copy = sharing[0] // _COLUMNS_A_COPY, sharing[0] < in_dsps
            return [x[row] if row in x else broadcast(row, copy) for row in rows]

        @cache
        def swaps(_pair: int) -> _Line:
            return _Line(m, domain, delay(m, swap, domain=domain, keep=True))

        def weights(column: int) -> list[Value]:
            line = swaps(column // 2)
            chains = [
                weights_in_use(
                    m,
                    [each[column][skew::CHAIN] for each in waiting],
                    [line[skew + tick] for tick in range(ticks)],
                )
                for skew in range(CHAIN)
            ]
            return [chains[row % CHAIN][row // CHAIN] for row in rows]

        totals: list[Sum] = []
        for column in range(0, in_dsps, 2):
            x = activations(column, column + 1)
            totals += columns.dsp_pair(m, domain, x, weights(column), weights(column + 1))
        made: dict[int, dict[int, Value]] = {}
        for column in range(in_dsps, accelerator.outputs):
            x = activations(column)
            for row, value in enumerate(x):
                if id(value) not in made:
                    made[id(value)] = columns.multiples(m, domain, value, row)
            choices = [made[id(value)] for value in x]
            totals.append(columns.lut_column(m, domain, choices, weights(column)))
        m.d.comb += [
            port.eq(self._total(m, each)) for port, each in zip(self.sums, totals, strict=True)
        ]
        return m
