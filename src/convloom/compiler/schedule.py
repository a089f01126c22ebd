"""Walks each stage's tiles, and writes the loads and stores around their arithmetic."""

from __future__ import annotations

from collections import deque
from functools import partial
from itertools import product

from convloom.compiler.loop_nests import Group, Layer, Tensor
from convloom.compiler.place import Plan, StagePlan
from convloom.compiler.spaces import Box, Space, View
from convloom.compiler.strips import Chain, Strip, Strips
from convloom.compiler.tile import LONGEST_LOOP, Tiling
from convloom.compiler.work import Work
from convloom.compiler.write_tile import TileWriter, patches, pieces
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import Unit
from convloom.errors import CompileError


def _stored_to(result: Tensor, plan: Plan) -> list[View]:
    """Where a result goes in DRAM: to its home, and for a trace to its copy."""
    places = (plan.copies or {}).get(result.root), plan.homes.get(result.root)
    return [View.whole(result, at) for at in places if at and at.space is not Space.CHIP]


def _slots(work: Work, room: range, tiling: Tiling) -> tuple[deque[int], deque[int]]:
    """The source and the result slots, longest unused first, so that loads can run ahead."""

    def ring(start: int, count: int, words: int) -> list[tuple[int, int]]:
        starts = [start + index * words for index in range(count)]
        return sorted((int(work.last_used[at : at + words].max()), at) for at in starts)

    source = tiling.source_slots, tiling.source_slot_words
    result = tiling.result_slots, tiling.result_slot_words
    sources, results = min(
        (ring(room.start, *source), ring(room.stop - result[0] * result[1], *result)),
        (ring(room.stop - source[0] * source[1], *source), ring(room.start, *result)),
    )
    return deque(at for _, at in sources), deque(at for _, at in results)


class _LayerWalk:
    """A single layer. What it has in DRAM passes through slots on chip."""

    def __init__(
        self, work: Work, own: StagePlan, tiling: Tiling, plan: Plan, accelerator: Accelerator
    ) -> None:
        self.work, self.tiling, (self.layer,) = work, tiling, own.stage.layers
        self.writer = TileWriter(work, self.layer, accelerator, self.on_chip, plan.homes)
        views = (View.whole(tensor, plan.homes[tensor.root]) for tensor in self.layer.tensors)
        self.source, self.result, *rest = views
        self.residual = rest[0] if rest else None
        self.stored_to = _stored_to(self.layer.result, plan)
        self.source_slots, self.result_slots = _slots(work, own.room, tiling)
        self.loaded: dict[int, View] = {}

    def write(self) -> None:
        tiling, whole, groups = self.tiling, self.result.box, self.layer.groups
        tiles = product(pieces(whole.rows, tiling.rows), pieces(whole.columns, tiling.columns))
        alone = tiling.held and tiling.source_slots == 1
        for index, (rows, columns) in enumerate(tiles):
            for group in groups:
                eager = (group is groups[0] and (index == 0 or alone)) or (
                    group is groups[-1] and alone
                )
                blocks = self.writer.early_blocks if eager else LONGEST_LOOP
                if self.source_slots and not tiling.held:
                    blocks = tiling.blocks
                self.write_group(group, Box(group.blocks, rows, columns), blocks)

    def write_group(self, group: Group, box: Box, blocks: int) -> None:
        layer, result, residual = self.layer, self.result, self.residual
        served = Box(*layer.residual_spans(*box)) if residual else box
        if self.result_slots:
            self.result_slots.rotate(-1)
            slot = self.result_slots[-1]
            if result.space is not Space.CHIP:
                result = View.window(layer.result, box, slot)
            if layer.residual and residual and residual.space is not Space.CHIP:
                residual = View.window(
                    layer.residual, served, slot + self.tiling.residual_offset_words
                )
        for index, patch in enumerate(patches(group, box)):
            self.writer.write_sums(patch, blocks, self.tiling.kernel)
            if index == 0 and self.residual and residual and residual is not self.residual:
                self.work.transfer(Unit.LOAD, self.residual, residual, served)
            self.writer.write_outputs(patch, group.blocks, result, residual)
        for target in self.stored_to:
            self.work.transfer(Unit.STORE, target, result, box)

    def on_chip(self, box: Box) -> View:
        """A view that holds the box, loaded into the next slot unless one has it."""
        if not self.source_slots:
            return self.source
        if self.tiling.held:
            box = box._replace(blocks=self.source.box.blocks)
        for view in self.loaded.values():
            if view.box.holds(box):
                return view
        self.source_slots.rotate(-1)
        slot = self.source_slots[-1]
        view = self.loaded[slot] = View.window(self.layer.source, box, slot)
        used = view.cover(box)
        end = used.start + (used.runs - 1) * used.step + used.words
        assert end <= slot + self.tiling.source_slot_words, "a window outgrew its slot"
        size = self.writer.early_blocks if self.tiling.held else len(box.blocks)
        for blocks in pieces(box.blocks, size):
            self.work.transfer(Unit.LOAD, self.source, view, box._replace(blocks=blocks))
        return view


