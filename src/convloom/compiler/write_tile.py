"""Writes the compute and output instructions of one tile of a layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from convloom.compiler.loop_nests import Group, Layer, LoopNest, Tensor, Term, positions
from convloom.compiler.spaces import Access, Box, Place, View
from convloom.compiler.tile import HELD_PIECES, LONGEST_LOOP
from convloom.compiler.twins import Axes, twinned
from convloom.compiler.work import Step, Work
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import BYTE_BITS, Compute, Mode, Output, Start, Unit
from convloom.contract.layout import pack_table
from convloom.errors import CompileError


class Patch(NamedTuple):
    """The part of a loop nest that lies in a tile, as positions in its `rows` and `columns`."""

    nest: LoopNest
    down: range
    across: range

    def corner(self, term: Term) -> tuple[int, int]:
        """The source pixel under the term's first tap of the patch's first pixel."""
        stride, origin = self.nest.stride, term.origin
        return origin[0] + self.down[0] * stride[0], origin[1] + self.across[0] * stride[1]


def pieces(span: range, size: int) -> Iterator[range]:
    """`span`, cut after each `size` of its members."""
    return (span[start : start + size] for start in range(0, len(span), size))


def patches(group: Group, box: Box) -> Iterator[Patch]:
    """Those of the group's loop nests that have pixels in the box."""
    for nest in group.nests:
        patch = Patch(nest, positions(nest.rows, box.rows), positions(nest.columns, box.columns))
        if patch.down and patch.across:
            yield patch


