"""What each RAM of a design is built from on a part, and how many cycles a read takes there.

The gateware, the timing model and the resource counts all follow this plan. Programs do not depend
on it: their tokens order every access, whatever the latencies.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from convloom.contract.hardware import Accelerator, Part

RAM_LATENCY = 2
"""Of a RAM that is one block deep: its own register, and one after it."""

_BLOCK_WORDS = 4096
"""The depth of a URAM, and of the deepest shape that uses all of a block RAM's bits."""
_URAM_BITS = 72
_LONGEST_CASCADE = 8
_DEEPEST_LUT_RAM_WORDS = 64
_URAM_BEYOND_WORDS = 1024
"""A shallower RAM would leave most of each URAM empty."""
_WEIGHT_SLACK_CYCLES = 6
"""Weights reach the array with the pixels, which pass this many more stages around their RAM."""

Style = Literal["distributed", "block", "ultra"]


@dataclass(frozen=True)
class RamPlan:
    """One RAM. `style` and `cascade_height` are the values of Vivado's attributes."""

    width: int
    depth: int
    style: Style
    cascade_height: int
    latency: int
    """Cycles from a read's address to its data."""

    @property
    def urams(self) -> int:
        """As Vivado builds it: a whole matrix for each 72 bits, with no URAM shared by rows."""
        whole = math.ceil(self.depth / _BLOCK_WORDS) * math.ceil(self.width / _URAM_BITS)
        return whole if self.style == "ultra" else 0


def plan_ram(width: int, depth: int, *, ultra: bool = False) -> RamPlan:
    """A RAM in URAM if `ultra`, else in LUTs or block RAM by its depth."""
    blocks = math.ceil(depth / _BLOCK_WORDS)
    rows, columns = min(blocks, _LONGEST_CASCADE), math.ceil(blocks / _LONGEST_CASCADE)
    if ultra:
        # UG901, "Pipelining the RAM": an output register for each row and column of the matrix.
        return RamPlan(width, depth, "ultra", rows, 1 + rows + columns)
    style: Style = "block" if depth > _DEEPEST_LUT_RAM_WORDS else "distributed"
    # Blocks that are stacked need a register after the choice among them, besides their own.
    return RamPlan(width, depth, style, rows, RAM_LATENCY + (blocks > 1))


@dataclass(frozen=True)
class BufferPlan:
    """The large memories: the activation buffer, of several equal RAMs, and the weight queue."""

    activation_rams: int
    activations: RamPlan
    weights: RamPlan
    packs_weights: bool
    """Whether two weights fit a multiplier's operand. They take 25 bits, and an ECP5's has 18."""

    def rams(self) -> list[tuple[int, RamPlan]]:
        """Each kind of RAM, after how many there are of it."""
        return [(self.activation_rams, self.activations), (1, self.weights)]

    @property
    def urams(self) -> int:
        """All that the design takes, since no other RAM is deep enough for URAM."""
        return sum(count * ram.urams for count, ram in self.rams())


def plan_buffers(accelerator: Accelerator, part: Part) -> BufferPlan:
    """Gives the part's URAMs to either buffer or both, whichever spares the most block RAM."""
    a = accelerator
    bank_words = a.activation_words // a.activation_banks
    # A RAM for each part of a word lets the output unit rewrite one while it reads another.
    count = a.activation_banks * a.inputs // a.lanes
    options = (
        BufferPlan(count, *rams, part.family != "ecp5")
        for rams in product(
            _choices(8 * a.lanes, bank_words), _choices(8 * a.word_bytes, a.weight_words)
        )
    )
    available = part.uram if part.family == "xcup" else 0
    plan = max((each for each in options if each.urams <= available), key=_bits_in_uram)
    latency = max(plan.activations.latency, plan.weights.latency - _WEIGHT_SLACK_CYCLES)
    return replace(plan, activations=replace(plan.activations, latency=latency))


def _choices(width: int, depth: int) -> list[RamPlan]:
    deep = depth > _URAM_BEYOND_WORDS
    return [plan_ram(width, depth, ultra=ultra) for ultra in (False, True)[: 1 + deep]]


def _bits_in_uram(plan: BufferPlan) -> int:
    return sum(count * ram.width * ram.depth for count, ram in plan.rams() if ram.urams)
