"""Cycle counts are deterministic, so a change that slows a flagship network fails here.

The flagships take minutes on the RTL, so here their cycles are modelled, and smaller networks hold
the RTL to the model. `make bench` runs them in full.

After a change that speeds one up, lower its figure, and run `make bench` for the manual.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from support.integer_networks import NetworkBuilder, check_exact

import convloom
from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.contract.isa import Unit
from convloom.contract.timing.timeline import Timeline
from convloom.explore.network import quantized_graph
from convloom.graph.window import Window
from convloom.simulation.rtl import RtlDevice
from convloom.simulation.sim import SimDevice

SLACK = 1.005
"""Weights differ a little with the BLAS library, and with them what is worth packing."""


@pytest.mark.parametrize(
    "name, precision, most_cycles",
    [
        ("resnet50", "int8", {"pynq-z2": 5_809_600, "zcu102": 2_298_487, "kv260": 1_491_355}),
        ("yolov2", "int8", {"pynq-z2": 15_357_630, "kv260-small": 7_852_859}),
        ("yolov2-tiny", "int16", {"pynq-z2": 12_033_369}),
        ("mobilenetv2", "int8", {"kv260": 359_636}),
        ("mobilenetv3-large", "int8", {"pynq-z2": 1_071_266, "kv260": 423_636}),
        ("efficientnet-b0", "int8", {"pynq-z2": 1_646_570}),
    ],
)
def test_modelled_cycles_do_not_grow(name, precision, most_cycles):
    graph, found = quantized_graph(convloom.load(f"zoo:{name}"), precision, None), {}
    for board in map(load_board, most_cycles):
        (segment,) = compile_graph(graph, board)
        streams = [segment.instructions(unit) for unit in Unit]
        found[board.name] = Timeline(streams, board).counters["cycles"]
    assert all(found[board] <= SLACK * most for board, most in most_cycles.items()), found


@pytest.mark.parametrize(
    "name, size, most_cycles", [("resnet18", 112, 1_351_777), ("mobilenetv2", 224, 858_071)]
)
def test_a_whole_network_is_exact_and_no_slower_on_the_rtl(name, size, most_cycles):
    random = np.random.default_rng(0)
    x, *samples = random.uniform(-1.7, 2.2, (3, 1, 3, size, size)).astype(np.float32)
    model = convloom.load(f"zoo:{name}", size=size)
    program = convloom.compile(model, "pynq-z2", samples, precision="int8")
    outputs, reports = {}, {}
    for backend in ("reference", "sim", "rtl"):
        with convloom.Session(program, backend=backend) as session:
            (outputs[backend],), reports[backend] = session.run(x).values(), session.report
    np.testing.assert_array_equal(outputs["sim"], outputs["reference"])
    np.testing.assert_array_equal(outputs["rtl"], outputs["reference"])
    assert reports["rtl"].host_ops == ("Quantize", "Dequantize", "Reshape")
    assert reports["rtl"].cycles <= SLACK * most_cycles
    assert reports["sim"].cycles == pytest.approx(reports["rtl"].cycles, rel=0.03)


@pytest.mark.parametrize("latency_cycles", [40, 300])
def test_the_model_follows_reads_that_wait_for_room_in_their_queues(latency_cycles):
    board = load_board("ecp5-85f")
    board = replace(board, memory=replace(board.memory, latency_cycles=latency_cycles))
    builder = NetworkBuilder(0, (512, 1, 1))
    builder.conv("x", 512, Window())
    with closing(SimDevice(board)) as sim, closing(RtlDevice(board)) as rtl:
        modelled, counted = check_exact([sim, rtl], board, builder.graph(), builder.values["x"])
    assert modelled.total.cycles == pytest.approx(counted.total.cycles, rel=0.05)