class TileWriter:
    """Writes a layer's arithmetic. `on_chip` gives a view that holds a box of its source."""

    def __init__(
        self,
        work: Work,
        layer: Layer,
        accelerator: Accelerator,
        on_chip: Callable[[Box], View],
        homes: Mapping[Tensor, Place],
    ) -> None:
        self.work, self.layer, self.accelerator, self.on_chip = work, layer, accelerator, on_chip
        self.weights_home = homes[layer.weights] if layer.weights else None
        self.word_bytes, stage = accelerator.word_bytes, layer.stage
        self.table = (
            None if stage is None or stage.table is None else pack_table(stage.table).tobytes()
        )
        # Pieces end where the groups of the layer before did, and so do pairs of twins.
        unit = max(accelerator.outputs // accelerator.inputs, 1 + accelerator.twin_passes)
        blocks = layer.source.layout.blocks
        self.early_blocks = min(-(-blocks // (HELD_PIECES * unit)) * unit, 2048 // unit * unit)
        """Where the source is still arriving or is wanted back, steps of so many wait less."""

    def write_sums(
        self, patch: Patch, blocks: int = LONGEST_LOOP, kernel: tuple[int, int] | None = None
    ) -> None:
        """In steps of no more than so many source blocks, kernel rows and kernel columns."""
        most = kernel or (LONGEST_LOOP, LONGEST_LOOP)
        steps = [
            (term, own)
            for sweep in patch.nest.sweeps
            for terms in zip(*(whole.cut(*most) for whole in sweep), strict=True)
            for own in pieces(terms[0].blocks, blocks)
            for term in terms
        ]
        for index, (term, own) in enumerate(steps):
            start = Start.SHIFT if term.shifts and own[0] == term.blocks[0] else Start.KEEP
            start, box = start if index else Start.ZERO, self.window(patch, term, own)
            view = self.on_chip(box) if box.rows and box.columns else None
            axes = self.axes(
                patch.nest, term, view, by_blocks=blocks % 2 == 0 or own == term.blocks
            )
            parts = [(part, positions(part.blocks, own)) for part in twinned(term, axes)]
            parts = [(part, among) for part, among in parts if among]
            for part, among in parts:
                finish = index == len(steps) - 1 and part is parts[-1][0]
                self.write_compute(patch, part, among, box, view, start, finish)
                start = Start.KEEP

    def window(self, patch: Patch, term: Term, blocks: range) -> Box:
        """The source pixels that the patch needs, padding left out."""
        nest, layout, (y, x) = patch.nest, self.layer.source.layout, patch.corner(term)
        rows, columns = term.extent
        bottom = y + (len(patch.down[:: nest.stack]) - 1) * nest.stack * nest.stride[0] + rows
        # The rows that a last stack has beyond the patch are not used, nor is what only they read.
        needed = max(t.origin[0] + t.extent[0] for t in nest.terms) if nest.stack > 1 else None
        if needed is not None:
            bottom = min(bottom, needed + (patch.down[-1] - nest.stack + 1) * nest.stride[0])
        right = x + (len(patch.across) - 1) * nest.stride[1] + columns
        down, across = (
            range(max(y, 0), min(bottom, layout.height)),
            range(max(x, 0), min(right, layout.width)),
        )
        return Box(blocks, down, across)

    def axes(self, nest: LoopNest, term: Term, view: View | None, *, by_blocks: bool) -> Axes:
        """Which passes can be twins, as the source lies in this view."""
        if view is None or nest.mode in (Mode.MAX, Mode.WIDE_MAX):
            return Axes()
        layout, (down, across) = view.layout, term.dilation
        steps = view.block_bytes * by_blocks, down * view.row_bytes, across * layout.pixel_bytes
        return Axes(
            *(self.accelerator.twins_fit(step, aligned=not layout.pixels) for step in steps)
        )

    def fetch_weights(self, term: Term, among: range) -> tuple[Access, ...]:
        """Queue the weights of some of a term's blocks. Gives what they read of a map."""
        if self.weights_home is None:
            block_words = len(term.stream) // len(term.blocks) // self.word_bytes
            first_word = self.work.weights(term.stream) + among[0] * block_words
            self.work.fetch(Unit.WEIGHTS, first_word, len(among) * block_words)
            return ()
        (space, first_word), words = (
            self.weights_home,
            term.weights[among[0] : among[-1] + 1].ravel(),
        )
        runs = np.split(words, np.flatnonzero(np.diff(words) != 1) + 1)
        reads = tuple(Access(space, first_word + int(run[0]), len(run)) for run in runs)
        for access in reads:
            self.work.fetch_map(access)
        return reads

    def write_compute(
        self,
        patch: Patch,
        term: Term,
        among: range,
        box: Box,
        view: View | None,
        start: Start,
        finish: bool,
    ) -> None:
        """For the term's blocks at the positions `among`. The box is the window that they read."""
        nest, layout = patch.nest, self.layer.source.layout
        rows, columns = len(patch.down[:: nest.stack]), len(patch.across)
        reads = self.fetch_weights(term, among)
        geometry: dict[str, int] = {}
        if view:  # Otherwise it is all padding, and limits of zero say so.
            reads, (y, x) = (*reads, view.cover(box)), patch.corner(term)
            down, across = view.row_bytes, layout.pixel_bytes
            geometry = {
                "base": view.address(term.blocks[among[0]], box.rows[0], box.columns[0])
                + term.word * self.word_bytes,
                "block_step": term.blocks.step * view.block_bytes * (len(among) > 1),
                "y": (y - box.rows[0]) * down,
                "y_limit": len(box.rows) * down,
                "x": (x - box.columns[0]) * across,
                "x_limit": len(box.columns) * across,
                "kernel_row_step": term.dilation[0] * down * (term.kernel[0] > 1),
                "kernel_column_step": term.dilation[1] * across * (term.kernel[1] > 1),
                "row_step": nest.stack * nest.stride[0] * down * (rows > 1),
                "column_step": nest.stride[1] * across * (columns + term.history > 1),
            }
            if term.twin:
                blocks, twin_y, twin_x = term.twin[0], term.twin[1] * down, term.twin[2] * across
                step = blocks * view.block_bytes + twin_y + twin_x
                geometry |= {"twin": 1, "twin_step": step, "twin_y": twin_y, "twin_x": twin_x}
        compute = Compute(
            mode=nest.mode,
            start=start,
            finish=finish,
            padded=term.pad_value is not None,
            unsigned=layout.pixels,
            weight_words=term.squares,
            blocks=len(among),
            kernel_rows=term.kernel[0],
            kernel_columns=term.kernel[1],
            rows=rows,
            columns=columns,
            history=term.history,
            **geometry,
        )
        if max(compute.last_y, compute.last_x) >= 1 << BYTE_BITS - 1:
            raise CompileError(f"its window spans more than {1 << BYTE_BITS - 1} bytes of padding")
        self.work.add(Step(Unit.COMPUTE, compute, reads))

    def write_outputs(
        self, patch: Patch, blocks: range, result: View, residual: View | None
    ) -> None:
        """Into views that hold the patch."""
        stage, nest, word_bytes = self.layer.stage, patch.nest, self.word_bytes
        all_rows = nest.rows[patch.down.start : patch.down.stop]
        columns = nest.columns[patch.across.start : patch.across.stop]
        common: dict[str, int] = {"columns": len(columns)}
        tables: tuple[Access, ...] = ()
        if stage and self.table is not None:
            tables = (self.work.use_table(self.table),)
            common["table"] = 1 + tables[0].start // tables[0].words
            common["scaled_table"] = stage.scaled_table
        if stage and residual:
            common |= {"residual": 1, "residual_wide": residual.layout.bits == 16}
            common["residual_first"] = stage.residual_first
            common["residual_multiplies"] = stage.residual_multiplies

        def addressing(view: View, box: Box, prefix: str = "") -> dict[str, int]:
            (block,), down, across = box
            row_bytes = down.step * view.row_bytes * (len(down) > 1)
            column_bytes = across.step * view.layout.pixel_bytes * (len(across) == len(columns))
            return {
                f"{prefix}chip": view.address(block, down[0], across[0]) // word_bytes,
                f"{prefix}row_step": row_bytes // word_bytes,
                f"{prefix}column_step": column_bytes // word_bytes,
            }

        whole_blocks = self.accelerator.lanes == self.accelerator.inputs
        stack = min(nest.stack, len(all_rows))
        for index, block in enumerate(blocks):
            # A stack's top row goes last: it has all of the sums' pixels, and so can release them.
            for below in reversed(range(stack)):
                rows = all_rows[below :: nest.stack]
                box = Box(range(block, block + 1), rows, columns)
                fields = common | addressing(result, box) | {"rows": len(rows)}
                if whole_blocks and below < stack - 1:
                    fields["same_coefficients"] = 1
                else:
                    self.work.fetch_records(nest.coefficients[index].tobytes())
                if nest.mode is Mode.WIDE_MAX:
                    fields |= {"columns": 2 * len(columns), "column_step": 1}
                elif nest.word is not None:
                    fields["chip"] += nest.word
                else:
                    fields["wide"] = result.layout.bits == 16
                reads = tables
                if residual:
                    served = Box(*self.layer.residual_spans(*box))
                    reads += (residual.cover(served),)
                    fields |= addressing(residual, served, "residual_")
                fields["release"] = not below and block == blocks[-1]
                output = Output(block=below * len(blocks) + index, **fields)
                self.work.add(Step(Unit.OUTPUT, output, reads, (result.cover(box),)))
