"""The parameters from which an accelerator is generated, and the board around it."""

from __future__ import annotations

from dataclasses import dataclass

from convloom.errors import UsageError

PORTS = 2
BURST_BEATS = 16
"""The longest AXI3 burst."""


@dataclass(frozen=True)
class Accelerator:
    """One generated design. A program runs only on the parameters it was compiled for."""

    inputs: int
    """Rows of the array. A *word* is this many bytes: one pixel of that many channels."""
    outputs: int
    """Columns of the array."""
    lut_columns: int
    """How many of the columns are built from LUTs; the others share a DSP between two."""
    lanes: int
    """Channels that the output stage finishes in a cycle."""
    accumulator_depth: int
    """Pixels that can stream past one set of weights."""
    activation_bytes: int
    activation_banks: int
    weight_bytes: int
    port_bytes: int
    address_bits: int
    weight_decoder: int = 0
    """1 to build the decoder of compressed weights, 0 to leave it out."""
    twin_passes: int = 0
    """1 to run the array on a second clock of twice the rate, and take two words a cycle."""
    twin_lanes: int = 0
    """1 to run the output stage's multipliers on that clock too, each for two lanes."""

    def __post_init__(self) -> None:
        def need(holds: bool, name: str, rule: str) -> None:
            if not holds:
                raise UsageError(f"{name} is {getattr(self, name)}, but must be {rule}")

        def power_of_two(name: str, low: int, high: int) -> None:
            value = getattr(self, name)
            rule = f"a power of two from {low} to {high}"
            need(low <= value <= high and value & value - 1 == 0, name, rule)

        power_of_two("inputs", 8, 32)
        need(
            0 < self.outputs <= 128 and self.outputs % self.inputs == 0,
            "outputs",
            "a multiple of inputs, up to 128",
        )
        need(
            0 <= self.lut_columns <= self.outputs and self.lut_columns % 2 == 0,
            "lut_columns",
            "even, and at most outputs",
        )
        power_of_two("lanes", 2, self.inputs)
        power_of_two("accumulator_depth", 16, 2048)
        power_of_two("activation_banks", 2, 16)
        stripe = self.inputs * self.activation_banks
        need(
            128 * self.inputs <= self.activation_bytes <= 1 << 22
            and self.activation_bytes % stripe == 0,
            "activation_bytes",
            f"a multiple of {stripe} from {128 * self.inputs} to {1 << 22}",
        )
        power_of_two("weight_bytes", 64 * self.inputs, 1 << 22)
        power_of_two("port_bytes", max(4, self.inputs // 4), self.inputs)
        need(32 <= self.address_bits <= 64, "address_bits", "from 32 to 64")
        need(self.weight_decoder in (0, 1), "weight_decoder", "0 or 1")
        need(self.twin_passes in (0, 1), "twin_passes", "0 or 1")
        need(self.twin_lanes in (0, self.twin_passes), "twin_lanes", "0, or 1 with twin_passes")
        need(
            self.activation_banks >= 4 * self.twin_passes,
            "activation_banks",
            "at least 4 with twin_passes",
        )

    @property
    def word_bytes(self) -> int:
        """The unit in which memory is addressed and moved."""
        return self.inputs

    @property
    def macs_per_cycle(self) -> int:
        """The peak of the array, in a cycle of the bus clock."""
        return self.inputs * self.outputs * (1 + self.twin_passes)

    @property
    def dsps(self) -> int:
        """The multipliers of the array, two columns to each, and three for each output lane."""
        in_array = self.inputs * (self.outputs - self.lut_columns) // 2
        return in_array + 3 * self.lanes // (1 + self.twin_lanes)

    def history_row(self, column: int, age: int) -> int:
        """The row on which a column of a diagonal takes its channel from `age` words ago."""
        return (column + age * self.inputs // 4) % self.inputs

    def twins_fit(self, step_bytes: int, *, aligned: bool) -> bool:
        """Whether two reads this far apart never share a bank. An unaligned one takes two."""
        if not self.twin_passes:
            return False
        stripe = self.activation_banks * self.word_bytes
        least = self.word_bytes * (1 if aligned else 2)
        return least <= step_bytes % stripe <= stripe - least

    @property
    def activation_words(self) -> int:
        """The size of the activation buffer."""
        return self.activation_bytes // self.word_bytes

    @property
    def weight_words(self) -> int:
        """The size of the weight queue."""
        return self.weight_bytes // self.word_bytes

    @property
    def burst_words(self) -> int:
        """The longest burst. None crosses a multiple of this, and so none crosses 4 KB."""
        return BURST_BEATS * self.port_bytes // self.word_bytes


@dataclass(frozen=True)
class MemoryModel:
    """The DRAM against which cycles are counted."""

    latency_cycles: int
    bytes_per_cycle: float
    """Over all ports, both ways."""
    block_bytes: int
    """A burst is charged for every aligned block of this size that it touches."""


@dataclass(frozen=True)
class Part:
    """An FPGA and what it holds."""

    name: str
    family: str
    """`xc7`, `xcup` or `ecp5`."""
    lut: int
    bram36: int
    uram: int
    dsp: int


@dataclass(frozen=True)
class Board:
    """Everything that a board file says."""

    name: str
    clock_mhz: float
    """Assumed: no design has been through a vendor's place and route."""
    part: Part
    memory: MemoryModel
    accelerator: Accelerator
