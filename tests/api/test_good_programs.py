"""`compile` gives a good program, says that it is poor, or refuses."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PIL.ImageFilter import GaussianBlur
from support.quantizing import RELU, Net, relative_error

import convloom
from convloom.api.calibration import ImageSamples
from convloom.api.holdout import divide_arrays, divide_images
from convloom.errors import CompileError, UsageError
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Constant, Softmax, Sub
from convloom.graph.ops.layout import Reshape, Transpose
from convloom.graph.ops.pool import AveragePool
from convloom.graph.window import Window
from convloom.heads.classify import Classify
from convloom.heads.raw import Raw
from convloom.quantize.synthetic import dead_leaves
from convloom.vision.preprocess import PRESETS, Preprocess

BOARD = "pynq-z2"
SIDE = 32
PREPROCESS = Preprocess((SIDE, SIDE), std=(255.0,) * 3)


def with_offset(offset):
    """An offset leaves one tensor's signal few steps, and the next layer takes it away."""
    net = Net()
    tensor = net.conv(net.conv("x", activation=RELU), activation=RELU)
    tensor = net.conv(tensor, name="offset", bias=np.full(8, offset, np.float32))
    weight = net.normal(8, 8, 1, 1, scale=0.35)
    bias = -offset * weight.sum((1, 2, 3))
    tensor = net.conv(tensor, 8, 1, name="back", weight=weight, bias=bias)
    return net, convloom.Model(net.graph([net.conv(net.conv(tensor))]))


def scenes(count, seed=0):
    leaves = (dead_leaves((3, SIDE, SIDE), 100 + seed + n) for n in range(count))
    return [np.uint8(255 * each.transpose(1, 2, 0)) for each in leaves]


def images(arrays):
    return [Image.fromarray(np.uint8(each)) for each in arrays]


def edge_finder():
    """Its filters ignore an even level, so its ranges follow the images' contrast."""
    net = Net((1, 3, SIDE, SIDE))
    weight = net.normal(8, 3, 3, 3)
    weight -= weight.mean(axis=(2, 3), keepdims=True)
    fields = {"weight": weight, "bias": np.zeros(8, np.float32), "window": Window((3, 3))}
    edges = net.conv("x", activation=RELU, **fields)
    graph = net.graph([net.conv(edges, bias=np.zeros(8, np.float32))])
    return convloom.Model(graph, PREPROCESS, Raw())


def error_on(model, program, arrays):
    samples = [{"x": PREPROCESS.tensor(np.uint8(each))} for each in arrays]
    return relative_error(model.graph, program.graph, samples)


def test_a_good_network_is_the_int8_one(tmp_path, caplog):
    net, model = with_offset(0)
    samples = net.samples()
    for name, precision in ("plain", None), ("int8", "int8"):
        program = convloom.compile(model, BOARD, samples, precision=precision)
        program.save(tmp_path / name)
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "int8").read_bytes()
    assert (program.widened, caplog.text) == ((), "")
    true = relative_error(model.graph, program.graph, net.samples())
    assert program.output_error == pytest.approx(true, rel=0.3)
    assert convloom.load(tmp_path / "plain").fidelity == program.fidelity


def test_only_the_layers_that_need_it_are_widened_and_their_cost_is_said(caplog):
    net, model = with_offset(200)
    samples, unseen = net.samples(), net.samples(4)
    program = convloom.compile(model, BOARD, samples)
    assert (program.widened, program.precision) == (("offset", "back"), "auto")
    assert relative_error(model.graph, program.graph, unseen) < 0.05
    said = re.search(r"from ([\d,]+) to ([\d,]+) cycles.*: offset, back$", caplog.messages[0])
    narrow = convloom.compile(model, BOARD, samples, precision="int8")
    for each, cycles in zip((narrow, program), said.groups(), strict=True):
        with convloom.Session(each, "sim") as session:
            session.run(unseen[0])
        assert f"{session.report.cycles:,}" == cycles


@pytest.mark.parametrize("precision", ["int8", "mixed"])
def test_a_given_precision_is_kept_and_called_poor(precision, caplog):
    net, model = with_offset(200)
    program = convloom.compile(model, BOARD, net.samples(), precision=precision)
    assert "offset" not in program.widened and program.precision == precision
    assert program.fidelity.poor and program.output_error > 0.3
    assert "this program is poor" in caplog.text


