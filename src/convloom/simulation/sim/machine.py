"""Runs the six instruction lists in an order that their tokens and queues allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from convloom.contract.hardware import Accelerator
from convloom.contract.isa import (
    TOKEN_UNITS,
    Compute,
    Fetch,
    Instruction,
    Output,
    Region,
    Store,
    Transfer,
    Unit,
)
from convloom.contract.layout import Bytes, block_coefficient_words
from convloom.contract.registers import Fault
from convloom.errors import DeviceError
from convloom.simulation.sim.datapath import Datapath
from convloom.simulation.sim.memory import Accessor


class HardwareFault(Exception):
    """A fault that the hardware also detects, and reports in its registers."""

    def __init__(self, fault: Fault, unit: Unit) -> None:
        self.fault, self.unit = fault, unit


class Machine:
    """Executes one frame. An instruction that could not be decoded is `None` in its list."""

    def __init__(
        self,
        accelerator: Accelerator,
        regions: dict[Region, Bytes],
        streams: Sequence[Sequence[Instruction | None]],
    ) -> None:
        self.finished = [0] * len(Unit)
        self._accelerator, self._streams = accelerator, streams
        self._datapath = Datapath(accelerator, regions)
        # Vector clocks: for each unit and count of its tokens, the tokens that those imply.
        self._implied = [[(0,) * len(TOKEN_UNITS)] for _ in Unit]
        self._known = [(0,) * len(TOKEN_UNITS) for _ in Unit]

    def run(self) -> Iterator[None]:
        """Execute the frame, pausing after each round of the units."""
        while waiting := [u for u in Unit if self.finished[u] < len(self._streams[u])]:
            if not [unit for unit in waiting if self._try(unit)]:
                stuck = (f"{u.name.lower()} instruction {self.finished[u]}" for u in waiting)
                raise DeviceError(f"deadlock: none can start of {', '.join(stuck)}")
            yield
        path = self._datapath
        if path.weights.words or path.coefficients.words or path.finished_sums:
            raise DeviceError("the frame leaves weights, coefficients or sums unused")

    def _ready(self, instruction: Instruction) -> bool:
        path = self._datapath
        if any(self.finished[unit] < n for unit, n in enumerate(instruction.tokens)):
            return False
        if isinstance(instruction, Compute):
            held = sum(map(len, path.finished_sums))
            fits = not held or held + instruction.slots <= self._accelerator.accumulator_depth
            return path.weights.words >= instruction.queue_words and (
                fits or not instruction.finish
            )
        if isinstance(instruction, Output):
            words = block_coefficient_words(self._accelerator) * (1 - instruction.same_coefficients)
            return bool(path.finished_sums) and path.coefficients.words >= words
        return True

    def _try(self, unit: Unit) -> bool:
        index = self.finished[unit]
        instruction = self._streams[unit][index]
        if instruction is None:
            raise HardwareFault(Fault.ILLEGAL_INSTRUCTION, unit)
        if not self._ready(instruction):
            return False
        if self._out_of_bounds(instruction):
            raise HardwareFault(Fault.OUT_OF_BOUNDS, unit)
        implied = [self._implied[other][n] for other, n in enumerate(instruction.tokens)]
        known = self._known[unit] = tuple(map(max, self._known[unit], *implied))
        try:
            self._execute(Accessor(unit, index + 1, known), instruction)
        except DeviceError as error:
            raise DeviceError(f"{unit.name.lower()} instruction {index}: {error}") from error
        self.finished[unit] += 1
        self._implied[unit].append(
            tuple(index + 1 if u == unit else n for u, n in enumerate(known))
        )
        return True

    def _out_of_bounds(self, instruction: Instruction) -> bool:
        dram = self._datapath.dram
        if isinstance(instruction, Fetch):
            return instruction.dram + instruction.words > len(dram[instruction.region].words)
        if not isinstance(instruction, Transfer):
            return False
        end = instruction.dram + (instruction.runs - 1) * instruction.dram_step + instruction.words
        read_only = instruction.region in (Region.PROGRAM, Region.INPUT)
        forbidden = isinstance(instruction, Store) and read_only
        return forbidden or end > len(dram[instruction.region].words)

    def _execute(self, accessor: Accessor, instruction: Any) -> None:
        path = self._datapath
        if accessor.unit is Unit.COMPUTE:
            path.compute(accessor, instruction)
        elif accessor.unit is Unit.OUTPUT:
            path.output(accessor, instruction)
        elif accessor.unit in (Unit.LOAD, Unit.STORE):
            path.transfer(accessor, instruction)
        else:
            queue = path.weights if accessor.unit is Unit.WEIGHTS else path.coefficients
            path.fetch(accessor, instruction, queue)
