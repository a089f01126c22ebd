"""The instruction set. Encoder, disassembler, gateware layouts and the manual derive from it.

Each unit runs its own list of instructions, in order, and earns a token for each one that it
finishes. An instruction's `after_*` fields say how many tokens other units must have earned
before it starts.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from convloom.errors import CompileError, DeviceError

ISA_VERSION = 2
OPCODE_BITS = 4
TOKEN_BITS = 20
CHIP_BITS = 20
"""A word address in the activation buffer."""
DRAM_BITS = 28
"""A word offset in a region."""
BYTE_BITS = 24
"""A byte address or coordinate in the activation buffer."""
COUNT_BITS = 12
TABLES = 2
"""Activation tables on chip: one can be loaded while the other is in use."""
MOST_HISTORY = 2
"""How many earlier words of a row the array's delay line holds."""
STREAM_ALIGNMENT_BYTES = 512
"""A unit's list starts at a multiple of this."""


class Unit(IntEnum):
    """The units that work at the same time."""

    LOAD = 0
    COMPUTE = 1
    OUTPUT = 2
    STORE = 3
    WEIGHTS = 4
    COEFFICIENTS = 5


TOKEN_UNITS = (Unit.LOAD, Unit.COMPUTE, Unit.OUTPUT, Unit.STORE)
"""The units that others wait for by token. The last two feed queues, which order themselves."""


ORDERED_WRITERS = (Unit.LOAD, Unit.OUTPUT)
"""Units that need no token to overwrite what their own earlier instructions read or wrote."""


class Region(IntEnum):
    """The buffers in DRAM."""

    PROGRAM = 0
    SCRATCH = 1
    INPUT = 2
    OUTPUT = 3


class Start(IntEnum):
    """What a compute instruction does with the sums that the one before it left."""

    ZERO = 0
    KEEP = 1
    SHIFT = 2


class Mode(IntEnum):
    """How the array combines its inputs."""

    DENSE = 0
    DIAGONAL = 1
    MAX = 2
    WIDE_MAX = 3


def _bits(bits: int, meaning: str, *, signed: bool = False, least: int = 0) -> Any:
    """Declare a field. One with a `least` value is a count, and defaults to it."""
    return field(default=least, metadata={"spec": (bits, signed, least, meaning)})


@dataclass(frozen=True)
class Field:
    """Where a field lies in its instruction."""

    name: str
    offset_bits: int
    bits: int
    signed: bool
    least: int
    meaning: str

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value."""
        if self.signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return self.least, (1 << self.bits) - 1


@dataclass(frozen=True)
class Instruction:
    """The fields that every instruction has, after its opcode."""

    OPCODE: ClassVar[int]
    SIZE_BYTES: ClassVar[int] = 32

    after_load: int = _bits(TOKEN_BITS, "loads that must have finished")
    after_compute: int = _bits(TOKEN_BITS, "compute instructions that must have finished")
    after_output: int = _bits(TOKEN_BITS, "output instructions that must have finished")
    after_store: int = _bits(TOKEN_BITS, "stores that must have been answered")

    @property
    def tokens(self) -> tuple[int, int, int, int]:
        """What it waits for, in the order of `TOKEN_UNITS`."""
        return self.after_load, self.after_compute, self.after_output, self.after_store


@dataclass(frozen=True)
class Transfer(Instruction):
    """Moves `runs` runs of `words` words between DRAM and the activation buffer."""

    region: int = _bits(2, "0 program, 1 scratch, 2 input, 3 output")
    dram: int = _bits(DRAM_BITS, "the first word in the region")
    dram_step: int = _bits(DRAM_BITS, "words from one run to the next in DRAM")
    chip: int = _bits(CHIP_BITS, "the first word on chip")
    chip_step: int = _bits(CHIP_BITS, "words from one run to the next on chip")
    words: int = _bits(CHIP_BITS, "words in a run", least=1)
    runs: int = _bits(16, "runs", least=1)


@dataclass(frozen=True)
class Load(Transfer):
    """Copies from DRAM to the activation buffer, or to the activation tables."""

    OPCODE = 1

    table: int = _bits(1, "write the activation tables instead of the buffer")


@dataclass(frozen=True)
class Store(Transfer):
    """Copies from the activation buffer to the scratch or the output region."""

    OPCODE = 2


@dataclass(frozen=True)
class Fetch(Instruction):
    """Appends words from DRAM to the unit's queue."""

    OPCODE = 3

    region: int = _bits(2, "0 program, 1 scratch, 2 input, 3 output")
    dram: int = _bits(DRAM_BITS, "the first word")
    words: int = _bits(CHIP_BITS, "words", least=1)
    packed_blocks: int = _bits(CHIP_BITS, "if not 0, the words unpack to this many weight blocks")


