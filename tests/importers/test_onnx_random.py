"""Seeded random geometry against ONNX Runtime."""

import numpy as np
import pytest
from support.compare import onnx_runtime_error
from support.onnx_files import node, save_model

from convloom.importers import read_model
from convloom.passes import optimize


def _geometry(random, dilate=True):
    kernel, strides = random.integers(1, 5, 2), random.integers(1, 4, 2)
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if random.random() < 0.25 and (kernel >= strides).all():
        return attributes | {"auto_pad": str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    attributes["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
    return attributes | {"dilations": random.integers(1, 3, 2).tolist()} if dilate else attributes


def conv(random):
    geometry, groups = _geometry(random), int(random.choice([1, 2, 6]))
    shape = groups * random.integers(1, 4), 6 // groups, *geometry["kernel_shape"]
    constants = {"w": random.standard_normal(shape, np.float32), "b": random.random(shape[0], "f")}
    return node("Conv", ["x", "w", "b"], ["y"], group=groups, **geometry), constants, 9


def conv_transpose(random):
    geometry, groups = _geometry(random), int(random.choice([1, 2, 6]))
    if "pads" in geometry:
        geometry["output_padding"] = random.integers(0, geometry["strides"]).tolist()
    weight = random.standard_normal((6, 2, *geometry["kernel_shape"]), np.float32)
    return node("ConvTranspose", ["x", "w"], ["y"], group=groups, **geometry), {"w": weight}, 11


def _rounding(random, geometry):
    return {"ceil_mode": int(random.integers(2))} if "pads" in geometry else {}


def max_pool(random):
    geometry = _geometry(random)
    return node("MaxPool", ["x"], ["y"], **geometry, **_rounding(random, geometry)), {}, 22


def average_pool(random):
    geometry = _geometry(random) | {"count_include_pad": int(random.integers(2))}
    return node("AveragePool", ["x"], ["y"], **geometry, **_rounding(random, geometry)), {}, 22


def resize(random):
    modes = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    attributes = {
        "mode": str(random.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(random.choice(modes)),
        "nearest_mode": str(random.choice(["floor", "ceil", "round_prefer_floor"])),
    }
    sizes = [1, 6, *random.integers(2, 40, 2)]
    return node("Resize", ["x", "", "", "to"], ["y"], **attributes), {"to": sizes}, 13


def old_resize(random):
    opset, mode = int(random.choice([9, 10])), str(random.choice(["nearest", "linear"]))
    scales = np.float32([1, 1, *random.choice([1, 1.5, 2, 3] + [0.5, 0.75] * (opset - 9), 2)])
    kind = "Upsample" if opset == 9 else "Resize"
    return node(kind, ["x", "s"], ["y"], mode=mode), {"s": scales}, opset


def pad(random):
    mode = str(random.choice(["constant", "edge", "reflect", "wrap"]))
    pads = random.integers(-2 if mode == "constant" else 0, 4, 8) * np.tile([0, 0, 1, 1], 2)
    return node("Pad", ["x", "p", "v"], ["y"], mode=mode), {"p": pads, "v": np.float32(1.5)}, 19


def strided_slice(random):
    step = int(random.choice([-2, -1, 1, 2, 3]))
    start, end = [int(random.choice(ends)) for ends in ([0, 1, -99], [-1, 5, 2**62])][
        :: np.sign(step)
    ]
    constants = {"s": [start], "e": [end], "a": [random.integers(-3, 0)], "t": [step]}
    return node("Slice", ["x", *constants], ["y"]), constants, 13


@pytest.mark.parametrize(
    "make", [conv, conv_transpose, max_pool, average_pool, resize, old_resize, pad, strided_slice]
)
def test_random_forms_match_onnx_runtime(tmp_path, make):
    for seed in range(60):
        random = np.random.default_rng(seed)
        made, constants, opset = make(random)
        inputs = {"x": [1, 6, *random.integers(8, 15, 2).tolist()]}
        path = save_model(tmp_path / "m.onnx", [made], inputs, constants=constants, opset=opset)
        error = onnx_runtime_error(optimize(read_model(path).graph), path)
        assert error < 2e-5, (seed, inputs, str(made), constants)


CHANNELS = np.float32([0.5, -1, 2])


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        *((kind, [], {}) for kind in ("Abs", "Ceil", "Erf", "Exp", "Floor", "Neg", "Reciprocal")),
        *((kind, [], {}) for kind in ("Gelu", "LogSoftmax", "Softplus")),
        *((kind, [CHANNELS[:, None, None]], {}) for kind in ("Max", "Min", "Mean", "PRelu")),
        *((f"Reduce{kind}", [[1, -1]], {"keepdims": 0}) for kind in ("Max", "Min", "Prod", "Sum")),
        *((f"Reduce{kind}", [[2]], {}) for kind in ("Max", "Mean")),
        ("Gelu", [], {"approximate": "tanh"}),
        ("Elu", [], {"alpha": 0.7}),
        ("InstanceNormalization", [CHANNELS, CHANNELS], {"epsilon": 0.01}),
        ("Tile", [[1, 2, 1, 3]], {}),
        ("Expand", [[2, 1, 1, 1, 1]], {}),
        ("Gather", [[[2, -1], [0, 1]]], {"axis": 2}),
        ("Gather", [-1], {"axis": 1}),
        ("CastLike", [CHANNELS], {}),
    ],
)
def test_operators_outside_onnxs_suite_match_onnx_runtime(tmp_path, kind, operands, attributes):
    constants = {f"c{at}": operand for at, operand in enumerate(operands)}
    nodes, inputs = [node(kind, ["x", *constants], ["y"], **attributes)], {"x": [1, 3, 4, 5]}
    path = save_model(tmp_path / "m.onnx", nodes, inputs, constants=constants, opset=20)
    assert onnx_runtime_error(optimize(read_model(path).graph), path) < 1e-5