def test_what_no_width_mends_is_refused_by_its_layer(caplog):
    net, model = with_offset(1e5)
    with pytest.raises(CompileError, match=r"layer 'back', which reads 'offset'.*--precision"):
        convloom.compile(model, BOARD, net.samples())
    for precision in "int16", "auto":
        assert convloom.compile(model, BOARD, net.samples(), precision=precision).fidelity.poor
    assert caplog.text.count("this program is poor") == 2


def test_a_rare_sample_that_was_held_out_is_put_back_to_set_the_ranges(caplog):
    net = Net()
    weight = np.eye(4, dtype=np.float32)[:, :, None, None] * np.float32([1, 1, 1, 50]).reshape(
        4, 1, 1
    )
    model = convloom.Model(net.graph([net.conv("x", 4, 1, weight=weight)]))
    samples = net.samples(5)
    for rank, sample in enumerate(samples):
        sample["x"] *= 1 + rank / 2
        sample["x"][0, 3] *= 0.01
    samples[2]["x"][0, 3, 0, 0] = 15
    assert divide_arrays(samples).checks[0] is samples[2]
    program = convloom.compile(model, BOARD, samples)
    assert relative_error(model.graph, program.graph, samples[2:3]) < 0.05
    assert "first held out overflowed" in caplog.text


def test_widen_gives_the_named_layers_sixteen_bits(caplog):
    net, model = with_offset(200)
    for widen in "back", ["back", "offset"]:
        program = convloom.compile(model, BOARD, net.samples(), precision="int8", widen=widen)
        (back,) = (node for node in program.graph.nodes if node.name == "back")
        types = [program.graph.types[name].dtype for name in (*back.inputs, back.output)]
        assert [*types, back.op.weight.dtype] == ["int16"] * 3
        assert program.output_error < 0.05 and not caplog.text
    for widen, message in ("bakc", "no layer 'bakc'.*'back'"), (3, "a layer's name"):
        with pytest.raises(UsageError, match=message):
            convloom.compile(model, BOARD, net.samples(), widen=widen)
    with pytest.raises(UsageError, match="quantized already"):
        convloom.compile(program, BOARD, widen="back")


def test_ruin_is_seen_behind_a_large_constant_and_a_softmax():
    net = Net((1, 4, 8, 8))
    lifted = net.conv("x", 16, name="lifted", bias=np.full(16, 60, np.float32))
    pooled = net.add("pool", AveragePool(Window((8, 8))), lifted)
    scores = net.add("scores", Softmax(1), net.add("row", Reshape((1, 16)), pooled))
    model = convloom.Model(net.graph([scores]), None, Classify(16, values="probabilities"))
    narrow, program = (
        convloom.compile(model, BOARD, net.samples(50), precision=p) for p in ("int8", None)
    )
    assert narrow.fidelity.poor and not program.fidelity.poor
    assert narrow.fidelity.kept < program.fidelity.kept and program.fidelity.answers == 10
    assert relative_error(model.graph, program.graph, net.samples()) < 0.05


def test_loud_samples_do_not_hide_the_ruin_of_ordinary_ones():
    net = Net()
    model, samples = convloom.Model(net.graph([net.conv(net.conv("x"))])), net.samples(4)
    samples[0]["x"] *= 100
    assert convloom.compile(model, BOARD, samples, precision="int8").fidelity.poor
    program = convloom.compile(model, BOARD, samples)
    assert relative_error(model.graph, program.graph, net.samples(4)) < 0.06


def test_raw_outputs_count_after_what_the_host_does_to_them():
    net = Net()
    lifted = net.conv("x", bias=np.full(8, 100, np.float32))
    centred = net.add("less", Sub(), lifted, net.add("level", Constant(np.float32([100]))))
    model, samples = convloom.Model(net.graph([centred])), net.samples()
    assert convloom.compile(model, BOARD, samples, precision="int8").fidelity.poor
    assert convloom.compile(model, BOARD, samples).output_error < 0.02


def test_random_arrays_calibrate_as_they_are(caplog):
    model = replace(edge_finder(), preprocess=replace(PRESETS["imagenet"], size=(SIDE, SIDE)))
    arrays = np.random.default_rng(0).random((10, 3, SIDE, SIDE), np.float32)
    assert convloom.compile(model, BOARD, arrays).output_error < 0.05 and not caplog.text


