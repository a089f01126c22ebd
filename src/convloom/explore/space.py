"""The designs that fit a board's part."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from convloom.boards.estimate import Estimate, estimate
from convloom.contract.hardware import Accelerator, Board
from convloom.errors import UsageError

_INPUTS = (8, 16, 32)
_MOST_OUTPUTS = 128
_LANES = (2, 4, 8, 16, 32)
_DEPTHS = (512, 64)
"""Accumulator depths: 512 fills a block RAM, and 64 needs none."""
_ACTIVATION_BYTES = sorted(
    {size for power in range(10, 23) for size in (4 << power, 5 << power, 6 << power)}, reverse=True
)
_SMALLER_BUFFERS = (2, 4)


class Space:
    """The design space for a board's part. Ports and the decoder keep the board's values."""

    def __init__(self, board: Board) -> None:
        self._base, self._part = board.accelerator, board.part

    def resources(self, design: Accelerator) -> Estimate:
        """A design's estimated resources."""
        return estimate(design, self._part)

    def size(self, design: Accelerator) -> float:
        """A design's size as one number: the sum of its fractions of the part's resources."""
        return sum(self.resources(design).shares(self._part))

    def fits(self, design: Accelerator) -> bool:
        """Whether the estimated resources fit the part."""
        return self.resources(design).fits(self._part)

    def shapes(self) -> list[Accelerator]:
        """Each array and output stage that fits, with the largest buffers that fit beside it."""
        found = []
        for inputs, lanes, twin_passes in product(_INPUTS, _LANES, (0, 1)):
            for outputs in range(inputs, _MOST_OUTPUTS + 1, inputs):
                shape = {"inputs": inputs, "outputs": outputs, "lanes": lanes}
                banks = max(self._base.activation_banks, 4 * twin_passes)
                shape |= {"twin_passes": twin_passes, "activation_banks": banks}
                options = (
                    self._changed(self._base, **shape, accumulator_depth=depth, **_buffers(size))
                    for depth in _DEPTHS
                    for size in _ACTIVATION_BYTES
                )
                if largest := next(filter(None, options), None):
                    found.append(largest)
        return found

    def shrunk(self, design: Accelerator) -> list[Accelerator]:
        """The same array with smaller buffers."""
        whole = 1 << (design.activation_bytes - 1).bit_length()
        options = (self._changed(design, **_buffers(whole // by)) for by in _SMALLER_BUFFERS)
        return list(filter(None, options))

    def neighbours(self, design: Accelerator) -> Iterator[Accelerator]:
        """One parameter halved or doubled, as it is and with the spare RAM for activations.

        Those that are likeliest to be faster come first.
        """
        steps = [
            {name: int(getattr(design, name) * factor)}
            for factor in (2, 0.5)
            for name in ("weight_bytes", "accumulator_depth", "lanes")
        ]
        for step in ({}, *steps):
            options = (self._changed(design, **step, activation_bytes=s) for s in _ACTIVATION_BYTES)
            if largest := next(filter(None, options), None):
                yield largest
        for step in ({"activation_bytes": design.activation_bytes // 2}, *steps[3:]):
            if smaller := self._changed(design, **step):
                yield smaller

    def _changed(self, design: Accelerator, **changes: int) -> Accelerator | None:
        """The design with these changes, or None if it is invalid or does not fit.

        A column is as fast in LUTs as in DSPs, and lanes as fast with shared multipliers as with
        their own. Both cost LUTs, so only a lack of DSPs brings them in: first the sharing.
        """
        try:
            design = replace(design, **changes, lut_columns=0, twin_lanes=0)
            if design.dsps > self._part.dsp:
                design = replace(design, twin_lanes=design.twin_passes)
            lacking = max(0, design.dsps - self._part.dsp)
            design = replace(design, lut_columns=2 * -(-lacking // design.inputs))
        except UsageError:
            return None
        return design if self.fits(design) else None


def _buffers(activation_bytes: int) -> dict[str, int]:
    """Buffer sizes, with a weight queue of about a quarter of the activation buffer."""
    return {
        "activation_bytes": activation_bytes,
        "weight_bytes": (1 << activation_bytes.bit_length()) // 8,
    }
