"""Every host back end against `reference`, with a check of where each node ran."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest
from support.backend_cases import CASES, MAP, RELU, conv, convolution, random_network
from support.compare import random_inputs, relative_error

import convloom
from convloom.backends import FOLDERS, NUMPY, Options, open_runner
from convloom.graph.builder import Builder
from convloom.graph.core import Operator, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops import elementwise, layout, pool, resize
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.window import Window

pytestmark = pytest.mark.parametrize("backend", FOLDERS)

COMMON = {Conv, Linear, pool.MaxPool, pool.AveragePool, Activation, layout.Concat, layout.Upsample}
COMMON |= {elementwise.Add, elementwise.Mul, elementwise.ChannelScale, layout.Reorg}
"""No back end may leave these to NumPy."""
DECLINED = {("cpu", "both broadcast"), ("cpu", "Div")}
"""The cases that a back end leaves to NumPy, though it has a kernel for their operator."""


def operators(backend):
    return set(import_module(f"convloom.backends.{FOLDERS[backend]}").OPERATORS) | {
        elementwise.Constant
    }


def inputs_of(graph, seed=0):
    """Values that half precision holds exactly, so that a floor or a rounding agrees there too."""
    inputs = random_inputs(graph, seed)
    return {name: (2 * x).astype(np.float16).astype(np.float32) for name, x in inputs.items()}


def session_of(graph, backend, **keywords):
    return convloom.Session(convloom.Model(graph), backend, **keywords)


def assert_close(actual, expected, backend, depth=1):
    assert list(actual) == list(expected)
    limit = 1.5e-3 * depth if backend == "opencl-fp16" else 2e-5
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype
        assert relative_error(actual[name], tensor) < limit, name


def test_the_common_operators_have_kernels_and_every_kernel_has_a_case(backend):
    tried = {type(node.op) for graph in CASES.values() for node in graph.nodes}
    floats = {
        op for op in operators(backend) if not op.__module__.endswith(("integer", "products"))
    }
    assert COMMON <= floats <= tried


def test_a_nearest_resize_has_a_kernel_and_is_reported_as_one_node(backend):
    sides = resize.ResizedAxis(2, 9, 9 / 4), resize.ResizedAxis(3, 4, 4 / 7)
    net = Builder({"x": TensorType((1, 3, 4, 7))})
    graph = net.graph([net.add("y", resize.Resize(sides, resize.ResizeMode.NEAREST), "x")])
    runner, x = open_runner(graph, Options(backend)), inputs_of(graph)
    try:
        assert np.array_equal(runner.run(x)["y"], execute(graph, x)["y"])
        assert runner.placement == {"y": backend} and set(runner.seconds) <= {"y"}
    finally:
        runner.close()


@pytest.mark.parametrize("case", CASES)
def test_operator(backend, case):
    graph = CASES[case]
    kernels = operators(backend)
    if (backend, case) in DECLINED:
        kernels.remove(type(graph.nodes[-1].op))
    with session_of(graph, backend) as session:
        assert session.placement == {
            node.name: backend if type(node.op) in kernels else NUMPY for node in graph.nodes
        }
        for seed in (0, 1):
            x = inputs_of(graph, seed)
            assert_close(session.run(x), execute(graph, x), backend)


def test_activations_far_from_zero(backend):
    x = np.float32([[-6e4, -500, -90, -20, -1e-3, 0, 1e-3, 20, 90, 500, 6e4]])
    b = Builder({"x": TensorType(x.shape)})
    ops = {k.value: Activation(k, slope=0.25, low=-1.0, high=30.0) for k in ActivationKind}
    graph = b.graph([b.add(name, op, "x") for name, op in ops.items()])
    with session_of(graph, backend) as session:
        actual = session.run(x)
    tolerance = 2e-3 if backend == "opencl-fp16" else 1e-5
    near_zero = 2 * np.spacing(
        np.float32(20)
    )  # OpenVINO's softplus of -20 is off by one such step.
    for name, op in ops.items():
        np.testing.assert_allclose(actual[name], op.run(x), tolerance, near_zero, err_msg=name)


@pytest.mark.parametrize("seed", range(8))
def test_random_network_and_its_trace(backend, seed):
    graph = random_network(seed)
    x = inputs_of(graph, seed)
    with session_of(graph, backend) as ours, session_of(graph, NUMPY) as plain:
        assert set(ours.placement.values()) == {backend}
        assert_close(ours.trace(x), plain.trace(x), backend, depth=3)
        assert_close(ours.run(x), plain.run(x), backend, depth=3)


def test_a_trained_detector_finds_the_same_boxes(backend, data):
    model = convloom.load(data / "models/yolo-fastest/yolo-fastest-1.1.cfg")
    with convloom.Session(model, backend) as ours, convloom.Session(model, NUMPY) as plain:
        assert set(ours.placement.values()) == {backend}
        actual, expected = (s.predict(data / "photos/dog.jpg").boxes for s in (ours, plain))
    assert [box.label for box in actual] == [box.label for box in expected] != []
    corners = [[box.xyxy for box in boxes] for boxes in (actual, expected)]
    np.testing.assert_allclose(*corners, atol=2 if backend == "opencl-fp16" else 0.01)


@dataclass(frozen=True)
class Ranks(Operator):
    """An operator that no back end knows."""

    dtype: str

    def infer(self, *inputs):
        return TensorType(inputs[0].shape, self.dtype)

    def run(self, *inputs):
        return np.cumsum(np.ones_like(inputs[0]), axis=1).astype(self.dtype)


@dataclass(frozen=True)
class Halved(Operator):
    def infer(self, *inputs):
        return TensorType(inputs[0].shape)

    def run(self, *inputs):
        return (inputs[0] / 2).astype(np.float32)


def test_a_node_without_a_kernel_runs_on_numpy_and_says_so(backend):
    b = Builder({"x": TensorType(MAP)})
    first = b.add("first", conv(6, 8), b.add("on input", Halved(), "x"))
    between = b.add("between", Halved(), first)
    joined = b.add("joined", layout.Concat(1), between, first)
    last = b.add("last", Halved(), b.add("second", conv(16, 8, activation=RELU), joined, between))
    ranks = b.add("ranks", Ranks("int64"), first)
    doubled = b.add("integer add", elementwise.Add(), ranks, ranks)
    graph = b.graph([last, doubled, b.add("relu", RELU, b.add("floats", Halved(), doubled))])
    x = inputs_of(graph)
    with session_of(graph, backend) as session:
        ours = {name for name, place in session.placement.items() if place == backend}
        assert ours == {"first", "joined", "second", "relu"}
        assert set(session.placement.values()) == {backend, NUMPY}
        assert_close(session.run(x), execute(graph, x), backend, depth=2)


def test_an_empty_tensor_passes_through(backend):
    b = Builder({"x": TensorType(MAP)})
    nothing = b.add("relu", RELU, b.add("nothing", layout.Slice(2, 3, 3), "x"))
    graph = b.graph([b.add("conv", conv(6, 8), b.add("joined", layout.Concat(2), nothing, "x"))])
    x = inputs_of(graph)
    with session_of(graph, backend) as session:
        assert session.placement["conv"] == backend
        assert_close(session.run(x), execute(graph, x), backend)


def test_results_are_the_callers_and_a_frame_leaves_nothing_behind(backend):
    graph = random_network(0)
    x, other = (inputs_of(graph, seed)["x"] for seed in (0, 1))
    x.flags.writeable = False
    with session_of(graph, backend) as session:
        first = session.run(x)
        kept = {name: tensor.copy() for name, tensor in first.items()}
        session.run(x * np.nan)
        batch = session.run(np.concatenate([other, x]))
    for name, tensor in kept.items():
        assert np.array_equal(first[name], tensor) and first[name].flags.writeable
        assert np.array_equal(batch[name][1:], tensor)
        assert not np.array_equal(batch[name][:1], tensor)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_number_of_threads_gives_the_result(backend, threads):
    graph = random_network(1)
    x = inputs_of(graph)
    with session_of(graph, backend, threads=threads) as session:
        assert_close(session.run(x), execute(graph, x), backend, depth=3)


def test_sessions_on_separate_threads_do_not_disturb_each_other(backend):
    graphs = [random_network(2), random_network(2), random_network(3)]
    together = threading.Barrier(len(graphs), timeout=120)

    def work(at):
        x = inputs_of(graphs[at], at)
        with session_of(graphs[at], backend, threads=(None, 1, 2)[at]) as session:
            together.wait()
            return [session.run(x) for _ in range(4 + 6 * at)], execute(graphs[at], x)

    with ThreadPoolExecutor(len(graphs)) as workers:
        for results, expected in workers.map(work, range(len(graphs))):
            assert_close(results[0], expected, backend, depth=3)
            assert all(np.array_equal(each[n], results[0][n]) for each in results for n in each)


def test_other_threads_run_while_a_kernel_does(backend):
    graph = convolution((1, 64, 40, 40), 64, Window((5, 5), pads=(2, 2, 2, 2)))
    runner, x = open_runner(graph, Options(backend, threads=1)), inputs_of(graph)
    runner.run(x)
    in_kernel, stop, main = threading.Event(), threading.Event(), threading.get_ident()

    def watch():
        while not stop.wait(1e-4):
            # With switching off, this runs only while the main thread has let go of the GIL.
            if sys._current_frames()[main].f_code.co_name not in ("write", "read", "wait"):
                in_kernel.set()

    watcher, interval = threading.Thread(target=watch), sys.getswitchinterval()
    watcher.start()
    sys.setswitchinterval(1000)
    try:
        in_kernel.clear()
        deadline = time.monotonic() + 20
        while not in_kernel.is_set() and time.monotonic() < deadline:
            runner.run(x)
        assert in_kernel.is_set()
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        watcher.join()
        runner.close()


def test_each_node_has_a_time(backend):
    b = Builder({"x": TensorType(MAP)})
    graph = b.graph([b.add("host", Halved(), b.add("conv", conv(6, 64), "x"))])
    runner, x = open_runner(graph, Options(backend)), inputs_of(graph)
    runner.run(x)
    assert list(runner.seconds) == ["conv", "host"] and min(runner.seconds.values()) > 0
    assert_close(runner.run(x), execute(graph, x), backend)
    runner.close()
