"""How long the accelerator's steps take. The compiler's search and the timeline share these."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from convloom.contract.hardware import BURST_BEATS, PORTS, Accelerator, Board
from convloom.contract.isa import Output
from convloom.contract.layout import RECORD
from convloom.contract.rams import RAM_LATENCY, plan_buffers

SHORTEST_PASS_CYCLES = 5
"""An accumulator slot is written four cycles after it is read."""
WEIGHT_SWAP_CYCLES = 3
"""Between one pass's last weight word and the next one's first."""
BLOCK_DECODE_CYCLES = 10
"""For a block of packed weights."""
DISPATCH_CYCLES = 4
"""From one instruction of a unit to the next, besides a cycle for each of its words."""
OUTPUT_LATENCY_CYCLES = 27
"""From the output unit's last pixel to its token."""
BUS_OVERHEAD_CYCLES = 22
"""What a transfer spends inside the accelerator, on top of the memory's latency."""
READ_QUEUE_WORDS = 64
"""What one port can hold, and so the most that it has asked for at any time."""
READ_CREDIT_CYCLES = 4
"""From a burst's last beat until its room in the queue can be asked for again."""


def pass_cycles(reads: float, weight_words: float) -> float:
    """A pass lasts as long as its pixels, or as the loading of the next one's weights."""
    return max(reads, weight_words + WEIGHT_SWAP_CYCLES, SHORTEST_PASS_CYCLES)


def array_latency_cycles(accelerator: Accelerator) -> int:
    """From a word of activations to its sums."""
    levels = (accelerator.inputs // 4).bit_length() - 1
    return (14 + levels) // 2 if accelerator.twin_passes else 9 + levels


def sum_latency_cycles(board: Board) -> int:
    """From a finishing pixel's issue until the output unit can take its sums."""
    return 13 + array_latency_cycles(board.accelerator) + buffer_delay_cycles(board)


class Reload(NamedTuple):
    """How the lanes change coefficients. Each is replaced as soon as the last pixel has passed it.

    Cycles count from the one in which that pixel entered the lanes.
    """

    words: tuple[int, ...]
    """When each word of the new records is in place."""
    next_pixel: int
    """When the first pixel that uses them may enter."""


@cache
def reload(accelerator: Accelerator) -> Reload:
    """The earliest schedule, at a word a cycle."""
    share = accelerator.inputs // accelerator.lanes
    cycles, next_pixel = [0], 0
    for start in range(0, len(RECORD), share):
        held = [coefficient.stages for coefficient, _ in RECORD[start : start + share]]
        cycles.append(max(cycles[-1] + 1, *(stages.stop for stages in held)))
        next_pixel = max(next_pixel, cycles[-1] - held[0].start)
    return Reload(tuple(cycles[1:]), next_pixel)


def output_cycles(items: float, accelerator: Accelerator, *, reloads: bool = True) -> float:
    """How long an output instruction occupies the lanes: `items` cycles for each lane group."""
    dispatch = DISPATCH_CYCLES + Output.SIZE_BYTES // accelerator.word_bytes
    if not reloads:
        return items + dispatch
    words, next_pixel = reload(accelerator)
    groups = accelerator.inputs // accelerator.lanes
    return max(groups * max(items + next_pixel - 1, words[-1] + 3), groups * items + dispatch)


def buffer_delay_cycles(board: Board) -> int:
    """What a deep activation buffer adds to each read of it, beyond the latencies above."""
    return plan_buffers(board.accelerator, board.part).activations.latency - RAM_LATENCY


def write_bytes_per_cycle(board: Board) -> float:
    """The most that the ports and the memory can move in one direction."""
    return min(board.memory.bytes_per_cycle, PORTS * board.accelerator.port_bytes)


def read_bytes_per_cycle(board: Board) -> float:
    """As for writes, or less at a long latency: a burst keeps its room in a queue all that time."""
    held_cycles = board.memory.latency_cycles + BURST_BEATS + READ_CREDIT_CYCLES
    queue_bytes = PORTS * READ_QUEUE_WORDS * board.accelerator.word_bytes
    return min(write_bytes_per_cycle(board), queue_bytes / held_cycles)


def transfer_latency_cycles(board: Board) -> int:
    """From a transfer's start to its token, besides the time that its bytes take."""
    return board.memory.latency_cycles + BUS_OVERHEAD_CYCLES
