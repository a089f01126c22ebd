"""Whole TFLite files: quantized ones, their layout, names and labels, and how they compile."""

import zipfile

import numpy as np
import pytest
from support.compare import relative_error
from support.tensorflow_files import opencv_output
from support.tflite_files import FUSED, VALID, LiteRT, TfliteNet, compare

import convloom
from convloom.graph.execute import execute
from convloom.importers import tflite
from convloom.importers.custom import register_layer


def test_half_precision_and_dynamic_range_weights(tmp_path):
    net, plain = TfliteNet(), TfliteNet()
    weight, scales = net.random.integers(-127, 128, (5, 3, 3, 4), np.int8), np.arange(1, 6) / 300
    real = (weight * scales.reshape(-1, 1, 1, 1)).astype(np.float32)
    bias, options = net.values(5).astype(np.float16), {"strideH": 1, "strideW": 1}
    narrow = net.constant(weight, scales), net("DEQUANTIZE", bias)
    y = net("CONV_2D", net.input(1, 6, 7, 4, name="x"), *narrow, name="y", **options)
    z = plain("CONV_2D", plain.input(1, 6, 7, 4, name="x"), real, bias.astype("f4"), **options)
    # LiteRT rounds such a layer's input as well, so it is no exact reference for the file itself.
    assert compare(net.save(tmp_path / "narrow.tflite", y), tolerance=0.02).count("Conv") == 1
    reference = LiteRT(plain.save(tmp_path / "plain.tflite", z))
    inputs = reference.random_inputs()
    actual = execute(convloom.load(tmp_path / "narrow.tflite").graph, inputs)["y"]
    assert relative_error(actual, *reference.run(inputs).values()) < 1e-5


def quantized_net(path, dtype, seed=0, float_ends=False):
    """A small MobileNet, in which only the ranges say that there is a ReLU6 and a ReLU."""
    net, least = TfliteNet(seed), np.iinfo(dtype).min

    def steps(low, high):
        scale = np.float32((high - low) / 255)
        return dtype, scale, least + round(-low / scale)

    def conv(kind, x, shape, axis, before, after):
        scales = net.random.uniform(0.002, 0.004, shape[axis] if dtype == "int8" else 1)
        weight = net.random.integers(least + 1, least + 256, shape).astype(dtype)
        bias = net.random.integers(-3000, 3000, shape[axis], np.int32)
        scales = scales.astype(np.float32)
        constants = (
            net.constant(weight, scales, least + 128, axis),
            net.constant(bias, scales * before[1]),
        )
        more = {"depthMultiplier": 1} if axis else {}
        return net(kind, x, *constants, steps=after, strideH=1, strideW=1, **more)

    image, relu6, relu, wide = steps(-1, 1), steps(0, 6), steps(0, 2.7), steps(-4.1, 5)
    if float_ends:
        x = net("QUANTIZE", net.input(1, 10, 9, 3), steps=image)
    else:
        x = net.input(1, 10, 9, 3, steps=image)
    x = conv(
        "CONV_2D",
        net("PAD", x, [[0, 0], [1, 0], [0, 1], [0, 0]], steps=image),
        (8, 3, 3, 3),
        0,
        image,
        relu6,
    )
    y = conv("DEPTHWISE_CONV_2D", x, (1, 3, 3, 8), 3, relu6, relu)
    y = conv("CONV_2D", y, (8, 1, 1, 8), 0, relu, wide)
    y = net("ADD", x, y, steps=wide, fusedActivationFunction=0)
    y = net("MUL", y, net("LOGISTIC", y, steps=(dtype, 1 / 256, least)), steps=steps(-0.3, 5))
    y = conv("CONV_2D", y, (4, 1, 1, 8), 0, steps(-0.3, 5), wide)
    return net.save(path, net("DEQUANTIZE", y) if float_ends else y)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_file_takes_its_own_integers_or_real_values(dtype, tmp_path):
    for seed in range(3):
        compare(quantized_net(tmp_path / f"{seed}.tflite", dtype, seed), tolerance=2.01)
    model = convloom.load(tmp_path / "0.tflite")
    ((name, integers),) = LiteRT(tmp_path / "0.tflite").random_inputs().items()
    _, scale, zero = model.integer_inputs[name]
    real = (integers.astype(np.float32) - zero) * np.float32(scale)
    convloom.compile(model, "pynq-z2").save(tmp_path / "a.loom")
    for network in (model, convloom.load(tmp_path / "a.loom")):
        session = convloom.Session(network, "reference")
        np.testing.assert_equal(session.run(integers), session.run(real))


@pytest.mark.parametrize("steps", [("int8", 0.037, -20), ("uint8", 0.11, 128)])
def test_a_quantized_average_breaks_ties_as_litert_does(steps, tmp_path):
    net, options = TfliteNet(), {"filterHeight": 2, "filterWidth": 2, "strideH": 1, "strideW": 1}
    y = net("AVERAGE_POOL_2D", net.input(1, 9, 9, 8, steps=steps), steps=steps, **options)
    compare(net.save(tmp_path / "a.tflite", y), tolerance=0.01)