def test_images_with_no_edges_or_no_shapes_are_dull():
    wide = replace(PREPROCESS, size=(256, 256))
    blurred = [
        np.uint8(each.resize((256, 256)).filter(GaussianBlur(25))) for each in images(scenes(5))
    ]
    assert divide_images(ImageSamples("x", wide, blurred)).dull
    noise = np.random.default_rng(0).integers(0, 256, (5, 256, 256, 3), np.uint8)
    assert divide_images(ImageSamples("x", wide, list(noise))).dull


def test_a_model_that_carries_its_scales_is_checked_with_no_calibration(caplog):
    model = edge_finder()
    edges, result = (node.output for node in model.graph.nodes)

    def carrying(size):
        ranges = {edges: (np.zeros(1), np.full(1, size)), result: (np.full(1, -8), np.full(1, 8))}
        return convloom.Model(model.graph, PREPROCESS, model.postprocess, ranges=ranges)

    good, coarse = (convloom.compile(carrying(size), BOARD) for size in (8, 2000))
    assert (good.widened, good.fidelity.source) == ((), "images generated")
    assert set(coarse.widened) == {edges, result} and error_on(model, coarse, scenes(4)) < 0.1
    clipping = convloom.compile(carrying(0.05), BOARD)
    assert clipping.fidelity.poor and "check with --calibration" in caplog.text
    with pytest.raises(CompileError, match=f"layer '{edges}'.*own scales"):
        convloom.compile(carrying(0.05), BOARD, images(scenes(5)))


