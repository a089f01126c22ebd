"""Each operator on the native runtime, against its reference kernel as a program runs it."""

from dataclasses import replace

import numpy as np
import pytest
from support import backend_cases, cpu_cases, float_graphs
from support.backend_cases import single
from support.compare import random_inputs

from convloom.errors import ModelError
from convloom.graph.builder import Builder
from convloom.graph.core import Graph, Node, Operator, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops import custom, layout, ranking, selection
from convloom.graph.ops.detection import DetectionOutput, prior_boxes
from convloom.graph.ops.elementwise import Binary, Constant
from convloom.graph.ops.integer import Dequantize, Quantize
from convloom.graph.ops.suppression import BoxSuppression
from convloom.graph.window import Window
from convloom.native.frames import NativeFrames
from convloom.native.library import find_library
from convloom.native.operators import OPERATORS


def as_in_a_program(graph):
    """An integer tensor makes the graph's float operators work in double precision."""
    return replace(graph, nodes=(*graph.nodes, Node("8", Constant(np.int8([8])), (), "8")))


def check(graph, inputs):
    graph = as_in_a_program(graph)
    with np.errstate(all="ignore"):
        expected = execute(graph, inputs)
    frames = NativeFrames(find_library(), graph, graph.nodes)
    assert not frames._outside
    for _ in range(2):
        for name, values in frames.run(inputs).items():
            np.testing.assert_array_equal(values, expected[name], name, strict=True)


def test_only_layers_of_the_users_are_lacking():
    kinds, waiting = set(), [Operator]
    while waiting:
        kinds.add(kind := waiting.pop())
        waiting += [
            each for each in kind.__subclasses__() if each.__module__.startswith("convloom.graph")
        ]
    assert kinds - OPERATORS == {Operator, Binary, layout.DataMovement, custom.CustomLayer}


@pytest.mark.parametrize("name", backend_cases.CASES)
def test_each_back_ends_case(name):
    check(graph := backend_cases.CASES[name], random_inputs(graph))


@pytest.mark.parametrize("name", float_graphs.CASES)
def test_each_float_operator(name):
    check(graph := float_graphs.case_graph(name), float_graphs.case_inputs(name, graph))


@pytest.mark.parametrize("seed", range(12))
def test_random_float_networks(seed):
    check(graph := backend_cases.random_network(seed), random_inputs(graph, seed))
    check(*cpu_cases.float_network(seed))


@pytest.mark.parametrize("seed", range(24))
def test_random_integer_networks(seed):
    graph, inputs = cpu_cases.integer_network(seed)
    check(*cpu_cases.with_float_ends(graph, inputs))


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_of_moves(seed):
    random = np.random.default_rng(seed)
    builder, x = Builder({"x": TensorType(tuple(random.choice([1, 2, 4, 6], 4).tolist()))}), "x"
    for _ in range(6):
        shape = builder.shape(x)
        axis = int(random.integers(len(shape)))
        sizes = [shape[at] for at in random.permutation(len(shape))]
        op = [
            layout.Transpose(tuple(random.permutation(len(shape)).tolist())),
            layout.Reshape((*sizes[:-2], int(np.prod(sizes[-2:])))),
            layout.Reshape((1, *sizes)),
            layout.Gather(axis, random.integers(shape[axis], size=3)),
            layout.Slice(axis, int(random.integers(shape[axis])), shape[axis], 2),
            layout.Concat(axis),
            ranking.TopK(axis, min(2, shape[axis]), last=bool(seed % 2), largest=seed % 3 > 0),
        ][random.integers(7)]
        x = builder.add("step", op, *[x] * (1 + isinstance(op, layout.Concat)))
    check(graph := builder.graph([x]), random_inputs(graph, seed))


@pytest.mark.parametrize("seed", range(40))
def test_suppression_in_the_graph(seed):
    random = np.random.default_rng(seed)

    def flag():
        return bool(random.integers(2))

    priors = prior_boxes((4, 5), (40, 50), [(12, 12), (20, 10)], (0.1, 0.1, 0.2, 0.2)).value
    scores = np.round(random.random((1, 40, 4), np.float32), 1)  # With ties.
    op = DetectionOutput(
        *(4, int(random.integers(1, 150)), random.uniform(0.2, 0.9), random.uniform(0, 0.9)),
        top_k=int(random.integers(-1, 20)),
        background=int(random.integers(-1, 4)),
        **{name: flag() for name in ("share_location", "centre_size", "y_first", "normalized")},
        group_by_class=flag(),
        clip_to=(1, 1) if flag() else None,
        eta=0.9 if flag() else 1,
    )
    offsets = random.standard_normal((1, 40, 4 if op.share_location else 16), np.float32)
    check(
        single(op, offsets.shape, scores.shape, priors.shape),
        {"x0": offsets, "x1": scores, "x2": priors},
    )
    limits = int(random.integers(1, 60)), 0.5, random.uniform(0.1, 0.9), (10, 10, 5, 5)
    op = BoxSuppression(3 + flag(), *limits, 5 * flag(), int(random.integers(1, 6)))
    anchors = random.uniform(0.2, 0.8, (40, 4)).astype(np.float32)
    check(
        single(op, offsets.shape, scores.shape, anchors.shape),
        {"x0": offsets, "x1": scores, "x2": anchors},
    )


@pytest.mark.parametrize(
    "window", [Window((2, 2), (2, 2)), Window((3, 2), (1, 2), (1, 2), (1, 1, 1, 0))]
)
def test_pools_that_keep_their_places(window):
    shape = 2, 3, 6, 8
    check(graph := single(ranking.MaxPoolIndices(window, True), shape), random_inputs(graph))
    pooled = 2, 3, *window.output_size(6, 8)
    check(graph := single(ranking.Unpool(window, (5, 8)), pooled, shape), random_inputs(graph))


def test_ties_round_to_even_and_the_ends_saturate():
    for bits in (8, 16):
        graph, inputs = cpu_cases.conversions(bits)
        check(replace(graph, outputs=graph.outputs[1:]), inputs)


def test_a_position_outside_its_axis_is_an_error():
    graph = single(selection.Lookup(0), (3,), (1,))
    frames = NativeFrames(find_library(), graph, graph.nodes)
    assert frames.run({"x0": np.float32([4, 5, 6]), "x1": np.float32([-3])})["node"] == 4
    for position in (3, -4, np.nan):
        with pytest.raises(ModelError, match="position outside an axis"):
            frames.run({"x0": np.zeros(3), "x1": np.float32([position])})


def test_a_layer_of_the_users_runs_in_numpy_between_the_steps(monkeypatch):
    monkeypatch.setitem(custom.FUNCTIONS, "Twice", lambda inputs, attributes: 2 * inputs[0])
    shape, pair = (1, 2, 3, 4), (np.full(2, 0.25), np.zeros(2))
    ops = Quantize(*pair), Dequantize(*pair), custom.CustomLayer("Twice", {}, (None,), 0, shape)
    nodes = tuple(
        Node(new, op, (old,), new) for old, new, op in zip("xab", "abc", ops, strict=True)
    )
    graph = Graph({"x": TensorType(shape)}, nodes, ("c",))
    x = np.arange(24, dtype=np.float32).reshape(shape) / 4
    assert (NativeFrames(find_library(), graph, nodes).run({"x": x})["c"] == 2 * x).all()