def test_a_quantized_file_with_float_ends(tmp_path):
    path = quantized_net(tmp_path / "a.tflite", "int8", float_ends=True)
    compare(path, tolerance=2.01, step=9.1 / 255)
    assert not convloom.load(path).integer_inputs


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_file_compiles_by_its_own_scales_into_one_segment(dtype, tmp_path):
    path = quantized_net(tmp_path / "a.tflite", dtype)
    program, reference = convloom.compile(convloom.load(path), "pynq-z2"), LiteRT(path)
    inputs = reference.random_inputs()
    ((name, expected),) = reference.run(inputs).items()
    actual = convloom.Session(program, "sim").run(inputs)[name]
    assert np.abs(actual - expected).max() <= 4.01 * reference.steps[name]
    assert len(program.segments) == 1
    host = [type(node.op).__name__ for node in program.host_nodes]
    assert host == ["Transpose", "Quantize", "Dequantize", "Transpose"]


def test_a_quantized_squeeze_and_excite_and_a_detector_head_compile(tmp_path):
    """Only the gate's product and the decoding are left to the host."""
    net, signed, unit = TfliteNet(), ("int8", 0.04, -3), ("int8", 1 / 256, -128)

    def weighted(kind, x, before, *shape, **options):
        weight = net.constant(net.random.integers(-127, 128, shape, np.int8), 0.003)
        bias = net.constant(np.zeros(shape[0], np.int32), 0.003 * before[1])
        return net(kind, x, weight, bias, steps=signed, **options)

    plain = {"strideH": 1, "strideW": 1}
    x = weighted("CONV_2D", net.input(1, 6, 5, 3, steps=signed), signed, 8, 3, 3, 3, **plain)
    x = net("HARD_SWISH", x, steps=signed)
    gate = net("MEAN", x, [1, 2], keepDims=False, steps=signed)
    gate = weighted("FULLY_CONNECTED", gate, signed, 8, 8, keepNumDims=False)
    gate = net("RESHAPE", net("LOGISTIC", gate, steps=unit), [1, 1, 1, 8], steps=unit)
    x = net("MUL", x, gate, steps=signed)
    offsets, scores = (
        net(
            "RESHAPE", weighted("CONV_2D", x, signed, n, 1, 1, 8, **plain), [1, -1, n], steps=signed
        )
        for n in (4, 3)
    )
    ends = net("DEQUANTIZE", offsets), net("DEQUANTIZE", net("LOGISTIC", scores, steps=unit))
    options = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 10.0)
    options |= {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    anchors = net.random.uniform(0.2, 0.6, (30, 4)).astype(np.float32)
    found = net("TFLite_Detection_PostProcess", *ends, anchors, count=4, **options)
    path = net.save(tmp_path / "a.tflite", *found)
    program = convloom.compile(convloom.load(path, mean=127.5, std=32), "pynq-z2")
    assert not {"Conv", "Linear"} & {type(node.op).__name__ for node in program.host_nodes}
    image = net.random.integers(0, 256, (6, 5, 3), np.uint8)
    boxes = convloom.Session(program, "sim").predict(image).boxes
    assert boxes == convloom.Session(program, "reference").predict(image).boxes
    steps = np.rint(program.preprocess.tensor(image) / 0.04 - 3).astype(np.int8)
    _, labels, best, _ = LiteRT(path).run({"t0": steps}).values()
    assert (boxes[0].index, boxes[0].score) == (labels[0, 0], pytest.approx(best[0, 0], abs=0.02))


def test_no_transpose_lies_between_convolutions(tmp_path):
    """The blocks of MobileNetV3, ShuffleNet, YOLO and DeepLab, as the converter writes them."""
    net, sixth = TfliteNet(), np.float32(1 / 6)
    x = net("SUB", net("MUL", net.input(1, 12, 10, 3), np.float32(0.5)), np.float32(1))
    x = net.conv(net("PAD", x, [[0, 0], [0, 1], [0, 1], [0, 0]]), 3, 8, stride=2, padding=VALID)
    gate = net("ADD", x, np.float32(3), fusedActivationFunction=FUSED.RELU6)
    x = net("MUL", x, net("MUL", gate, sixth))
    x = net("TRANSPOSE", net("RESHAPE", x, [1, 6, 5, 2, 4]), [0, 1, 2, 4, 3])
    left, right = net("SPLIT", np.int32(3), net("RESHAPE", x, [1, 6, 5, 8]), count=2, numSplits=2)
    y = net("SPACE_TO_BATCH_ND", left, [2, 2], [[2, 2], [2, 3]])
    y = net("BATCH_TO_SPACE_ND", net.conv(y, 4, 0, padding=VALID), [2, 2], [[0, 0], [0, 1]])
    y = net("ADD", y, net.values(4))
    y = net("MUL", y, net("LOGISTIC", y))
    z = net.conv(net("RESHAPE", net("MEAN", right, [1, 2], keepDims=False), [1, 1, 1, 4]), 4, 4, 1)
    x = net("CONCATENATION", y, net("RESIZE_BILINEAR", z, [6, 5], alignCorners=True), axis=3)
    x = net.conv(net("RESIZE_NEAREST_NEIGHBOR", x, [12, 10], halfPixelCenters=True), 8, 2)
    assert " ".join(compare(net.save(tmp_path / "a.tflite", x))) == (
        "Transpose ChannelScale Conv Gather Slice Slice Conv AveragePool Conv Upsample Concat "
        "Upsample Conv Transpose"
    )


@pytest.mark.parametrize("way", ["stacked", "times ones", "tiled", "deconvolved"])
def test_a_feature_pyramid_is_one_segment(way, tmp_path):
    """The Object Detection API has two ways to repeat pixels. Tiling only looks like them."""
    net = TfliteNet()
    x = net.conv(net.input(1, 3, 4, 3), 3, 4)
    if way == "times ones":
        x = net("MUL", net("RESHAPE", x, [1, 3, 1, 4, 1, 4]), np.ones((2, 1, 2, 1), np.float32))
    elif way == "deconvolved":
        x = net("TRANSPOSE_CONV", [1, 6, 8, 4], net.values(4, 3, 3, 4), x, strideH=2, strideW=2)
    for axis in {"stacked": (3, 2), "tiled": (2, 1)}.get(way, ()):
        x = net("PACK", x, x, valuesCount=2, axis=axis)
    path = net.save(tmp_path / "a.tflite", net.conv(net("RESHAPE", x, [1, 6, 8, 4]), 4, 2))
    assert ("Upsample" in compare(path)) == (way in ("stacked", "times ones"))
    program = convloom.compile(convloom.load(path), "pynq-z2", [net.values(1, 3, 4, 3)])
    assert len(program.segments) == 1 + (way == "tiled")


def small(path, batch=1, names=("stem;fused/Relu;fused/Conv2D", "y;z")):
    net = TfliteNet()
    x = net.conv(net.input(batch, 8, 6, 3, name="x"), 3, 4, fused=FUSED.RELU)
    y = net.conv(x, 4, 5, stride=2)
    net.graph.tensors[x].name, net.graph.tensors[y].name = names
    return net.save(path, y)


def test_an_image_of_channels_last_reaches_the_device_as_pixels(tmp_path):
    model = convloom.load(small(tmp_path / "a.tflite"), mean=127.5, std=127.5, head="raw")
    image = np.random.default_rng(0).integers(0, 256, (8, 6, 3), np.uint8)
    x = model.preprocess.tensor(image)
    session = convloom.Session(convloom.compile(model, "pynq-z2", [x]), "sim")
    expected = session.run(x)
    assert session.report.host_ops == ("Transpose", "Quantize", "Dequantize", "Transpose")
    np.testing.assert_equal(session.predict(image).outputs, expected)
    assert session.report.host_ops == ("Dequantize", "Transpose")


def test_size_batch_and_outputs(tmp_path):
    path = small(tmp_path / "模型 a.TFLite")
    compare(path, size=(5, 11))
    for name in ("stem", "stem;fused/Relu;fused/Conv2D"):
        assert convloom.load(path, outputs=name).graph.types[name].shape == (1, 8, 6, 4)
    assert tflite.layer_names(path) == (("stem;fused/Relu;fused/Conv2D", "y;z"), ("y;z",))
    compare(small(tmp_path / "b.tflite", batch=3))
    assert convloom.load(tmp_path / "b.tflite").graph.inputs["x"].shape == (1, 8, 6, 3)


def test_opencvs_view(tmp_path):
    path, x = small(tmp_path / "a.tflite"), TfliteNet().values(1, 3, 8, 6)
    graph = tflite.read_model(path, None, None, None, opencv=True).graph
    assert relative_error(execute(graph, {"x": x})["y;z"], opencv_output(x, path)) < 1e-5


def test_labels_come_from_the_file_that_is_zipped_onto_the_model(tmp_path):
    net = TfliteNet()
    y = net("FULLY_CONNECTED", net.input(1, 4), net.values(2, 4), -1, keepNumDims=False)
    with zipfile.ZipFile(net.save(tmp_path / "a.tflite", y), "a") as archive:
        archive.writestr("labels.txt", "cat\r\n狗\r\n")
    assert convloom.load(tmp_path / "a.tflite").postprocess.labels == ("cat", "狗")


def test_a_layer_of_the_users_sees_the_files_layout(tmp_path):
    net = TfliteNet()
    y = net("Lift", net.conv(net.input(1, 5, 6, 3), 3, 4), net.values(4), times=3, name="y")
    path, seen = net.save(tmp_path / "a.tflite", y), []
    with pytest.raises(convloom.Error, match=r"Lift: this operator is not(.|\n)*register_layer"):
        convloom.load(path)

    def lift(inputs, attributes):
        seen.append(([x.shape for x in inputs], attributes))
        return inputs[0] + inputs[1] * attributes["times"]

    register_layer("Lift", lift)
    try:
        assert convloom.load(path).graph.types["y"].shape == (1, 5, 6, 4)
    finally:
        register_layer("Lift", None)
    assert seen == [([(1, 5, 6, 4), (4,)], {"times": 3})]
