"""Layers that the user registers."""

import numpy as np
import pytest
from support.compare import relative_error
from support.onnx_files import node, save_model

import convloom
from convloom.errors import ModelError, UsageError

X = np.random.default_rng(0).standard_normal((4, 1, 4, 6, 6), np.float32)
EYE = np.eye(4, dtype=np.float32)[:, :, None, None]


def fold(inputs, attributes):
    x, offset = inputs
    x *= attributes["gain"]
    return x[:, :, :3] + offset, x[:, :, 3:]


@pytest.fixture
def path(tmp_path):
    nodes = [
        node("Conv", ["x", "eye"], ["c"]),
        node("Fold", ["c", "offset"], ["top", "rest"], "fold", domain="mine", gain=2.0),
        node("Conv", ["top", "eye"], ["y"]),
    ]
    constants = {"eye": EYE, "offset": np.float32(1)}
    yield save_model(tmp_path / "m.onnx", nodes, {"x": X.shape[1:]}, ["y", "rest", "c"], constants)
    for kind in ("Fold", "mine.Fold", "Conv"):
        convloom.register_layer(kind, None)


def run(network, backend="reference"):
    with convloom.Session(network, backend=backend) as session:
        return session.run(X[0])


@pytest.mark.parametrize("kind", ["Fold", "mine.Fold"])
def test_a_layer_gets_its_constants_and_attributes_and_may_work_in_place(path, kind):
    with pytest.raises(ModelError, match=r"(?s)mine\.Fold.*register_layer"):
        convloom.load(path)
    convloom.register_layer(kind, fold)
    expected = {"y": 2 * X[0, :, :, :3] + 1, "rest": 2 * X[0, :, :, 3:], "c": X[0]}
    np.testing.assert_equal(run(convloom.load(path)), expected)


def test_a_program_holds_only_the_layers_name_and_runs_it_on_the_host(path, tmp_path):
    convloom.register_layer("Fold", fold)
    convloom.compile(convloom.load(path), "pynq-z2", list(X)).save(tmp_path / "m.loom")
    convloom.register_layer("Fold", None)
    program = convloom.load(tmp_path / "m.loom")
    assert len(program.segments) == 2 and "fold" in program.host_reasons
    with pytest.raises(ModelError, match=r"not registered: call convloom\.register_layer\('Fold'"):
        run(program)
    convloom.register_layer("Fold", fold)
    assert relative_error(run(program, "sim")["y"], 2 * X[0, :, :, :3] + 1) < 0.03


def test_a_layer_takes_the_place_of_a_built_in_one(path):
    convloom.register_layer("Conv", lambda inputs, _: -inputs[0])
    np.testing.assert_equal(run(convloom.load(path, outputs="c")), {"c": -X[0]})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda inputs, attributes: attributes["absent"], "raised KeyError: 'absent'"),
        (lambda inputs, attributes: None, "must return its result"),
        (lambda inputs, attributes: inputs[0], "further output 'rest'"),
    ],
)
def test_a_faulty_function_is_named(path, function, message):
    convloom.register_layer("Fold", function)
    with pytest.raises(ModelError, match=message):
        convloom.load(path)


def test_a_shape_that_depends_on_values_is_refused(path):
    convloom.register_layer("Fold", lambda inputs, _: [inputs[0], inputs[0][inputs[0] > 0]])
    with pytest.raises(ModelError, match=r"gave \(144,\) when the model was loaded"):
        run(convloom.load(path))


def test_only_a_name_and_a_function_register():
    with pytest.raises(UsageError, match="register_layer takes"):
        convloom.register_layer(fold, "Fold")