@pytest.mark.parametrize("count", [1, 4, 5, 23, 150])
def test_no_check_sets_a_range(count):
    frames = Net().samples(count)
    frames[0]["x"] *= 9
    division = divide_arrays([*frames, *frames])
    fitting, checks = ({f["x"].tobytes() for f in p} for p in (division.fitting, division.checks))
    assert checks and checks.isdisjoint(fitting) and frames[0]["x"].tobytes() in fitting
    assert len(division.fitting) == count - min(count // 5, 20)
    division = divide_images(ImageSamples("x", PREPROCESS, scenes(min(count, 23)) * 2))
    fitting, checks = ({f["x"].tobytes() for f in p} for p in (division.fitting, division.checks))
    assert checks and checks.isdisjoint(fitting) and not division.dull


DULL = {
    "dark": lambda x: x * 0.1,
    "nearly black": lambda x: x * 0.03,
    "flat": lambda x: 120 + x * 0.08,
    "overexposed": lambda x: 230 + x * 0.1,
    "dark between bars": lambda x: np.pad(
        x[8:-8] * 0.1, [(8, 8), (0, 0), (0, 0)], constant_values=114
    ),
}


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("kind", DULL)
def test_dull_images_give_a_program_for_ordinary_ones_too(kind, count):
    model = edge_finder()
    program = convloom.compile(model, BOARD, images(map(DULL[kind], scenes(count))))
    assert error_on(model, program, scenes(4, 50)) < 0.06
    assert error_on(model, program, map(DULL[kind], scenes(4, 50))) < 0.12


def test_dull_images_as_arrays_are_treated_alike():
    model, dark = edge_finder(), [PREPROCESS.tensor(each * 0.1) for each in scenes(10)]
    assert error_on(model, convloom.compile(model, BOARD, dark), scenes(4, 50)) < 0.06


def test_many_black_images_do_not_spoil_a_few_good_ones():
    model, noise = edge_finder(), np.random.default_rng(0).integers(0, 3, (60, SIDE, SIDE, 3))
    program = convloom.compile(model, BOARD, images([*noise, *scenes(2)]))
    assert error_on(model, program, scenes(4, 50)) < 0.06


BLANK = {
    "black": lambda n: np.zeros((SIDE, SIDE, 3)),
    "colours": lambda n: np.full((SIDE, SIDE, 3), (30 * n, 200, 255 - 30 * n)),
    "ramps": lambda n: np.broadcast_to(np.linspace(n, 250, SIDE)[:, None], (SIDE, SIDE, 3)),
    "sensor noise": lambda n: np.random.default_rng(n).normal(20, 3, (SIDE, SIDE, 3)),
    "black between bars": lambda n: DULL["dark between bars"](np.zeros((SIDE, SIDE, 3))),
}


@pytest.mark.parametrize("kind", BLANK)
def test_images_that_show_nothing_are_refused_unless_a_precision_is_given(kind, caplog):
    model, blank = edge_finder(), images(map(BLANK[kind], range(8)))
    with pytest.raises(UsageError, match=r"show nothing.*--precision"):
        convloom.compile(model, BOARD, blank)
    program = convloom.compile(model, BOARD, blank, precision="int8")
    assert "likely to be poor" in caplog.text and error_on(model, program, scenes(4, 50)) < 0.06


def test_a_stripe_on_a_plain_ground_is_no_letterbox():
    model, stripes = edge_finder(), np.zeros((10, SIDE, SIDE, 3))
    for at, stripe in enumerate(stripes):
        stripe[:, at : at + 6] = 255
    assert error_on(model, convloom.compile(model, BOARD, images(stripes[:8])), stripes[8:]) < 0.06


@pytest.mark.parametrize(("factor", "shown"), [(255, r"2\d\d"), (1 / 255, r"0\.003\d*")])
def test_arrays_in_other_units_than_the_preprocessing_are_refused(factor, shown, caplog):
    model, arrays = edge_finder(), [PREPROCESS.tensor(each) for each in scenes(10)]
    wrong = [each * factor for each in arrays]
    with pytest.raises(UsageError, match=f"to {shown}, .* gives 0 to 1.* scale the arrays"):
        convloom.compile(model, BOARD, wrong)
    convloom.compile(model, BOARD, wrong, precision="int8")
    assert "likely to be poor" in caplog.text
    assert error_on(model, convloom.compile(model, BOARD, arrays), scenes(4, 50)) < 0.06


def test_dnn_refuses_a_blob_in_other_units(tmp_path):
    program, (scene,) = convloom.compile(edge_finder(), BOARD, images(scenes(5))), scenes(1, 50)
    program.save(tmp_path / "m.loom")
    net = convloom.dnn.readNet(str(tmp_path / "m.loom"))
    net.setInput(convloom.dnn.blobFromImage(scene))
    with pytest.raises(UsageError, match="takes 0 to 1"):
        net.forward()
    net.setInput(convloom.dnn.blobFromImage(scene, 1 / 255))
    with convloom.Session(program) as session:
        (wanted,) = session.run(PREPROCESS.tensor(scene)).values()
    np.testing.assert_array_equal(net.forward(), wanted)


def test_constant_arrays_are_refused():
    _, model = with_offset(0)
    with pytest.raises(UsageError, match="one value throughout"):
        convloom.compile(model, BOARD, [np.full((1, 4, 12, 12), n, np.float32) for n in (0, 1)])


@pytest.mark.parametrize("backend", ["reference", "cpu", "sim"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_an_input_in_other_units_is_refused_with_both_ranges(backend, channels_last):
    net, random = Net((1, 8, 8, 8)), np.random.default_rng(0)
    source = net.add("turn", Transpose((0, 3, 1, 2)), "x") if channels_last else "x"
    model = convloom.Model(
        net.graph([net.conv(source, activation=Activation(ActivationKind.RELU))])
    )
    program = convloom.compile(model, BOARD, random.random((40, 8, 8, 8), np.float32))
    x = random.random((1, 8, 8, 8), np.float32)
    x.flat[:2] = 0, 1
    with convloom.Session(program, backend) as session:
        for call in session.run, session.trace:
            with pytest.raises(UsageError, match=r"'x' runs from 0 to 255, .* takes 0 to 1\.\d"):
                call(np.concatenate([x, x * 255]))
        for wrong in 2 * x - 1.05, 255 * x * (x > 0.8):
            with pytest.raises(UsageError, match="would be clipped"):
                session.run(wrong)
        for place, value in (0, np.nan), (77, np.inf), (-1, -np.inf):
            wrong = np.concatenate([x, x])
            wrong.flat[place] = value
            with pytest.raises(UsageError, match="holds NaN or infinity"):
                session.run(wrong)
        for fine in x, 0 * x, x * 1.3:
            assert session.run(fine).keys() == set(model.graph.outputs)
        assert relative_error(model.graph, program.graph, [{"x": x}]) < 0.02
