"""The valid ranges of a board's values, whether they come from a board file or a program."""

from __future__ import annotations

from convloom.contract.hardware import Board

FAMILIES = ("xc7", "xcup", "ecp5")

_MOST_CELLS = 10**9


def out_of_range(board: Board) -> list[str]:
    """A message for each value that is out of range. An `Accelerator` checks its own."""
    memory, part, twin = board.memory, board.part, board.accelerator.twin_passes
    latency, rate, block = memory.latency_cycles, memory.bytes_per_cycle, memory.block_bytes
    rules = [
        ("name", board.name, bool(board.name.strip()), "a name"),
        ("clock_mhz", board.clock_mhz, 0.1 <= board.clock_mhz <= 10_000, "from 0.1 to 10000"),
        ("part.family", part.family, part.family in FAMILIES, f"one of {', '.join(FAMILIES)}"),
        ("memory.latency_cycles", latency, 1 <= latency <= 10_000, "from 1 to 10000"),
        ("memory.bytes_per_cycle", rate, 0.1 <= rate <= 4096, "from 0.1 to 4096"),
        (
            "memory.block_bytes",
            block,
            1 <= block <= 4096 and block & block - 1 == 0,
            "a power of two up to 4096",
        ),
        (
            "accelerator.twin_passes",
            twin,
            not twin or part.family != "ecp5",
            "0 on an ECP5, whose open tools time one clock",
        ),
    ]
    for key in ("lut", "bram36", "uram", "dsp"):
        count = getattr(part, key)
        rules.append((f"part.{key}", count, 0 <= count <= _MOST_CELLS, f"from 0 to {_MOST_CELLS}"))
    return [f"{key} is {value!r}, but must be {rule}" for key, value, ok, rule in rules if not ok]
