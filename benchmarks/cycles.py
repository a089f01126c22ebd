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
from convloom.graph.ops.products import IntMatMul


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
_RECENT = ("mobilenetv3-large", "efficientnet-b0", "yolo11n")
_DETECTORS = ("yolov3-tiny", "yolov4-tiny", "yolo-fastest-1.1-xl")
CASES = (
    *(Case(network, "pynq-z2", traced=network == "mobilenetv2") for network in FLAGSHIPS),
    *(
        Case(n, board)
        for board in ("kv260", "kv260-small", designs.SINGLE_CLOCK)
        for n in FLAGSHIPS
    ),
    Case("resnet50", "zcu102"),
    *(Case("yolov2", board, "int16") for board in ("pynq-z2", "kv260")),
    *(Case(n, "pynq-z2", traced=n != "yolo11n") for n in _RECENT),
    *(Case(network, "kv260") for network in _RECENT),
    *(Case(network, "pynq-z2") for network in _DETECTORS),
    *(Case("yolo-fastest-1.1", "pynq-z2", each) for each in ("int8", "mixed", "int16")),
    Case("yolo-fastest-1.1", "kv260"),
    Case("resnet50-pruned", "pynq-z2"),
    Case("resnet50-pruned", "pynq-z2", packing=False),
)


def lower_bounds(program: convloom.Program) -> dict[str, int]:
    """The cycles that the model's own layers take at the least, were each resource the only limit.

    The array does every byte product at its peak, DRAM gives each weight, input and output once,
    and the lanes finish each layer's result.
    """
    graph, board = program.graph, program.board
    products = values = 0
    size_bytes = sum(each.input_bytes + each.output_bytes for each in program.segments)
    for node in graph.nodes:
        if isinstance(node.op, IntMatMul):
            products += graph.macs(node)
        elif isinstance(node.op, IntConv) and node.op.weight[0].size > 1:
            input_bytes = np.dtype(graph.types[node.inputs[0]].dtype).itemsize
            products += graph.macs(node) * node.op.weight.itemsize * input_bytes
            size_bytes += node.op.weight.nbytes
            values += graph.types[node.output].size_bytes
    return {
        "array": round(products / board.accelerator.macs_per_cycle),
        "dram": round(size_bytes / board.memory.bytes_per_cycle),
        "lanes": round(values / board.accelerator.lanes),
    }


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
        "over_bound": report.cycles / max(lower_bounds(program).values()),
        "bounds": lower_bounds(program),
        "model_error": reports["sim"].cycles / report.cycles - 1,
        "dram_bytes": report.dram_read_bytes + report.dram_write_bytes,
        "segments": len(program.segments),
        "packed_layers": sum("packed" in layer.plan for layer in report.layers),
        "host_ops": report.host_ops,
    }
