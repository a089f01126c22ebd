"""Layers that the user registers."""

import array

import numpy as np
import pytest
from support import torch7_files as t7
from support.compare import relative_error
from support.onnx_files import node, save_model
from support.tensorflow_files import FrozenNet
from support.tflite_files import TfliteNet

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
    return save_model(tmp_path / "m.onnx", nodes, {"x": X.shape[1:]}, ["y", "rest", "c"], constants)


@pytest.fixture(autouse=True)
def _unregistered():
    yield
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


def attributes_after_saving(path, kind, **flags):
    """What a layer is told when its program runs from a file."""
    seen = {}
    convloom.register_layer(kind, lambda inputs, attributes: seen.update(attributes) or inputs[0])
    model = convloom.load(path, **flags)
    x = np.random.default_rng(0).random(next(iter(model.graph.inputs.values())).shape, np.float32)
    convloom.compile(model, "pynq-z2", [x]).save(path.with_suffix(".loom"))
    seen.clear()
    with convloom.Session(convloom.load(path.with_suffix(".loom"))) as session:
        session.run(x)
    return {key: x.tolist() if isinstance(x, np.ndarray) else x for key, x in seen.items()}


def test_a_tflite_layer_gets_its_lists_maps_and_bytes(tmp_path):
    net, options = TfliteNet(), {"sizes": [1, 2.5, "a"], "inner": {"on": True}, "gain": 2}
    typed = {"rows": array.array("i", [3, 4, 5, 6, 7]), "table": b"\x01\x02"}
    y = net("Fold", net.conv(net.input(1, 5, 6, 3), 3, 4), **options, **typed)
    seen = attributes_after_saving(net.save(tmp_path / "a.tflite", y), "Fold")
    assert seen == options | {"rows": [3, 4, 5, 6, 7], "table": [1, 2]}


def test_a_torch7_module_gets_its_lists_and_tensors_but_not_its_last_results(tmp_path):
    mean, last = np.float32([[1, 2], [3, 4]]).T, np.ones(3, np.float32)
    fields = {"mean": mean, "size": t7.Storage([6, 7]), "pads": [1, 2.5], "on": False}
    module = t7.Object("Fold", **fields, output=last, gradInput=last, weight=last)
    path = tmp_path / "a.t7"
    path.write_bytes(t7.dumps(t7.container("Sequential", t7.convolution(3, 4, 1), module)))
    seen = attributes_after_saving(path, "Fold", size=4)
    assert seen == {"mean": [[1, 3], [2, 4]], "size": [6, 7], "pads": [1, 2.5], "on": False}


def test_a_tensorflow_layer_gets_its_lists_and_tensors(tmp_path):
    net = FrozenNet()
    net("Fold", net.conv(net.input(1, 5, 6, 3), 3, 4), sizes=[1, 2], mean=np.float32([3, 4]))
    seen = attributes_after_saving(net.save(tmp_path / "a.pb"), "Fold")
    assert seen == {"sizes": [1, 2], "mean": [3, 4]}
