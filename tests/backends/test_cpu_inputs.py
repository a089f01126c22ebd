"""What `cpu` does with an input: it reads it where it lies, screens it, and skips its zeros."""

import numpy as np
import pytest
from support.cpu_cases import conversions

from convloom.backends.cpu.library import find_library
from convloom.backends.cpu.runner import CpuRunner
from convloom.graph.builder import Builder
from convloom.graph.core import TensorType
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.pool import MaxPool
from convloom.graph.window import Window


def pooled(channels):
    builder = Builder({"x": TensorType((1, channels, 9, 41))})
    x = np.random.default_rng(0).standard_normal((1, channels, 9, 41), np.float32)
    return builder.graph([builder.add("y", MaxPool(Window((2, 2))), "x"), "x"]), {"x": x}


@pytest.mark.parametrize("case", [conversions(8), conversions(16), *map(pooled, range(1, 6))])
def test_an_array_gives_the_same_however_it_is_laid_out(case):
    graph, x = case[0], case[1]["x"]
    layouts = [
        lambda x: x,
        lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
        lambda x: np.frombuffer(b"-" + x.tobytes(), "f", offset=1).reshape(x.shape),
        lambda x: np.frombuffer(x.tobytes(), "f").reshape(x.shape),
        lambda x: x.astype(">f4"),
        lambda x: x[..., ::-1].copy()[..., ::-1],
    ]
    runner = CpuRunner(graph, find_library(), 2)
    for turn, laid_out in enumerate(layouts):
        fresh = np.roll(x, turn)
        given = laid_out(fresh.copy())
        found = runner.run({"x": given})
        for name, expected in execute(graph, {"x": fresh}).items():
            np.testing.assert_array_equal(found[name], expected)
        np.testing.assert_array_equal(given, fresh)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 63.8, -64.3])
@pytest.mark.parametrize("place", [0, 200, 359])
def test_one_value_that_does_not_fit_is_noted_for_its_frame_alone(value, place):
    runner = CpuRunner(conversions(8)[0], find_library(), 2)
    x = np.zeros((1, 3, 9, 40), np.float32)
    for each, fits in (value, False), (63.7, True), (-64.2, True):
        x.flat[place] = each
        runner.run({"x": x})
        assert runner.has_clipped != fits


@pytest.mark.parametrize("is_matrix", [False, True])
def test_zeros_that_meet_an_infinite_weight_are_not_skipped(is_matrix):
    weight = np.ones((64, 40), np.float32)
    weight[3, 5] = np.inf
    x = {"x": np.zeros((30, 40), np.float32)} | ({"w": weight.T} if is_matrix else {})
    builder = Builder({name: TensorType(values.shape) for name, values in x.items()})
    layer = MatMul() if is_matrix else Linear(weight, np.zeros(64, np.float32))
    y = builder.add("y", layer, *x)
    found = CpuRunner(builder.graph([y]), find_library(), 1).run(x)[y]
    assert np.isnan(found[:, 3]).all()
    assert not np.delete(found, 3, axis=1).any()


def test_padding_that_meets_an_infinite_weight_is_not_skipped():
    weight, x = np.ones((16, 1, 5, 5), np.float32), np.ones((1, 16, 7, 7), np.float32)
    weight[15, 0, 4, 2] = np.inf
    builder = Builder({"x": TensorType(x.shape)})
    layer = Conv(weight, np.zeros(16, np.float32), Window((5, 5), pads=(2, 2, 2, 2)), 16)
    y = builder.add("y", layer, "x")
    found = CpuRunner(builder.graph([y]), find_library(), 1).run({"x": x})[y]
    np.testing.assert_array_equal(found[0, 15, :, 0], [np.inf] * 5 + [np.nan] * 2)
