"""Simulates when each instruction of a segment runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from convloom.contract.hardware import PORTS, Board
from convloom.contract.isa import (
    INSTRUCTIONS,
    TOKEN_UNITS,
    Compute,
    Instruction,
    Output,
    Transfer,
    Unit,
)
from convloom.contract.layout import block_coefficient_words
from convloom.contract.packing import BLOCK_WORDS
from convloom.contract.registers import COUNTERS
from convloom.contract.timing import costs
from convloom.contract.timing.events import BusTransfer, Counter, Process, Scheduler, Until

_WEIGHT_PIECES = 16
"""The weight queue is modelled as filling and emptying in this many pieces."""
_BURSTS_IN_FLIGHT = 8 * PORTS
_CYCLES_PER_BURST = 2.5
_COEFFICIENTS_AHEAD = 3


class Span(NamedTuple):
    """An interval of cycles, in which a unit is busy for the fraction `share`."""

    start: float
    end: float
    share: float = 1.0


class Timeline:
    """Simulates the timing of the six units and the memory that they share.

    `counters` and `log` estimate the registers of the same names. With `record`, `spans` lists
    when each unit works, in order. No register counts that.
    """

    def __init__(
        self, streams: Sequence[Sequence[Instruction]], board: Board, *, record: bool = False
    ) -> None:
        self.spans: dict[Unit, list[Span]] = {unit: [] for unit in Unit} if record else {}
        self._streams: Sequence[Sequence[Any]] = streams
        self._board, self._accelerator = board, board.accelerator
        self._speed = costs.read_bytes_per_cycle(board)
        self._latency = costs.transfer_latency_cycles(board)
        self._buffer_delay = costs.buffer_delay_cycles(board)
        piece_words = self._accelerator.weight_words // _WEIGHT_PIECES
        self._piece_words = max(piece_words, 2 * self._accelerator.outputs)
        # A piece is taken at once, so the queue must hold a few, however small the real one is.
        self._queue_words = max(self._accelerator.weight_words, 4 * self._piece_words)
        self._scheduler = Scheduler(
            board.memory.bytes_per_cycle, self._speed, costs.write_bytes_per_cycle(board)
        )
        self._tokens = [Counter() for _ in TOKEN_UNITS]
        self._weights_arrived, self._weights_taken = Counter(), Counter()
        self._records_arrived, self._outputs_begun = Counter(), Counter()
        self._sums_begun, self._sums_finished, self._released = Counter(), Counter(), Counter()
        self._sums = dict.fromkeys(COUNTERS, 0.0)
        self._since, self._activity = 0.0, ("wait_input", 0.0)
        self.log: list[dict[str, int]] = []
        for process in (
            self._transfers(Unit.LOAD),
            self._transfers(Unit.STORE),
            self._weights(),
            self._coefficients(),
            self._compute(),
            self._output(),
        ):
            self._scheduler.start(process, self._latency + costs.DISPATCH_CYCLES)
        self._scheduler.run()
        assert all(self._tokens[u].value == len(streams[u]) for u in TOKEN_UNITS), "a unit is stuck"
        self.counters = self._snapshot()

    def _record_span(self, unit: Unit, since: float, share: float = 1.0) -> None:
        if self.spans and share and since < self._scheduler.now:
            self.spans[unit].append(Span(since, self._scheduler.now, share))

    def _set_activity(self, counter: str, busy_share: float = 0.0) -> None:
        """From here on the array is busy for `busy_share` of the time; `counter` gets the rest."""
        elapsed, (before, share) = self._scheduler.now - self._since, self._activity
        self._sums["busy"] += elapsed * share
        self._sums[before] += elapsed * (1 - share)
        if self.spans:
            self._record_span(Unit.COMPUTE, self._since, share)
        self._since, self._activity = self._scheduler.now, (counter, busy_share)

    def _snapshot(self) -> dict[str, int]:
        self._set_activity(*self._activity)
        self._sums["cycles"] = self._scheduler.now
        return {name: round(value) for name, value in self._sums.items()}

    def _wait(self, instruction: Instruction) -> Process:
        for counter, value in zip(self._tokens, instruction.tokens, strict=True):
            if counter.value < value:
                yield Until(counter, value)
                yield costs.DISPATCH_CYCLES

    def _count_fetch(self, unit: Unit) -> int:
        """Count the fetch of one instruction, and return its size in bytes."""
        size = INSTRUCTIONS[unit].SIZE_BYTES
        self._sums["read_words"] += size // self._accelerator.word_bytes
        return size

    def _charged(self, transfer: Transfer) -> tuple[float, float]:
        """The bytes that the memory charges for a transfer, and its bursts."""
        word_bytes, block = self._accelerator.word_bytes, self._board.memory.block_bytes
        burst_words = self._accelerator.burst_words
        starts = [transfer.dram + run * transfer.dram_step for run in range(min(transfer.runs, 8))]
        blocks = bursts = 0
        for first in starts:
            last = first + transfer.words - 1
            blocks += (
                (last * word_bytes + word_bytes - 1) // block - first * word_bytes // block + 1
            )
            bursts += last // burst_words - first // burst_words + 1
        return blocks * block * transfer.runs / len(starts), bursts * transfer.runs / len(starts)

    def _transfers(self, unit: Unit) -> Process:
        writes = unit is Unit.STORE
        burst_cycles = max(_CYCLES_PER_BURST, self._board.memory.latency_cycles / _BURSTS_IN_FLIGHT)
        for transfer in self._streams[unit]:
            yield from self._wait(transfer)
            size, bursts = self._charged(transfer)
            size += self._count_fetch(unit)
            words = transfer.words * transfer.runs
            least_cycles = max(words, bursts * burst_cycles, 2 * costs.DISPATCH_CYCLES)
            since = self._scheduler.now
            yield BusTransfer(size, size / least_cycles, writes)
            self._record_span(unit, since)
            self._sums["write_words" if writes else "read_words"] += words
            latency = self._latency + writes * self._buffer_delay
            self._scheduler.increment(self._tokens[unit], 1, latency)

    def _weights(self) -> Process:
        asked, word_bytes = 0, self._accelerator.word_bytes
        for fetch in self._streams[Unit.WEIGHTS]:
            yield from self._wait(fetch)
            extra = self._count_fetch(Unit.WEIGHTS)
            delivered = fetch.packed_blocks * BLOCK_WORDS or fetch.words
            for start in range(0, delivered, self._piece_words):
                words = min(self._piece_words, delivered - start)
                asked += words
                yield Until(self._weights_taken, asked - self._queue_words)
                share = words / delivered
                size = share * fetch.words * word_bytes + extra
                least_cycles = max(
                    share * fetch.packed_blocks * costs.BLOCK_DECODE_CYCLES, words, 8
                )
                since = self._scheduler.now
                yield BusTransfer(size, size / least_cycles)
                self._record_span(Unit.WEIGHTS, since)
                self._sums["read_words"] += share * fetch.words
                self._scheduler.increment(self._weights_arrived, words, self._latency)
                extra = 0

    def _coefficients(self) -> Process:
        """Fetches coefficients, and also the instructions that no other process accounts for."""
        words = block_coefficient_words(self._accelerator)
        outputs = sum(not output.same_coefficients for output in self._streams[Unit.OUTPUT])
        units = (Unit.COMPUTE, Unit.OUTPUT, Unit.COEFFICIENTS)
        listed = sum(len(self._streams[u]) * INSTRUCTIONS[u].SIZE_BYTES for u in units)
        share = words + listed / self._accelerator.word_bytes / max(outputs, 1)
        for index in range(outputs):
            yield Until(self._outputs_begun, index + 1 - _COEFFICIENTS_AHEAD)
            since = self._scheduler.now
            yield BusTransfer(share * self._accelerator.word_bytes, self._speed)
            self._record_span(Unit.COEFFICIENTS, since)
            self._sums["read_words"] += share
            self._scheduler.increment(self._records_arrived, 1, self._latency)

    def _passes(self, compute: Compute, passes: int, taken: int) -> Process:
        """Run some passes, once the weight queue has delivered `taken` words in all."""
        if self._weights_arrived.value < taken:
            self._set_activity("wait_weights")
            yield Until(self._weights_arrived, taken)
        self._scheduler.increment(self._weights_taken, taken - self._weights_taken.value)
        cycles = costs.pass_cycles(compute.reads, compute.queue_words / compute.passes)
        self._set_activity("wait_weights", compute.reads / cycles)
        yield passes * cycles

    def _compute(self) -> Process:
        scheduler, taken, finished_slots = self._scheduler, 0, 0
        dispatch = costs.DISPATCH_CYCLES + Compute.SIZE_BYTES // self._accelerator.word_bytes
        sum_latency = costs.sum_latency_cycles(self._board)
        for compute in self._streams[Unit.COMPUTE]:
            since = scheduler.now
            yield from self._wait(compute)
            if scheduler.now > since:
                self._set_activity("wait_weights")
                yield compute.pass_words
            body = compute.passes - compute.finish
            at_once = max(1, self._piece_words // compute.pass_words)
            for start in range(0, body, at_once):
                stop = min(start + at_once, body)
                words = math.ceil(compute.queue_words * stop / compute.passes)
                yield from self._passes(compute, stop - start, taken + words)
            taken += compute.queue_words
            if compute.finish:
                # The output unit follows the finishing pass, which follows the last release.
                self._set_activity("wait_weights")
                yield Until(self._weights_arrived, taken)
                scheduler.increment(self._sums_begun, 1, sum_latency)
                yield from self._passes(compute, 1, taken)
                finished_slots += compute.slots
                self._set_activity("wait_output")
                yield Until(self._released, finished_slots - self._accelerator.accumulator_depth)
                scheduler.increment(self._sums_finished, 1, sum_latency)
            scheduler.increment(self._tokens[Unit.COMPUTE], 1, costs.DISPATCH_CYCLES)
            self._set_activity("wait_input")
            loading = compute.pass_words + costs.WEIGHT_SWAP_CYCLES
            if (gap := loading + dispatch - max(compute.reads, loading)) > 0:
                yield gap

    def _output(self) -> Process:
        scheduler, sets = self._scheduler, 1
        parts = self._accelerator.inputs // self._accelerator.lanes
        output: Output
        for output in self._streams[Unit.OUTPUT]:
            reloads = not output.same_coefficients
            yield from self._wait(output)
            yield Until(self._records_arrived, self._outputs_begun.value + reloads)
            scheduler.increment(self._outputs_begun, reloads)
            yield Until(self._sums_begun, sets)
            slots = output.rows * output.columns
            items = slots * (2 if output.wide or output.residual_wide else 1)
            if output.residual and not output.residual_column_step:
                # A broadcast residual stays in one bank, which the array takes in its turn.
                items += items // self._accelerator.activation_banks
            cycles = costs.output_cycles(items, self._accelerator, reloads=reloads)
            if output.release:
                for share in range(4):
                    delay = cycles - cycles / parts * (3 - share) / 4
                    scheduler.increment(self._released, (slots + share) // 4, delay)
            since = scheduler.now
            yield cycles
            self._record_span(Unit.OUTPUT, since)
            yield Until(self._sums_finished, sets)
            sets += output.release
            scheduler.increment(self._tokens[Unit.OUTPUT], 1, costs.OUTPUT_LATENCY_CYCLES)
            if output.mark:
                self.log.append(self._snapshot())
