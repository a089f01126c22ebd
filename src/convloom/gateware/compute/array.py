"""The multiplier array: a word of activations in, or two, and a dot product for each column out."""

from __future__ import annotations

from itertools import product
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

_COLUMNS_A_COPY = 4
"""The DSPs of so many columns share the last register of each activation. The array spans the whole
part, so a word reaches them through a tree of registers."""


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


class _Activations:
    """Brings each row's activation to the columns, skewed as their chains need it.

    For a few rows of each column, it can bring that column's own channel from earlier words.
    """

    def __init__(
        self, m: Module, accelerator: Accelerator, domain: str, word: Value, ages: list[Value]
    ) -> None:
        self._m, self._accelerator, self._domain = m, accelerator, domain
        rows = range(accelerator.inputs)
        self._lines = [_Line(m, domain, word.word_select(row, 8).as_signed()) for row in rows]
        self._ages = [_Line(m, domain, used) for used in ages]
        self._made: dict[object, Any] = {}

    def _register(self, key: object, value: Value) -> Any:
        if key not in self._made:
            self._made[key] = delay(self._m, value, domain=self._domain, keep=True)
        return self._made[key]

    def _rows(self, sharing: range, copy: object) -> list[Value]:
        """After a cycle, for some columns that share their multipliers."""
        accelerator, lines = self._accelerator, self._lines
        ticks, x = 1 + accelerator.twin_passes, {}
        for column, age in product(sharing, range(1, MOST_HISTORY + 1)):
            channel, row = column % len(lines), accelerator.history_row(column, age)
            skew = row % CHAIN
            earlier = lines[channel][skew + age * ticks]
            chosen = Mux(self._ages[age - 1][skew], earlier, lines[row][skew])
            x[row] = self._register(("history", channel, age), chosen)
        return [
            x[row] if row in x else self._register((copy, row), line[row % CHAIN])
            for row, line in enumerate(lines)
        ]

    def for_dsps(self, column: int) -> list[Value]:
        """After two cycles, for this column and the next."""
        x = self._rows(range(column, column + 2), column // len(self._lines))
        return [self._register((id(each), column // _COLUMNS_A_COPY), each) for each in x]

    def for_luts(self, column: int) -> list[dict[int, Value]]:
        """After two cycles, the multiples for one column."""
        x = self._rows(range(column, column + 1), "luts")
        for row, each in enumerate(x):
            if id(each) not in self._made:
                self._made[id(each)] = columns.multiples(self._m, self._domain, each, row)
        return [self._made[id(each)] for each in x]


class MultiplierArray(wiring.Component):
    """A weight-stationary array that never stalls. Its weights are double-buffered.

    `swap` brings the written set into use, from the activations of that same cycle on. Writes
    for it must come at least two cycles before the swap, and those for the next set at least two
    cycles after. `history` says how many earlier words a diagonal takes from the delay line. The
    sums come `array_latency_cycles` after their activations. It `packs` two weights into a
    multiplier's operand, unless the part's multipliers are too narrow for that.
    """

    def __init__(self, accelerator: Accelerator, *, packs: bool = True) -> None:
        self._accelerator, self._packs = accelerator, packs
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
        word, swap, ages = self._inputs(m)
        x = _Activations(m, accelerator, domain, word, ages)
        waiting = waiting_weights(m, accelerator, self.write, self.target, self.weights)

        def weights(column: int, swaps: _Line) -> list[Value]:
            chains = [
                weights_in_use(
                    m,
                    [each[column][skew::CHAIN] for each in waiting],
                    [swaps[skew + tick] for tick in range(len(waiting))],
                )
                for skew in range(CHAIN)
            ]
            return [chains[row % CHAIN][row // CHAIN] for row in range(accelerator.inputs)]

        totals: list[Sum] = []
        for column in range(0, accelerator.outputs, 2):
            swaps = _Line(m, domain, delay(m, swap, domain=domain, keep=True))
            pair = weights(column, swaps), weights(column + 1, swaps)
            if column >= accelerator.outputs - accelerator.lut_columns:
                for at, own in enumerate(pair):
                    totals.append(columns.lut_column(m, domain, x.for_luts(column + at), own))
            elif self._packs:
                totals += columns.dsp_pair(m, domain, x.for_dsps(column), *pair)
            else:
                totals += (columns.dsp_column(m, domain, x.for_dsps(column), own) for own in pair)
        for port, total in zip(self.sums, totals, strict=True):
            m.d.comb += port.eq(self._total(m, total))
        return m
