"""The kernels of `opencl` and `vulkan` on devices unlike the one at hand, and at its limits."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.backend_cases import CASES, MAP, RELU, conv, convolution, normal, single
from support.compare import random_inputs, relative_error

import convloom
from convloom.backends import NUMPY, Options
from convloom.backends.opencl import device as opencl
from convloom.backends.shaders import cooperative
from convloom.backends.shaders.target import open_on
from convloom.backends.tuning import Tuner
from convloom.backends.vulkan.device import VulkanDevice
from convloom.errors import DeviceError, ModelError
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Linear
from convloom.graph.ops.pool import AveragePool, Reduce, ReduceKind
from convloom.graph.window import Window

GPU = {"is_cpu": False, "lanes": 1}
AWKWARD = convolution(
    (2, 38, 9, 12), 42, Window((3, 2), (1, 2), (2, 1), (1, 0, 2, 1)), groups=2, residual=True
)


def run_as(backend, graph, **traits):
    """The error of a graph's one node on a device of these traits, and where it ran."""
    options = Options(backend)
    device = (VulkanDevice if backend == "vulkan" else opencl.OpenClDevice)(options)
    device.traits = replace(device.traits, **traits)
    runner, x = open_on(device, graph, options), random_inputs(graph)
    error = relative_error(runner.run(x)["node"], execute(graph, x)["node"])
    runner.close()
    return error, runner.placement["node"]


@pytest.mark.parametrize(
    ("backend", "traits"),
    [("opencl", {"lanes": 16}), ("opencl", {"lanes": 8}), ("opencl", GPU), ("vulkan", {})],
    ids=["avx-512", "avx2", "gpu", "vulkan"],
)
def test_every_tile_that_the_tuner_may_choose(backend, traits, monkeypatch):
    left = []

    def choose(self, layer, choices, prepare):
        assert len(choices) > 1
        left[:] = left or choices
        return left.pop()

    monkeypatch.setattr(Tuner, "choose", choose)
    for graph in (AWKWARD, CASES["depthwise"]):
        while True:
            assert run_as(backend, graph, **traits) == (pytest.approx(0, abs=1e-5), backend)
            if not left:
                break


@pytest.mark.parametrize(
    ("backend", "traits", "limit"),
    [("opencl", {"lanes": 4}, 1e-5), ("opencl-fp16", GPU, 1.5e-3), ("vulkan", GPU, 1e-5)],
    ids=["neon", "gpu with half storage", "vulkan on a gpu"],
)
def test_the_defaults_of_other_devices(backend, traits, limit):
    for graph in (AWKWARD, CASES["3x3"], CASES["linear"]):
        assert run_as(backend, graph, **traits) == (pytest.approx(0, abs=limit), backend)


@pytest.mark.parametrize("backend", ["opencl", "vulkan"])
def test_on_a_gpu_a_work_group_makes_each_long_sum(backend, monkeypatch):
    made, launch = [], cooperative.launch
    monkeypatch.setattr(cooperative, "launch", lambda *a: made.append(launch(*a)) or made[-1])
    for graph in (
        single(AveragePool(Window((9, 15))), (2, 3, 9, 15)),
        single(Linear(normal(7, 150), normal(7), RELU), (2, 150)),
    ):
        assert run_as(backend, graph, **GPU) == (pytest.approx(0, abs=1e-5), backend)
    assert [each.items for each in made] == [2 * 3 * 64, 2 * 7 * 64]


def test_half_arithmetic(monkeypatch):
    """PoCL 3 lacks cl_khr_fp16, but its compiler has C's own half type as a substitute."""
    source = opencl.program_source

    def with_c_half(launch, traits):
        before, _, after = source(launch, traits).partition("cl_khr_fp16 : enable")
        assert "half4 part" in after or "half part" in after
        after = re.sub(r"\bhalf(4?)\b", r"narrow\1", after).replace("convert_float", "widen")
        return f"""{before}all : disable
            typedef _Float16 narrow;
            typedef _Float16 narrow4 __attribute__((ext_vector_type(4)));
            #define widen(v) ((float)(v))
            #define widen4(v) __builtin_convertvector(v, float4)
            {after}"""

    monkeypatch.setattr(opencl, "program_source", with_c_half)
    for graph in (CASES["3x3 deep"], convolution((1, 24, 9, 9), 3, Window((3, 3)), groups=3)):
        error, _ = run_as("opencl-fp16", graph, half_arithmetic=True, **GPU)
        assert 1e-5 < error < 2e-3


def test_what_half_precision_cannot_hold_is_refused():
    op = conv(6, 8)
    session = convloom.Session(convloom.Model(single(op, MAP)), "opencl-fp16")
    with session, pytest.raises(ModelError, match=r"1e\+05 in the tensor 'x0' .*backend opencl"):
        session.run(np.full(MAP, 1e5, np.float32))
    op.weight[0, 0, 0, 0] = -7e4
    with pytest.raises(ModelError, match="the weights of node 'node' is beyond half precision"):
        convloom.Session(convloom.Model(single(op, MAP)), "opencl-fp16")


@pytest.mark.parametrize(
    "graph",
    [single(Linear(normal(150, 64), normal(150), RELU), (1, 64)), CASES["3x3 wide"]],
    ids=["linear", "convolution"],
)
def test_weights_beyond_one_binding_are_split(graph):
    binding_bytes = graph.nodes[0].op.weight.nbytes * 2 // 3
    assert run_as("vulkan", graph, binding_bytes=binding_bytes)[0] < 1e-5


@pytest.mark.parametrize(
    ("limit", "what"), [("binding_bytes", "the tensor 'x0'"), ("buffer_bytes", "tensors together")]
)
def test_tensors_beyond_a_limit_are_named(limit, what):
    with pytest.raises(DeviceError, match=f"{what} would take 1,848 bytes.* allows 1,000. Use"):
        run_as("vulkan", CASES["relu"], **{limit: 1000})


def test_more_work_groups_than_fit_a_row():
    assert run_as("vulkan", single(RELU, (1, 1, 2049, 2049))) == (0, "vulkan")


@pytest.mark.parametrize(("count", "place"), [(64_000, "vulkan"), (70_000, NUMPY)])
def test_a_loop_that_the_driver_would_cut_short_goes_to_numpy(count, place):
    graph = single(Reduce(ReduceKind.SUM, (2,)), (1, 3, count))
    with convloom.Session(convloom.Model(graph), "vulkan", device="llvmpipe") as session:
        assert session.placement == {"node": place}
        assert (session.run(np.ones((1, 3, count), np.float32))["node"] == count).all()
