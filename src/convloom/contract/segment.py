"""Segments: the parts of a network that the accelerator runs, each from one start command."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from convloom.contract.isa import INSTRUCTIONS, Instruction, Unit, decode, disassemble
from convloom.contract.layout import Bytes, MapLayout


@dataclass(frozen=True)
class Port:
    """A tensor that the host writes to the input region or reads from the output region."""

    tensor: str
    offset_bytes: int
    layout: MapLayout


@dataclass(frozen=True)
class Stream:
    """Where one unit's instructions lie in the program region."""

    offset_bytes: int
    count: int


@dataclass(frozen=True)
class LayerSummary:
    """One layer of a segment."""

    name: str
    kind: str
    macs: int
    plan: str
    """The tiling and memory placement that the compiler chose, as text."""
    ends: tuple[int, ...]
    """For each `Unit`, how many instructions it has run once this layer is done. Layers that run in
    strips take turns, and all their instructions count as the last one's."""
    share: float = 1.0
    """For a layer that runs in strips: its share of the work that it and the rest of them do."""


@dataclass(frozen=True, eq=False)
class Segment:
    """Instructions and constants, and the buffers that they need."""

    nodes: tuple[str, ...]
    """The outputs of its nodes, which are adjacent in the quantized graph."""
    image: Bytes
    """The whole program region."""
    streams: tuple[Stream, ...]
    """One for each `Unit`."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    input_bytes: int
    output_bytes: int
    scratch_bytes: int
    layers: tuple[LayerSummary, ...]

    def instructions(self, unit: Unit) -> list[Instruction]:
        """One unit's instructions, decoded."""
        kind, stream = INSTRUCTIONS[unit], self.streams[unit]
        encoded = self.image[stream.offset_bytes :][: stream.count * kind.SIZE_BYTES]
        return [decode(kind, row.tobytes()) for row in encoded.reshape(-1, kind.SIZE_BYTES)]

    def stages(self) -> list[list[LayerSummary]]:
        """The layers, with those that run in strips together. Each stage writes an entry of the
        counter log as it ends."""
        stages: list[list[LayerSummary]] = [[]]
        starts = [(0,) * len(Unit), *(layer.ends for layer in self.layers)]
        for start, layer in zip(starts, self.layers, strict=False):
            stages[-1].append(layer)
            if layer.share == 1 or layer.ends != start:
                stages.append([])
        return list(filter(None, stages))

    def layer_of(self, unit: Unit, index: int) -> LayerSummary:
        """The layer to which an instruction belongs."""
        return next((layer for layer in self.layers if index < layer.ends[unit]), self.layers[-1])

    def disassemble(self) -> Iterator[str]:
        """A listing by layer and unit, with each instruction's byte offset and number."""
        decoded = [self.instructions(unit) for unit in Unit]
        starts = (0,) * len(Unit)
        for layer in self.layers:
            yield f"; {layer.name}: {layer.plan}"
            for unit in Unit:
                size = INSTRUCTIONS[unit].SIZE_BYTES
                for index in range(starts[unit], layer.ends[unit]):
                    offset = self.streams[unit].offset_bytes + index * size
                    text = disassemble(decoded[unit][index])
                    yield f"{offset:08x} {unit.name.lower():>12} {index:<6} {text}"
            starts = layer.ends
