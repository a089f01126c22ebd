"""A network within the limits, but too large for the accelerator or the machine, is refused."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support import capped
from support.integer_networks import TINY, random_network
from support.quantizing import Net

import convloom
from convloom import machine
from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.compiler.lower import lower
from convloom.compiler.place import place
from convloom.contract.arithmetic import OutputStage
from convloom.graph.builder import Builder
from convloom.graph.core import TensorType
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.layout import SpaceToDepth, Upsample
from convloom.graph.ops.pool import MaxPool
from convloom.graph.window import Window
from convloom.quantize import quantize

PYNQ = load_board("pynq-z2")


def chain(shape, *ops, dtype="int8"):
    builder, last = Builder({"x": TensorType((1, *shape), dtype)}), "x"
    for op in ops:
        last = builder.add("layer", op, last)
    return builder.graph([last])


def int_conv(channels, kernel=1):
    weight, window = np.ones((channels, channels, kernel, kernel), np.int8), Window((kernel,) * 2)
    return IntConv(weight, window, 1, np.zeros(channels, np.int8), OutputStage.identity(channels))


def float_convs(side, layers=1, kernel=3):
    net, last = Net((1, 4, side, side)), "x"
    for _ in range(layers):
        last = net.conv(last, 4, kernel)
    return net.graph([last])


def quantize_on_zeros(graph):
    return quantize(graph, [{"x": np.broadcast_to(np.float32(0), graph.inputs["x"].shape)}])


def test_the_refusal_is_quick_and_names_the_limit():
    def compiling(graph, board=PYNQ):
        return partial(compile_graph, graph, board)

    def opening(graph, backend):
        return partial(convloom.Session, convloom.Model(graph), backend)

    instructions = r"up to layer '\w+' a unit would run about [\d,]+ instructions.* 1,048,575"
    memory = r".* needs about [\d.,]+ GB of memory, and 0.\d+ GB is free"
    one_pixel, deep = MaxPool(Window()), convloom.Model(float_convs(4096, 40))
    cases = [
        (compiling(chain((16, 4096, 4096), *[int_conv(16)] * 40)), instructions),
        (partial(convloom.compile, deep, "pynq-z2", "images that are never read"), instructions),
        (compiling(chain((16, 4096, 4096), *[one_pixel] * 40)), instructions),
        (compiling(chain((2048, 256, 256), int_conv(2048)), TINY), instructions),
        (compiling(chain((1, 1, 1), Upsample((4096, 4096)))), instructions),
        (compiling(chain((1, 4096, 8192), *[one_pixel] * 2), TINY), instructions),
        (compiling(chain((1, 8192, 8192), MaxPool(Window((8192, 8192))))), "node 'layer'" + memory),
        (compiling(chain((8, 4096, 4096), SpaceToDepth(2))), "node 'layer'" + memory),
        (compiling(chain((16, 4096, 4096), *[int_conv(16)] * 12)), "the network" + memory),
        (
            compiling(chain((5, 7000, 7000), one_pixel, dtype="int16"), wide_words()),
            "its tensors in DRAM would take",
        ),
        (partial(quantize_on_zeros, float_convs(4096)), "quantizing the network" + memory),
        (opening(float_convs(8000), "cpu"), "running on cpu" + memory),
        (opening(float_convs(8000), "opencl"), "running on opencl" + memory),
        (opening(float_convs(1024, kernel=15), "reference"), "at node 'conv'" + memory),
    ]
    for message, (_, expected) in zip(capped.refusals(*(c for c, _ in cases)), cases, strict=True):
        assert re.search(expected, message) and "--size" in message, message


def wide_words():
    return replace(PYNQ, accelerator=replace(PYNQ.accelerator, inputs=32, accumulator_depth=2048))


@pytest.mark.parametrize("seed", range(6))
def test_the_instructions_are_foreseen_within_a_small_factor(seed):
    graph, _ = random_network(seed)
    plan = place(lower(graph, graph.nodes, TINY.accelerator), TINY)
    (segment,) = compile_graph(graph, TINY)
    ratio = sum(own.instructions for own in plan.stages) / max(s.count for s in segment.streams)
    assert 0.3 < ratio < 2


@pytest.mark.parametrize(("limit", "bounded"), [("max\n", False), ("1000\n", True)])
def test_the_free_memory_is_what_a_container_allows(tmp_path, monkeypatch, limit, bounded):
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    assert (machine.free_bytes() == 0) == bounded and machine.free_bytes() < math.inf
