"""Counts cycles on the RTL at full size, and checks every run against the reference."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import designs
import networks
import numpy as np
from exactness import exact_reports

import convloom
from convloom.compiler import compile_graph
from convloom.graph.ops.integer import IntConv


class Case(NamedTuple):
    """A row of the table. `traced` also compares every inner tensor on the RTL, in a second run."""

    network: str
    board: str
    precision: str = "int8"
    traced: bool = False
    packing: bool = True

    @property
    def name(self) -> str:
        """How `--only` finds it."""
        return f"{self.network}.{self.board}.{self.precision}" + ".unpacked" * (not self.packing)


FLAGSHIPS = ("resnet50", "yolov2", "mobilenetv2")
_DETECTORS = ("yolov2", "yolov3-tiny", "yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl")
CASES = (
    Case("resnet50", "pynq-z2", traced=True),
    Case("mobilenetv2", "pynq-z2", traced=True),
    *(Case(n, board) for board in ("kv260", "kv260-small", "zcu102") for n in FLAGSHIPS[:2]),
    Case("yolov2", "kv260", "int16"),
    *(Case("mobilenetv2", board, traced=True) for board in ("kv260", "kv260-small")),
    Case("yolo-fastest-1.1", "kv260", traced=True),
    *(Case(network, designs.SINGLE_CLOCK) for network in FLAGSHIPS),
    *(
        Case(n, "pynq-z2", precision)
        for n in _DETECTORS
        for precision in ("int8", "mixed", "int16")
    ),
    Case("resnet50-pruned", "pynq-z2"),
    Case("resnet50-pruned", "pynq-z2", packing=False),
)


def lower_bound(program: convloom.Program) -> int:
    """The longer of the array at its peak on every byte product, and one read of every weight."""
    graph, board = program.graph, program.board
    products = weight_bytes = 0
    for node in graph.nodes:
        if isinstance(node.op, IntConv):
            input_bytes = np.dtype(graph.types[node.inputs[0]].dtype).itemsize
            products += graph.macs(node) * node.op.weight.itemsize * input_bytes
            weight_bytes += node.op.weight.nbytes
    array = products / board.accelerator.macs_per_cycle
    return round(max(array, weight_bytes / board.memory.bytes_per_cycle))


def measure(data: Path, case: Case) -> dict[str, Any]:
    """The figures of one case. Any difference between back ends raises."""
    model, calibration = networks.load(data, case.network)
    program = convloom.compile(
        model, designs.load(case.board), calibration, precision=case.precision
    )
    if not case.packing:
        plain = replace(program.board.accelerator, weight_decoder=0)
        segments = compile_graph(program.graph, replace(program.board, accelerator=plain))
        program = replace(program, segments=segments)
    x, backends = networks.image_input(data, model), ("sim", "rtl")
    reports = exact_reports(program, x, backends, backends if case.traced else ["sim"])
    report = reports["rtl"]
    return {
        "cycles": report.cycles,
        "milliseconds": report.milliseconds,
        "gops": 2 * report.macs / report.milliseconds / 1e6,
        "utilisation": report.utilisation,
        "over_bound": report.cycles / lower_bound(program),
        "model_error": reports["sim"].cycles / report.cycles - 1,
        "dram_bytes": report.dram_read_bytes + report.dram_write_bytes,
        "segments": len(program.segments),
        "packed_layers": sum("packed" in layer.plan for layer in report.layers),
        "host_ops": report.host_ops,
    }
