"""What an accelerator will take of a Xilinx part, worked out from its structure.

DSPs and block RAMs are counted the way that Yosys maps them, and URAMs the way that Vivado does.
LUTs are fitted to Yosys's results.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from convloom.contract.arithmetic import ACCUMULATOR_BITS, TABLE_ENTRIES
from convloom.contract.hardware import Accelerator, Part
from convloom.contract.isa import TABLES
from convloom.contract.rams import RamPlan, plan_buffers, plan_ram
from convloom.contract.registers import COUNTERS, LOG_ENTRIES
from convloom.errors import UsageError

LUT_SHARE = 0.8
"""A design that fills more of a part's LUTs is unlikely to route at speed."""

_STAGING_WORDS = 512

# From the widths of the adders and multiplexers.
_LUTS_PER_TREE_ADDER = 18
_LUTS_PER_MULTIPLIER = 66
_LUTS_PER_TWIN_WEIGHT = 8
_LUTS_PER_SHARED_LANE = 84
_LUTS_PER_ACCUMULATOR = 95
# Fitted to Yosys's counts. tests/explore holds them against other designs.
_LUTS_PER_LANE = 520
_LUTS_PER_WORD_BIT = 24
_LUTS_PER_DECODER_BIT = 10
_LUTS_FIXED = 4600


@dataclass(frozen=True)
class Estimate:
    """`lut` is the count on 7-series, by which `synth` judges the fit of every family."""

    dsp: int
    bram36: float
    uram: int
    lut: int

    def shares(self, part: Part) -> list[float]:
        """How much it takes of each resource that it needs. Above 1, it does not fit."""
        held = (part.dsp, part.bram36, part.uram, LUT_SHARE * part.lut)
        used = (self.dsp, self.bram36, self.uram, self.lut)
        return [u / h if h else math.inf if u else 0.0 for u, h in zip(used, held, strict=True)]

    def fits(self, part: Part) -> bool:
        """Whether it is within the part, and leaves LUTs to spare."""
        return max(self.shares(part)) <= 1


class _Primitive(NamedTuple):
    """One shape of a RAM block, with the cost by which Yosys chooses among them."""

    width: int
    depth: int
    cost: int
    bram36: float


class MappedRam(NamedTuple):
    """What one RAM takes, with the multiplexer behind its blocks."""

    bram36: float
    lut: float


_WIDTHS = (1, 2, 4, 9, 18, 36, 72)
_BLOCK_RAMS = (
    *(_Primitive(width, 16384 >> at, 129, bram36=0.5) for at, width in enumerate(_WIDTHS[:-1])),
    *(_Primitive(width, 32768 >> at, 257, bram36=1) for at, width in enumerate(_WIDTHS)),
)
_CASCADED = _Primitive(1, 65536, 513, bram36=2)
_LUT_RAMS = ((32, 6), (64, 3))
"""The words and bits of a cell of four LUTs. It costs 1, and up to 7 more by the bits in use."""


def _multiplexer_luts(ways: int) -> int:
    """The LUTs of a multiplexer of one bit. A LUT selects among four inputs."""
    return math.ceil((ways - 1) / 3)


@cache
def map_ram(ram: RamPlan, family: str) -> MappedRam:
    """The cheapest way to build a RAM in LUTs, if that is its style, or else in block RAM."""
    width, options = ram.width, []
    if ram.style == "distributed":
        for words, bits in _LUT_RAMS:
            rows = math.ceil(ram.depth / words)
            cells = rows * math.ceil(width / bits)
            mapped = MappedRam(0, 4 * cells + width * _multiplexer_luts(rows))
            options.append((cells + 7 * rows * width / bits + _steering_cost(width, rows), mapped))
    else:
        for block in (*_BLOCK_RAMS, _CASCADED) if family == "xc7" else _BLOCK_RAMS:
            rows, byte = math.ceil(ram.depth / block.depth), min(9, block.width)
            # Rows can share a block, since each of its bytes has a write enable.
            count = math.ceil(rows * math.ceil(width / byte) / (block.width // byte))
            mapped = MappedRam(count * block.bram36, width * _multiplexer_luts(rows))
            options.append((count * block.cost + _steering_cost(width, rows), mapped))
    return min(options)[1]


def _steering_cost(width: int, rows: int) -> float:
    return ((rows - 1) * width + rows) / 2 if rows > 1 else 0


def _small_rams(accelerator: Accelerator) -> list[tuple[int, RamPlan]]:
    """Each kind of RAM besides the two buffers, after how many there are of it."""
    a = accelerator
    return [
        (a.weight_decoder, plan_ram(8 * a.word_bytes + 1, _STAGING_WORDS)),
        (2 * a.outputs, plan_ram(ACCUMULATOR_BITS, a.accumulator_depth)),
        (a.lanes, plan_ram(32, TABLES * TABLE_ENTRIES)),
        (len(COUNTERS), plan_ram(32, LOG_ENTRIES)),
    ]


def _logic_luts(accelerator: Accelerator) -> float:
    a, word_bits = accelerator, 8 * accelerator.word_bytes
    in_dsps = a.outputs - a.lut_columns
    array = in_dsps * (a.inputs // 4 - 1) * _LUTS_PER_TREE_ADDER
    array += a.lut_columns * a.inputs * _LUTS_PER_MULTIPLIER
    array += a.twin_passes * a.outputs * (a.inputs * _LUTS_PER_TWIN_WEIGHT + _LUTS_PER_TREE_ADDER)
    # Each bank chooses its writer, and each reader its bank. A twin is also rotated and padded.
    readers = (3 + a.twin_passes) * _multiplexer_luts(a.activation_banks)
    twin = a.twin_passes * (_multiplexer_luts(a.word_bytes) + 2)
    crossbar = word_bits * (a.activation_banks + readers + twin)
    return (
        array
        + crossbar
        + a.outputs * _LUTS_PER_ACCUMULATOR
        + a.lanes * (_LUTS_PER_LANE + a.twin_lanes * _LUTS_PER_SHARED_LANE)
        + word_bits * (_LUTS_PER_WORD_BIT + a.weight_decoder * _LUTS_PER_DECODER_BIT)
        + _LUTS_FIXED
    )


def estimate(accelerator: Accelerator, part: Part) -> Estimate:
    """What `synthesize` is expected to find."""
    if part.family not in ("xc7", "xcup"):
        raise UsageError(
            f"resources are estimated for the families xc7 and xcup, and {part.name} is "
            f"{part.family}: name a board with one of those"
        )
    a, buffers = accelerator, plan_buffers(accelerator, part)
    rams = buffers.rams() + _small_rams(a)
    ram_luts = sum(count * map_ram(ram, "xc7").lut for count, ram in rams)
    in_blocks = [(count, ram) for count, ram in rams if ram.style == "block"]
    return Estimate(
        dsp=a.dsps,
        bram36=sum(count * map_ram(ram, part.family).bram36 for count, ram in in_blocks),
        uram=buffers.urams,
        lut=round(_logic_luts(a) + ram_luts),
    )
