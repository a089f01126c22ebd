"""The array's weights: a set that waits while it is written, and a set in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import MOST_HISTORY
from convloom.gateware.clocks import FAST
from convloom.gateware.pipeline import data_register, delay


def target_layout(accelerator: Accelerator) -> data.StructLayout:
    """Where a word of weights goes. One for the `second` word of a twin pass follows the first's.

    A dense word fills a `column`. A `diagonal` one goes to a square of columns, which `column` then
    numbers: each takes one byte, on the row that `Accelerator.history_row` gives for this `age`.
    Age 0 comes first, and clears the square's other rows.
    """
    column, age = range(accelerator.outputs), range(MOST_HISTORY + 1)
    return data.StructLayout({"diagonal": 1, "column": column, "age": age, "second": 1})


def waiting_weights(
    m: Module, accelerator: Accelerator, write: Value, target: Any, word: Value
) -> list[list[list[Value]]]:
    """The written weights, three cycles after their write: by word of a pass, column and row."""
    rows, ages = accelerator.inputs, range(MOST_HISTORY + 1)
    word, age, second = delay(m, word), delay(m, target.age), delay(m, target.second)
    sets: list[list[list[Value]]] = [[] for _ in range(1 + accelerator.twin_passes)]
    for square in range(accelerator.outputs // rows):
        bus = delay(m, word, keep=True)
        diagonal = delay(m, write & target.diagonal & (target.column == square))
        # A lone pass writes both sets, so that the zeros of its second word meet defined weights.
        takes = [~second, 1] if accelerator.twin_passes else [1]
        clears = [delay(m, taken & diagonal & (age == 0)) for taken in takes]
        for own in range(rows):
            column = square * rows + own
            dense = delay(m, write & ~target.diagonal & (target.column == column))
            aged = {accelerator.history_row(own, each): each for each in ages}
            for columns, taken, clear in zip(sets, takes, clears, strict=True):
                enables = {
                    each: delay(m, taken & (dense | diagonal & (age == each))) for each in ages
                }
                weights = [
                    data_register(signed(8), f"waiting{column}_{row}") for row in range(rows)
                ]
                for row, weight in enumerate(weights):
                    # The rows that no diagonal uses are cleared whenever age 0 is written.
                    with m.If(enables[aged.get(row, 0)]):
                        m.d.sync += weight.eq(bus.word_select(row, 8))
                with m.If(clear):
                    m.d.sync += [weight.eq(0) for row, weight in enumerate(weights) if row != own]
                columns.append(weights)
    return sets


def weights_in_use(m: Module, waiting: Sequence[Sequence[Value]], swaps: Sequence[Value]) -> Any:
    """Some rows of a column, which take their waiting weights together.

    With one set, they show a cycle after `swaps[0]`. With two they circle through two registers on
    the fast clock, and show in turn from two ticks after it. `swaps[1]` must follow a tick later.
    """
    written = [Cat(weights) for weights in waiting]
    in_use = data_register(len(written[0]))
    if len(written) == 1:
        with m.If(swaps[0]):
            m.d.sync += in_use.eq(written[0])
    else:
        coming = delay(m, Mux(swaps[0], written[0], Mux(swaps[1], written[1], in_use)), domain=FAST)
        m.d[FAST] += in_use.eq(coming)
    return [in_use.word_select(row, 8).as_signed() for row in range(len(waiting[0]))]