@dataclass(frozen=True)
class Compute(Instruction):
    """For each channel block and kernel tap, loads weights and streams the pixels past them.

    The word for a pixel is read at byte `base + block * block_step + y + x`, aligned or not.
    A byte whose `y` or `x` lies outside its limit is replaced from the pad word. A `twin` pass adds
    the products of a second word, which has weights and a pad word of its own. With `history`, each
    row starts that many words early, and a pixel also takes the words that came before its own.
    """

    OPCODE = 4
    SIZE_BYTES = 64

    mode: int = _bits(2, "0 dense, 1 diagonal, 2 maximum, 3 maximum of high and low word pairs")
    start: int = _bits(2, "the sums so far: 0 dropped, 1 kept, 2 shifted right by 8")
    finish: int = _bits(1, "hand the sums to the output stage")
    padded: int = _bits(1, "a pad word precedes each channel block's weights")
    unsigned: int = _bits(1, "the bytes are pixels: flip their top bits")
    weight_words: int = _bits(8, "words a tap: one for each column, or each diagonal", least=1)
    base: int = _bits(BYTE_BITS, "the byte at which the first channel block starts")
    blocks: int = _bits(COUNT_BITS, "channel blocks", least=1)
    block_step: int = _bits(BYTE_BITS, "bytes from one channel block to the next")
    y: int = _bits(BYTE_BITS, "the first row, in bytes from the block's start", signed=True)
    y_limit: int = _bits(BYTE_BITS - 1, "rows from this byte on are padding")
    x: int = _bits(BYTE_BITS, "the first column, in bytes from the row's start", signed=True)
    x_limit: int = _bits(BYTE_BITS - 1, "bytes of a row from this one on are padding")
    kernel_rows: int = _bits(COUNT_BITS, "kernel rows", least=1)
    kernel_row_step: int = _bits(BYTE_BITS - 1, "what each adds to `y`")
    kernel_columns: int = _bits(COUNT_BITS, "kernel columns", least=1)
    kernel_column_step: int = _bits(BYTE_BITS - 1, "what each adds to `x`")
    rows: int = _bits(COUNT_BITS, "output rows", least=1)
    row_step: int = _bits(BYTE_BITS - 1, "what each adds to `y`")
    columns: int = _bits(COUNT_BITS, "output columns", least=1)
    column_step: int = _bits(BYTE_BITS - 1, "what each adds to `x`")
    history: int = _bits(2, "earlier words of its row that a pixel takes too, in diagonal mode")
    twin: int = _bits(1, "each pass reads a second word for each pixel")
    twin_step: int = _bits(BYTE_BITS, "bytes from the first word's address to the second's")
    twin_y: int = _bits(BYTE_BITS - 1, "what the second word adds to `y`, to find its padding")
    twin_x: int = _bits(BYTE_BITS - 1, "what it adds to `x`")

    @property
    def passes(self) -> int:
        """How many sets of weights it uses."""
        return self.blocks * self.kernel_rows * self.kernel_columns

    @property
    def slots(self) -> int:
        """The accumulators that it uses in each column."""
        return self.rows * self.columns * (2 if self.mode == Mode.WIDE_MAX else 1)

    @property
    def reads(self) -> int:
        """The cycles in which a pass streams pixels."""
        return self.slots + self.rows * self.history

    @property
    def pass_words(self) -> int:
        """The weight words of one pass."""
        return self.weight_words * (1 + self.history) * (1 + self.twin)

    @property
    def queue_words(self) -> int:
        """What it takes from the weight queue."""
        return self.passes * self.pass_words + self.blocks * self.padded * (1 + self.twin)

    @property
    def last_y(self) -> int:
        """The greatest `y` of its loops, which must fit that field too."""
        taps = (self.kernel_rows - 1) * self.kernel_row_step
        return self.y + self.twin_y + taps + (self.rows - 1) * self.row_step

    @property
    def last_x(self) -> int:
        """The greatest `x` of its loops, which must fit that field too."""
        taps = (self.kernel_columns - 1) * self.kernel_column_step
        return self.x + self.twin_x + taps + (self.columns + self.history - 1) * self.column_step


