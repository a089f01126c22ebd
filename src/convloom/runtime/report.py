"""What the accelerator's counters say about a frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from typing import Any

from convloom.contract.hardware import Board
from convloom.contract.registers import LOG_ENTRIES
from convloom.contract.segment import LayerSummary, Segment
from convloom.graph.core import Node


@dataclass(frozen=True)
class Counters:
    """The registers of `contract.registers.COUNTERS`, over some stretch of a frame."""

    cycles: int
    busy: int
    wait_input: int
    wait_weights: int
    wait_output: int
    read_words: int
    write_words: int


@dataclass(frozen=True)
class Measurement:
    """One run of a segment. `stages` stops where the hardware's log is full."""

    total: Counters
    stages: tuple[Counters, ...]


def logged_stages(segment: Segment) -> int:
    """How many entries of the hardware's log a segment fills."""
    return min(len(segment.stages()), LOG_ENTRIES)


def measurement(segment: Segment, rows: Sequence[Sequence[int]]) -> Measurement:
    """From the counters' registers, in the first row, and from their log, in the others."""
    total, *log = rows[: 1 + logged_stages(segment)]
    if log and len(log) == len(segment.stages()):
        log[-1] = total  # What follows the last layer's output stage is that layer's own stores.
    stages = (
        Counters(*((after - before) % (1 << 32) for before, after in zip(*ends, strict=True)))
        for ends in pairwise([[0] * len(total), *log])
    )
    return Measurement(Counters(*total), tuple(stages))


@dataclass(frozen=True)
class Figures:
    """The cost of a layer or a frame."""

    cycles: int
    macs: int
    """Those on the accelerator."""
    utilisation: float
    """`macs` as a fraction of what the array could have done in `cycles`."""
    dram_read_bytes: int
    dram_write_bytes: int
    busy_cycles: int
    wait_input_cycles: int
    wait_weights_cycles: int
    wait_output_cycles: int


@dataclass(frozen=True)
class LayerReport(Figures):
    """From the end of the layer before to the end of this one.

    Layers overlap, so the traffic includes weights that are fetched ahead for the next ones. Layers
    that run in strips are counted together, and each is given its share of their arithmetic.
    """

    name: str
    kind: str
    plan: str


@dataclass(frozen=True)
class Report(Figures):
    """One frame, summed over its segments. Work on the host is named, and not timed."""

    board: str
    clock_mhz: float
    """The board file's assumption."""
    peak_macs_per_cycle: int
    segments: int
    """How many start commands a frame takes."""
    host_ops: tuple[str, ...]
    """The operator of each node that ran on the host."""
    host_nodes: tuple[str, ...]
    layers: tuple[LayerReport, ...]
    """Layers that the hardware's log has no room for share their segment's last row."""

    @property
    def milliseconds(self) -> float:
        """The cycles at the assumed clock."""
        return self.cycles / self.clock_mhz / 1000

    def as_dict(self) -> dict[str, Any]:
        """Every figure, ready for JSON."""
        return asdict(self) | {
            "milliseconds": self.milliseconds,
            "host_ops": list(self.host_ops),
            "host_nodes": list(self.host_nodes),
            "layers": [asdict(layer) for layer in self.layers],
        }


def make_report(
    board: Board, runs: Sequence[tuple[Segment, Measurement]], host_nodes: Sequence[Node]
) -> Report:
    """The report of a frame whose segments were measured so."""
    macs = sum(layer.macs for segment, _ in runs for layer in segment.layers)
    return Report(
        **_figures(board, _sum([measured.total for _, measured in runs]), macs),
        board=board.name,
        clock_mhz=board.clock_mhz,
        peak_macs_per_cycle=board.accelerator.macs_per_cycle,
        segments=len(runs),
        host_ops=tuple(type(node.op).__name__ for node in host_nodes),
        host_nodes=tuple(node.name for node in host_nodes),
        layers=tuple(row for run in runs for row in _rows(board, *run)),
    )


def _sum(counters: Sequence[Counters]) -> dict[str, int]:
    return {name: sum(getattr(c, name) for c in counters) for name in Counters.__annotations__}


def _shared(counters: Counters, layers: Sequence[LayerSummary]) -> Iterator[dict[str, int]]:
    """Whole numbers for each layer, which add up to the stage's."""
    edges = [0.0, *accumulate(layer.share for layer in layers[:-1]), 1.0]
    for low, high in pairwise(edges):
        yield {name: round(n * high) - round(n * low) for name, n in asdict(counters).items()}


def _rows(board: Board, segment: Segment, measured: Measurement) -> list[LayerReport]:
    rows = [
        LayerReport(
            **_figures(board, own, layer.macs),
            name=layer.name,
            kind=layer.kind,
            plan=layer.plan,
        )
        for layers, counters in zip(segment.stages(), measured.stages, strict=False)
        for layer, own in zip(layers, _shared(counters, layers), strict=True)
    ]
    if rest := segment.layers[len(rows) :]:
        logged = _sum(measured.stages)
        left = {name: total - logged[name] for name, total in asdict(measured.total).items()}
        rows.append(
            LayerReport(
                **_figures(board, left, sum(layer.macs for layer in rest)),
                name=rest[0].name if len(rest) == 1 else f"{rest[0].name} to {rest[-1].name}",
                kind="unlogged",
                plan=f"the {len(rest)} layers beyond the hardware's log",
            )
        )
    return rows


def _figures(board: Board, counters: dict[str, int], macs: int) -> dict[str, Any]:
    accelerator, cycles = board.accelerator, counters["cycles"]
    return {
        "cycles": cycles,
        "macs": macs,
        "utilisation": macs / (cycles * accelerator.macs_per_cycle) if cycles else 0.0,
        "dram_read_bytes": counters["read_words"] * accelerator.word_bytes,
        "dram_write_bytes": counters["write_words"] * accelerator.word_bytes,
        "busy_cycles": counters["busy"],
        "wait_input_cycles": counters["wait_input"],
        "wait_weights_cycles": counters["wait_weights"],
        "wait_output_cycles": counters["wait_output"],
    }
