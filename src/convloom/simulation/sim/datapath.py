"""What each instruction does to the memories, the queues and the accumulators."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convloom.contract.arithmetic import (
    Integers,
    OutputStage,
    activation_bytes,
    join_activation_bytes,
)
from convloom.contract.hardware import Accelerator
from convloom.contract.isa import (
    BYTE_BITS,
    MOST_HISTORY,
    TABLES,
    Compute,
    Fetch,
    Load,
    Mode,
    Output,
    Region,
    Start,
    Store,
)
from convloom.contract.layout import (
    TABLE_BYTES,
    Bytes,
    block_coefficient_words,
    unpack_coefficients,
    unpack_table,
)
from convloom.contract.packing import unpack_weights
from convloom.errors import DeviceError
from convloom.simulation.sim.memory import Accessor, CheckedMemory, Words

_KEPT_READS = 8


def _grid(start: int, *loops: tuple[int, int]) -> Words:
    """Every value of nested loops, each given as (count, step), with an axis for each."""
    values: Words = np.array(start, np.int64)
    for count, step in loops:
        values = values[..., None] + np.arange(count, dtype=np.int64) * step
    return values


class _Run(NamedTuple):
    """Queued words. Those from a writable region keep their place there, and its version."""

    content: Bytes
    memory: CheckedMemory | None = None
    words: Words = np.zeros(0, np.int64)
    version: tuple[int, ...] = ()


class WordQueue:
    """The weight or the coefficient queue.

    Its unit earns no tokens, so the instruction that takes a word counts as its reader.
    """

    def __init__(self) -> None:
        self.words = 0
        self._runs: deque[_Run] = deque()

    def put(self, run: _Run) -> None:
        """Append words."""
        self._runs.append(run)
        self.words += len(run.content)

    def take(self, accessor: Accessor, words: int) -> Bytes:
        """Remove the oldest words."""
        self.words -= words
        parts = []
        while words:
            run = self._runs.popleft()
            if len(run.content) > words:
                self._runs.appendleft(run._replace(content=run.content[words:]))
            if run.memory and run.memory.note_read(accessor, run.words) != run.version:
                raise DeviceError(f"hazard: a store overwrote its fetch from {run.memory.name}")
            parts.append(run.content[:words])
            words -= len(parts[-1])
        return np.concatenate(parts)


class Datapath:
    """The on-chip state of one frame. Everything in it starts undefined."""

    def __init__(self, accelerator: Accelerator, regions: dict[Region, Bytes]) -> None:
        self._accelerator = accelerator

        def memory(name: str, content: Bytes, writable: bool = True) -> CheckedMemory:
            return CheckedMemory(name, content, accelerator.word_bytes, writable=writable)

        self.dram = [
            memory(f"the {r.name.lower()} region", regions[r], r in (Region.SCRATCH, Region.OUTPUT))
            for r in Region
        ]
        self._chip = memory(
            "the activation buffer", np.zeros(accelerator.activation_bytes, np.uint8)
        )
        self._table = memory("the activation tables", np.zeros(TABLES * TABLE_BYTES, np.uint8))
        self.weights, self.coefficients = WordQueue(), WordQueue()
        self.finished_sums: deque[Integers] = deque()
        self._sums: Integers | None = None
        self._records: Bytes | None = None
        # A tile's groups read the same pixels one after the other, so the last reads are kept.
        self._gathered: dict[Any, Any] = {}
        self._stages: dict[Any, OutputStage] = {}

    def fetch(self, accessor: Accessor, fetch: Fetch, queue: WordQueue) -> None:
        """Queue weights or coefficients."""
        memory = self.dram[fetch.region]
        content = memory.words[fetch.dram : fetch.dram + fetch.words]
        if fetch.packed_blocks:
            if queue is not self.weights or not self._accelerator.weight_decoder:
                raise DeviceError("its words are packed, and this queue has no decoder")
            content = unpack_weights(content, fetch.packed_blocks)
        if not memory.writable:
            queue.put(_Run(content))
            return
        words = _grid(fetch.dram, (fetch.words, 1))
        queue.put(_Run(content.copy(), memory, words, memory.check_read(accessor, words)))

    def transfer(self, accessor: Accessor, transfer: Load | Store) -> None:
        """Load or store."""
        in_dram = (
            self.dram[transfer.region],
            _grid(transfer.dram, (transfer.runs, transfer.dram_step), (transfer.words, 1)),
        )
        chip = self._table if isinstance(transfer, Load) and transfer.table else self._chip
        on_chip = (
            chip,
            _grid(transfer.chip, (transfer.runs, transfer.chip_step), (transfer.words, 1)),
        )
        (source, read), (target, written) = (
            (in_dram, on_chip) if isinstance(transfer, Load) else (on_chip, in_dram)
        )
        target.write(accessor, written, source.read(accessor, read))

    def _activations(self, accessor: Accessor, c: Compute, pad_words: Integers | None) -> Any:
        """What enters the array, as float64 (reads, passes, bytes of a word)."""
        word_bytes = self._accelerator.word_bytes
        halves = 2 if c.mode == Mode.WIDE_MAX else 1, word_bytes
        columns = c.columns + c.history, c.column_step
        y = _grid(c.y, (c.rows, c.row_step), (c.kernel_rows, c.kernel_row_step))
        x = _grid(c.x, columns, halves, (c.kernel_columns, c.kernel_column_step))
        x = x.reshape(-1, c.kernel_columns)
        blocks = _grid(c.base, (c.blocks, c.block_step))
        aligned = not any((each % word_bytes).any() for each in (y, x, blocks))
        if c.twin and not self._accelerator.twins_fit(c.twin_step, aligned=aligned):
            raise DeviceError(f"two words {c.twin_step} bytes apart may lie in the same bank")
        aligned = aligned and not c.x_limit % word_bytes
        x = x[..., None] + np.arange(1 if aligned else word_bytes)
        y_inside, x_inside = (y >= 0) & (y < c.y_limit), (x >= 0) & (x < c.x_limit)

        offsets = np.unique(y[y_inside])[:, None] + np.unique(x[x_inside])
        version = self._chip.note_read(accessor, (blocks[:, None, None] + offsets) // word_bytes)
        shape = y.shape, x.shape, c.unsigned, c.x_limit, c.y_limit
        key = (
            version,
            shape,
            *(a.tobytes() for a in (y, x, blocks, blocks if pad_words is None else pad_words)),
        )
        if key in self._gathered:
            return self._gathered[key]

        # Axes: row, column, block, kernel row, kernel column, byte.
        down, across = np.s_[:, None, None, :, None, None], np.s_[None, :, None, None]
        # `take` needs native-width indices. Any address that overflows them is padding.
        addresses = (y[down] + x[across] + blocks[:, None, None, None]).astype(np.intp, copy=False)
        if aligned:
            values = self._chip.words.take(addresses[..., 0] // word_bytes, axis=0, mode="clip")
        else:
            values = self._chip.words.take(addresses, mode="clip")
        signed = (values ^ np.uint8(128) if c.unsigned else values).view(np.int8)
        if not (y_inside.all() and x_inside.all()):
            if pad_words is None:
                raise DeviceError("it reads padding, and has no pad word")
            signed = np.where(y_inside[down] & x_inside[across], signed, pad_words[:, None, None])
        if len(self._gathered) >= _KEPT_READS:
            self._gathered.clear()
        self._gathered[key] = signed.reshape(c.reads, c.passes, word_bytes).astype(np.float64)
        return self._gathered[key]

    def _check(self, c: Compute) -> None:
        accelerator = self._accelerator
        diagonals = accelerator.outputs // accelerator.inputs if c.mode == Mode.DIAGONAL else 1
        most_words = accelerator.outputs if c.mode == Mode.DENSE else diagonals
        if c.slots > accelerator.accumulator_depth or c.weight_words > most_words:
            raise DeviceError(f"{c.slots} pixels by {c.weight_words} columns do not fit the array")
        if max(c.last_y, c.last_x) >= 1 << BYTE_BITS - 1 or c.start not in tuple(Start):
            raise DeviceError("its loops or its start are out of range")
        if c.history > (MOST_HISTORY if c.mode == Mode.DIAGONAL else 0):
            raise DeviceError(f"only a diagonal has history, of up to {MOST_HISTORY} words")
        if c.twin and not (accelerator.twin_passes and c.mode in (Mode.DENSE, Mode.DIAGONAL)):
            raise DeviceError("twin passes need a design that has them, and no maximum")

    def _products(self, c: Compute, x: Any, weights: Integers) -> Any:
        """The sums of one word of each pass. `weights` is (passes, ages, words, bytes)."""
        if c.mode == Mode.DENSE:
            matrix = weights[:, 0].transpose(0, 2, 1).astype(np.float64, order="C")
            return (x.reshape(c.slots, -1) @ matrix.reshape(-1, c.weight_words)).astype(np.int64)
        if c.mode != Mode.DIAGONAL:
            if (weights != 1).any() or c.start == Start.SHIFT:
                raise DeviceError("a maximum needs weights of 1, and no shift")
            return _maximum(x.astype(np.int64), c.mode)
        channels, rows = range(x.shape[-1]), x.reshape(c.rows, -1, *x.shape[1:])
        total = np.zeros((c.rows, c.columns, c.weight_words, len(channels)))
        for age in range(1 + c.history):
            own = weights[:, age][..., [self._accelerator.history_row(at, age) for at in channels]]
            aged = rows[:, c.history - age :][:, : c.columns]
            for square in range(c.weight_words):
                total[:, :, square] += np.einsum("rcpb,pb->rcb", aged, own[:, square].astype(float))
        return total.reshape(c.slots, -1).astype(np.int64)

    def compute(self, accessor: Accessor, c: Compute) -> None:
        """Add to the sums, and hand them on if they are finished."""
        self._check(c)
        word_bytes, reads = self._accelerator.word_bytes, [c]
        if c.twin:
            base = c.base + c.twin_step - c.twin_y - c.twin_x
            reads.append(replace(c, base=base, y=c.y + c.twin_y, x=c.x + c.twin_x))
        words = self.weights.take(accessor, c.queue_words).view(np.int8)
        words = words.reshape(c.blocks, -1, word_bytes)
        weights = words[:, c.padded * len(reads) :]
        weights = weights.reshape(c.passes, len(reads), -1, c.weight_words, word_bytes)
        if weights.min() == -128:
            raise DeviceError("a weight is -128, which the packed multipliers get wrong")
        new: Any = 0
        for at, read in enumerate(reads):
            x = self._activations(accessor, read, words[:, at] if c.padded else None)
            new = new + self._products(c, x, weights[:, at])

        compares = c.mode in (Mode.MAX, Mode.WIDE_MAX)
        old, self._sums = self._sums, None
        if c.start != Start.ZERO:
            if old is None or old.shape != new.shape:
                raise DeviceError("it continues sums that the instruction before did not leave")
            old = old >> 8 if c.start == Start.SHIFT else old
            new = _maximum(np.stack([old, new], axis=1), c.mode) if compares else old + new
        if np.abs(new).max() >= 1 << 31:
            raise DeviceError("an accumulator overflows")
        if c.finish:
            self.finished_sums.append(new)
        else:
            self._sums = new

    def _stage(self, accessor: Accessor, o: Output) -> OutputStage:
        accelerator = self._accelerator
        if not o.same_coefficients:
            self._records = self.coefficients.take(accessor, block_coefficient_words(accelerator))
        if self._records is None or (
            o.same_coefficients and accelerator.lanes < accelerator.inputs
        ):
            raise DeviceError("it keeps coefficients that the lanes do not hold")
        if o.residual_multiplies > o.residual:
            raise DeviceError("it multiplies by a residual, and has none")
        table, words = None, TABLE_BYTES // accelerator.word_bytes
        if o.table:
            packed = self._table.read(accessor, _grid((o.table - 1) * words, (words, 1)))
            table = unpack_table(packed.ravel())
        flags = o.residual_first, o.scaled_table, o.residual_multiplies
        # Each tile of a layer uses the same records again.
        key = self._records.tobytes(), o.wide, flags, table is None or table.tobytes()
        if key not in self._stages:
            self._stages[key] = OutputStage(
                **unpack_coefficients(self._records, accelerator),
                bits=16 if o.wide else 8,
                residual_first=bool(o.residual_first),
                table=table,
                scaled_table=bool(o.scaled_table),
                residual_multiplies=bool(o.residual_multiplies),
            )
        return self._stages[key]

    def output(self, accessor: Accessor, o: Output) -> None:
        """Requantize one channel block of the oldest finished sums."""
        accelerator = self._accelerator
        sums = self.finished_sums.popleft() if o.release else self.finished_sums[0]
        sums = sums if o.release else sums[: o.rows * o.columns]
        sums = sums[:, o.block * accelerator.inputs :][:, : accelerator.inputs]
        if sums.shape != (o.rows * o.columns, accelerator.inputs):
            raise DeviceError("its pixels and channel block are not those of the finished sums")
        stage = self._stage(accessor, o)
        residual = None
        if o.residual:
            loops = (o.rows, o.residual_row_step), (o.columns, o.residual_column_step)
            words = _grid(o.residual_chip, *loops, (1 + o.residual_wide, 1))
            parts = self._chip.read(accessor, words.reshape(len(sums), -1)).view(np.int8).T
            residual = (
                join_activation_bytes(parts[:, 1], parts[:, 0]) if o.residual_wide else parts[:, 0]
            )
        parts = np.stack(activation_bytes(stage.apply(sums.T, residual).T)[::-1], axis=1)
        words = _grid(o.chip, (o.rows, o.row_step), (o.columns, o.column_step), (1 + o.wide, 1))
        self._chip.write(accessor, words.reshape(len(sums), -1), parts.view(np.uint8))


def _maximum(values: Integers, mode: int) -> Any:
    """The maximum over axis 1 of (slots, candidates, channels). 16-bit values take two slots."""
    if mode == Mode.MAX:
        return values.max(axis=1)
    best = (values[0::2] * 256 + values[1::2] + 128).max(axis=1)
    return np.stack([best >> 8, (best & 255) - 128], axis=1).reshape(len(values), -1)