@dataclass(frozen=True)
class Output(Instruction):
    """Requantizes one channel block of finished sums into the activation buffer.

    It takes a coefficient record for each of the block's channels from their queue. Unless it
    releases the sums, it may use fewer pixels than there are.
    """

    OPCODE = 5

    block: int = _bits(4, "which channel block of the array's columns")
    release: int = _bits(1, "this is the last use of these sums")
    wide: int = _bits(1, "write 16 bits: a word of high bytes, then one of low bytes")
    table: int = _bits(2, "0 to activate by the slope, or else by table 1 or table 2")
    residual: int = _bits(1, "add a residual")
    residual_wide: int = _bits(1, "the residual has 16 bits")
    residual_first: int = _bits(1, "add it before the activation")
    residual_multiplies: int = _bits(1, "multiply by it, in place of the activation")
    scaled_table: int = _bits(1, "the table has tails, and the slope multiplies its result")
    same_coefficients: int = _bits(1, "keep the last ones; only with as many lanes as rows")
    mark: int = _bits(1, "a layer ends here: log the counters")
    rows: int = _bits(COUNT_BITS, "rows", least=1)
    columns: int = _bits(COUNT_BITS, "columns", least=1)
    chip: int = _bits(CHIP_BITS, "the first pixel's word")
    row_step: int = _bits(CHIP_BITS, "words from one row to the next")
    column_step: int = _bits(COUNT_BITS, "words from one column to the next")
    residual_chip: int = _bits(CHIP_BITS, "the residual's first word")
    residual_row_step: int = _bits(CHIP_BITS, "words from one of its rows to the next")
    residual_column_step: int = _bits(COUNT_BITS, "words from one of its columns to the next")


INSTRUCTIONS: dict[Unit, type[Instruction]] = {
    Unit.LOAD: Load,
    Unit.COMPUTE: Compute,
    Unit.OUTPUT: Output,
    Unit.STORE: Store,
    Unit.WEIGHTS: Fetch,
    Unit.COEFFICIENTS: Fetch,
}

AnyInstruction = TypeVar("AnyInstruction", bound=Instruction)


def _place_fields(kind: type[Instruction]) -> tuple[Field, ...]:
    placed, offset = [], OPCODE_BITS
    for declared in fields(kind):
        placed.append(Field(declared.name, offset, *declared.metadata["spec"]))
        offset += placed[-1].bits
    assert offset <= 8 * kind.SIZE_BYTES
    return tuple(placed)


_KINDS: list[type[Instruction]] = [Instruction, Transfer, *INSTRUCTIONS.values()]
_FIELDS = {kind: _place_fields(kind) for kind in _KINDS}


def fields_of(kind: type[Instruction]) -> tuple[Field, ...]:
    """The fields of an instruction, from its least significant bit up, after the opcode."""
    return _FIELDS[kind]


def encode(instruction: Instruction) -> bytes:
    """The instruction's bytes, little-endian. A value that its field cannot hold is refused."""
    bits = instruction.OPCODE
    for spec in fields_of(type(instruction)):
        value = int(getattr(instruction, spec.name))
        low, high = spec.limits
        if not low <= value <= high:
            raise CompileError(
                f"{type(instruction).__name__.lower()}.{spec.name} would be {value}, "
                f"outside the instruction set's {low} to {high}"
            )
        bits |= (value & (1 << spec.bits) - 1) << spec.offset_bits
    return bits.to_bytes(instruction.SIZE_BYTES, "little")


def decode(kind: type[AnyInstruction], encoded: bytes) -> AnyInstruction:
    """The inverse of `encode`. It refuses what the hardware calls an illegal instruction."""
    bits = int.from_bytes(encoded, "little")
    opcode = bits & (1 << OPCODE_BITS) - 1
    if opcode != kind.OPCODE:
        raise DeviceError(f"opcode {opcode} is no {kind.__name__.lower()} instruction")
    values = {}
    for spec in fields_of(kind):
        value = bits >> spec.offset_bits & (1 << spec.bits) - 1
        if value < spec.least:
            raise DeviceError(f"{kind.__name__.lower()}.{spec.name} is zero")
        values[spec.name] = value - (1 << spec.bits if value > spec.limits[1] else 0)
    return kind(**values)


def disassemble(instruction: Instruction) -> str:
    """One line of text, which leaves out the fields that have their default."""
    values = [
        f"{spec.name}={int(value)}"
        for spec in fields_of(type(instruction))
        if (value := getattr(instruction, spec.name)) != spec.least
    ]
    return " ".join([type(instruction).__name__.lower(), *values])
