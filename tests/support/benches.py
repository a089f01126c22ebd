"""Runs a small network on a Verilog text under cocotb, with `axi_bench` inside the simulator."""

import pickle
import re
import shutil

import numpy as np
import pytest
from cocotb_tools.runner import get_runner

from convloom.compiler import compile_graph
from convloom.contract.hardware import PORTS
from convloom.graph.execute import execute
from convloom.graph.ops.pool import MaxPool
from convloom.graph.window import Window
from support.integer_networks import NetworkBuilder


def needs(program, package):
    reason = f"{program} is not on PATH (sudo apt install {package})"
    return pytest.mark.skipif(shutil.which(program) is None, reason=reason)


def small_network(seed=31):
    """Channels fill whole words, since an unknown byte times a weight of zero stays unknown."""
    builder = NetworkBuilder(seed, (16, 4, 4), wide_share=0.3)
    first = builder.conv("x", 16, Window())
    padded = Window((2, 2), pads=(1, 1, 0, 0))
    second = builder.conv(first, 16, padded, groups=16, residual="x")
    builder.conv(builder.add(MaxPool(Window((2, 2), (2, 2))), second), 16, Window())
    return builder.graph(), builder.values["x"]


def _wrapper(verilog):
    """Adds the ID signals that cocotbext-axi insists on, and a flag for unknown handshakes."""
    top = re.search(r"(?ms)^module convloom\(.*?^endmodule", verilog)[0]
    ports = re.findall(r"(?m)^ *(input|output) (\[\d+:0\] )?(\w+);", top)
    declared = [f"{way} {width}{name}" for way, width, name in ports if name != "aclk_2x"]
    # The fast clock rises in the same step as the slow one, before any register takes its value.
    body = ["reg aclk_2x = 0;", "always @(aclk) begin aclk_2x = 1; #2 aclk_2x = 0; end"]
    body.append(f"convloom core({', '.join(f'.{name}({name})' for *_, name in ports)});")
    for port in (f"m_axi{index}" for index in range(PORTS)):
        declared += [f"output {port}_arid, {port}_awid", f"input {port}_rid, {port}_bid"]
        body.append(f"assign {{{port}_arid, {port}_awid}} = 0;")
    flags = [n for way, _, n in ports if way == "output" and n.endswith(("valid", "ready", "irq"))]
    body.append(f"wire parity = ^{{{', '.join(flags)}}};")
    body.append("assign unknown = parity !== 0 && parity !== 1;")
    return "\n".join([f"module bench({', '.join(declared)}, output unknown);", *body, "endmodule"])


def run_network(simulator, verilog, board, folder, libraries=(), options=()):
    """Checks every tensor against the reference, and gives the frame's counters."""
    graph, x = small_network()
    (segment,) = compile_graph(graph, board, trace=True)
    job = folder / "job.pickle"
    job.write_bytes(pickle.dumps((board, segment, {"x": x})))
    (folder / "design.v").write_text(verilog)
    (folder / "bench.v").write_text(_wrapper(verilog))
    runner = get_runner(simulator)
    runner.build(
        sources=[folder / "bench.v", folder / "design.v", *libraries],
        hdl_toplevel="bench",
        build_args=options,
        build_dir=folder,
        timescale=("1ns", "1ps"),
    )
    runner.test("support.axi_bench", "bench", extra_env={"BENCH_JOB": str(job)})
    found, measured = pickle.loads(job.with_suffix(".result").read_bytes())
    names = [node.output for node in graph.nodes]
    expected = execute(graph, {"x": x}, keep=names)
    for name in names:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name, strict=True)
    return measured.total