class _ChainWalk:
    """A chain of layers. What it is given is loaded as each tile first needs it."""

    def __init__(
        self, work: Work, own: StagePlan, cut: Strips, plan: Plan, accelerator: Accelerator
    ) -> None:
        assert isinstance(own.stage, Chain)
        self.work, self.chain, self.cut, self.plan = work, own.stage, cut, plan
        self.writers = [
            TileWriter(work, layer, accelerator, partial(self.on_chip, layer.source), plan.homes)
            for layer in own.stage.layers
        ]
        self.start_words = own.room.start
        self.views: dict[Tensor, View] = {}
        self.loaded_rows: dict[tuple[Tensor, int], int] = {}

    def write(self) -> None:
        for number, strip in enumerate(self.cut.strips):
            self.views = {
                tensor: self.view(tensor, strip, number)
                for layer in self.chain.layers
                for tensor in layer.tensors
            }
            self.loaded_rows.clear()
            for at, layer in enumerate(self.chain.layers):
                if strip.made[at]:
                    self.write_layer(at, layer, strip)

    def view(self, tensor: Tensor, strip: Strip, number: int) -> View:
        if (buffer := self.cut.buffers.get(tensor.root)) is None:
            return View.whole(tensor, self.plan.homes[tensor.root])
        layout, rows = tensor.layout, strip.held[tensor.root]
        word = self.start_words + buffer.offset_words + number % buffer.copies * buffer.words
        blocks = range(buffer.blocks.start - tensor.first_block, layout.blocks)
        return View.window(tensor, Box(blocks, rows, range(layout.width)), word)

    def write_layer(self, at: int, layer: Layer, strip: Strip) -> None:
        writer, result, new = self.writers[at], self.views[layer.result], strip.new[at]
        stored_to = _stored_to(layer.result, self.plan)
        count, *size = self.chain.links[at].tiles(len(strip.made[at]))
        for rows, columns in product(
            pieces(strip.made[at], size[0]), pieces(result.box.columns, size[1])
        ):
            for group in layer.groups:
                box = Box(group.blocks, rows, columns)
                eager = count == 1 and group is layer.groups[0]
                for patch in patches(group, box):
                    writer.write_sums(patch, writer.early_blocks if eager else LONGEST_LOOP)
                    residual = None
                    if layer.residual:
                        residual = self.on_chip(layer.residual, Box(*layer.residual_spans(*box)))
                    writer.write_outputs(patch, group.blocks, result, residual)
                fresh = range(max(rows.start, new.start), min(rows.stop, new.stop))
                if fresh and columns.stop == result.box.columns.stop:
                    for target in stored_to:
                        self.work.transfer(
                            Unit.STORE, target, result, Box(group.blocks, fresh, result.box.columns)
                        )

    def on_chip(self, tensor: Tensor, box: Box) -> View:
        """The tensor's view, with the box's rows loaded unless the chain makes them."""
        view, root = self.views[tensor], tensor.root
        if root not in self.cut.buffers:
            return view
        runs: list[tuple[int, list[int]]] = []
        for block in box.blocks:
            key = root, block + tensor.first_block
            first = self.loaded_rows.get(key, view.box.rows.start)
            if key[1] in self.chain.given[root] and first < box.rows.stop:
                self.loaded_rows[key] = box.rows.stop
                if not (runs and runs[-1][0] == first and runs[-1][1][-1] == block - 1):
                    runs.append((first, []))
                runs[-1][1].append(block)
        for first, blocks in runs:
            missing = Box(
                range(blocks[0], blocks[-1] + 1), range(first, box.rows.stop), view.box.columns
            )
            self.work.transfer(Unit.LOAD, View.whole(tensor, self.plan.homes[root]), view, missing)
        return view


def schedule(plan: Plan, accelerator: Accelerator) -> Work:
    """All steps of the segment, a stage after the other."""
    work = Work(accelerator)
    for own in plan.stages:
        try:
            with work.stage(packed=own.packed):
                if isinstance(own.cut, Strips):
                    _ChainWalk(work, own, own.cut, plan, accelerator).write()
                else:
                    _LayerWalk(work, own, own.cut, plan, accelerator).write()
        except CompileError as error:
            raise CompileError(f"layer {own.stage.layers[-1].name!r}: {error}") from error
    return work
