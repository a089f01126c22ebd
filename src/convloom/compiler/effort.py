"""What a layer's arithmetic costs for a given size of tile, wherever its tensors are."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from convloom.compiler.loop_nests import Group, Layer, LoopNest
from convloom.compiler.twins import Axes, count_passes, expected_axes
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Compute, Fetch, Mode, Output
from convloom.contract.layout import block_coefficient_words
from convloom.contract.timing import costs


class _Kind(NamedTuple):
    """What the cost of a loop nest depends on."""

    rows: int
    columns: int
    period: tuple[int, int]
    stack: int
    twin_passes: int
    lone_passes: int
    computes: int
    blocks_read: int
    weight_words: int
    history: int
    blocks_made: int
    slots: int

    @classmethod
    def of(cls, group: Group, nest: LoopNest, axes: Axes) -> _Kind:
        twins, lone, computes = map(
            sum, zip(*(count_passes(t, axes) for t in nest.terms), strict=True)
        )
        return cls(
            len(nest.rows),
            len(nest.columns),
            (nest.rows.step, nest.columns.step),
            nest.stack,
            twins,
            lone,
            computes,
            sum(len(sweep[0].blocks) for sweep in nest.sweeps),
            nest.terms[0].weights.shape[3],
            nest.terms[0].history,
            len(group.blocks),
            2 if nest.mode is Mode.WIDE_MAX else 1,
        )

    def cycles(self, rows: float, columns: float) -> float:
        """The array's time for so many stacks of rows, and columns."""
        reads = rows * (columns * self.slots + self.history)
        twins = self.twin_passes * costs.pass_cycles(reads, 2 * self.weight_words)
        return twins + self.lone_passes * costs.pass_cycles(reads, self.weight_words)


def array_cycles(groups: Sequence[Group], pixels: bool, accelerator: Accelerator) -> float:
    """The array's time for some groups, were there no tiles."""
    kinds = (
        _Kind.of(group, nest, expected_axes(nest.mode, pixels, accelerator))
        for group in groups
        for nest in group.nests
    )
    return sum(kind.cycles(math.ceil(kind.rows / kind.stack), kind.columns) for kind in kinds)


class Totals(NamedTuple):
    """A layer's sums over all its tiles."""

    compute: float
    drain: float
    constant_bytes: float
    block_windows: float
    """How many times a tile's window of one block is read."""
    computes: int
    outputs: int


class Effort:
    """The work of one layer."""

    def __init__(self, layer: Layer, accelerator: Accelerator) -> None:
        self._layer, self._accelerator = layer, accelerator
        self._kinds: dict[bool, Counter[_Kind]] = {}
        self._totals: dict[tuple[int, int, int, bool], Totals] = {}
        self._beats = (
            1 if layer.kind.copies_bytes else max(t.layout.bits for t in layer.tensors[1:]) // 8
        )
        kinds = self._kinds_of(by_blocks=True)
        self.unit = (
            min(kind.period[0] * kind.stack for kind in kinds),
            min(kind.period[1] for kind in kinds),
        )
        """The rows and columns of the result in which no loop nest has more than one pixel."""
        self.most_units = accelerator.accumulator_depth // max(kind.slots for kind in kinds)
        """How many of those a tile can have."""

    def _kinds_of(self, *, by_blocks: bool) -> Counter[_Kind]:
        if by_blocks not in self._kinds:
            source, found = self._layer.source, Counter[_Kind]()
            for group in self._layer.groups:
                for nest in group.nests:
                    rows = source.root.padding.rows
                    axes = expected_axes(
                        nest.mode, source.layout.pixels, self._accelerator, rows=rows
                    )
                    found[
                        _Kind.of(group, nest, axes._replace(blocks=axes.blocks and by_blocks))
                    ] += 1
            self._kinds[by_blocks] = found
        return self._kinds[by_blocks]

    def totals(self, height: int, rows: int, columns: int, *, by_blocks: bool = True) -> Totals:
        """For `height` rows of the result, in tiles of `rows` x `columns`.

        Without `by_blocks`, the source comes one block at a time, so no two blocks are twins.
        """
        key = height, rows, columns, by_blocks
        if key not in self._totals:
            kinds = self._kinds_of(by_blocks=by_blocks).items()
            each = [[count * value for value in self._of(kind, *key[:3])] for kind, count in kinds]
            self._totals[key] = Totals(*map(sum, zip(*each, strict=True)))
        return self._totals[key]

    def _of(self, kind: _Kind, height: int, rows: int, columns: int) -> Totals:
        accelerator = self._accelerator
        own_rows = math.ceil(kind.rows * height / self._layer.result.layout.height)
        stacks = math.ceil(own_rows / kind.stack)
        down = min(stacks, math.ceil(own_rows * kind.period[0] / rows))
        across = min(kind.columns, math.ceil(kind.columns * kind.period[1] / columns))
        visits, outputs = down * across, kind.blocks_made * kind.stack
        items = own_rows * kind.columns * kind.slots * self._beats / (visits * kind.stack)
        reloads = kind.blocks_made if accelerator.lanes == accelerator.inputs else outputs
        drain = reloads * costs.output_cycles(items, accelerator)
        drain += (outputs - reloads) * costs.output_cycles(items, accelerator, reloads=False)
        words = (2 * kind.twin_passes + kind.lone_passes) * kind.weight_words
        words += reloads * block_coefficient_words(accelerator)
        listed = kind.computes * Compute.SIZE_BYTES + outputs * Output.SIZE_BYTES + Fetch.SIZE_BYTES
        return Totals(
            visits * kind.cycles(stacks / down, kind.columns / across),
            visits * drain,
            visits * (words * accelerator.word_bytes + listed),
            visits * kind.blocks_read,
            visits * kind.computes,
            visits * outputs,
        )
