"""What runs on the host, why, and in which order."""

from dataclasses import replace

import pytest
from support.quantizing import RELU, Net, checked, relative_error, segments

from convloom.boards import load_board
from convloom.contract.capabilities import ALL_CAPABILITIES, Capability, capabilities_of
from convloom.graph.ops.elementwise import Add, Constant, Div, Mul, Softmax, Sub, Unary, UnaryKind
from convloom.graph.ops.integer import Dequantize, IntAveragePool, Quantize
from convloom.graph.ops.layout import Concat, Pad, PadMode, Reshape, Slice
from convloom.graph.ops.pool import AveragePool, LocalResponseNorm, MaxPool, Reduce, ReduceKind
from convloom.graph.window import Window
from convloom.partition import partition

NORM = LocalResponseNorm(3, 0.1, 0.75, 1.0)
BORDER = ((0, 0), (0, 0), (1, 1), (1, 1))


def placed(net, *outputs):
    graph = net.graph(outputs)
    result = checked(graph, net.samples())
    assert result.host_reasons == partition(graph).host_reasons
    assert relative_error(graph, result.graph, net.samples(4)) < 0.04
    return result


def test_the_classifier_is_on_the_host_and_its_pool_is_not():
    net = Net()
    pooled = net.add("pool", AveragePool(Window((12, 12))), net.conv("x", activation=RELU))
    scores = net.linear(net.add("flatten", Reshape((1, 8)), pooled), 5)
    result = placed(net, net.add("softmax", Softmax(1), scores))
    assert list(result.host_reasons) == ["flatten", "linear", "softmax"]
    assert "classifier" in result.host_reasons["linear"]
    assert isinstance(result.graph.producers["pool"].op, IntAveragePool)


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (NORM, "has no LocalResponseNorm"),
        (Slice(2, 1, 9), "adjacent channels"),
        (Slice(1, 0, 8, 2), "adjacent channels"),
        (Pad(((0, 0), (1, 1), (0, 0), (0, 0)), PadMode.REFLECT), "rows and columns with the map"),
        (Pad(BORDER, value=-1e9), "only with a finite value"),
        (Concat(3), "only by their channels"),
    ],
)
def test_an_operator_that_the_accelerator_lacks_runs_between_segments(op, reason):
    net = Net()
    result = placed(net, net.conv(net.add("odd", op, net.conv("x"))))
    assert list(result.host_reasons) == ["odd"]
    assert reason in result.host_reasons["odd"]
    assert segments(result.graph) == 2


def test_a_broadcast_add_is_on_the_host_only_if_both_sides_broadcast():
    net = Net()
    first = net.conv("x")
    mean = net.add("pool", AveragePool(Window((12, 12))), first)
    assert placed(net, net.conv(net.add("one", Add(), first, mean))).host_reasons == {}
    result = placed(net, net.conv(net.add("add", Add(), net.conv(first, 1), mean)))
    assert result.host_reasons == {"add": "the accelerator broadcasts only one of two maps"}


def test_a_constant_map_can_be_a_residual():
    net = Net()
    constant = net.add("constant", Constant(net.normal(1, 8, 12, 12)))
    result = placed(net, net.conv(net.conv("x"), residual=constant))
    assert (list(result.host_reasons), segments(result.graph)) == (["constant"], 1)


def test_parallel_branches_share_their_segments():
    net = Net()
    branches = [net.conv(net.add("norm", NORM, net.conv("x"))) for _ in range(3)]
    assert segments(placed(net, net.add("join", Concat(1), *branches)).graph) == 2


def test_a_layer_norm_that_is_spelled_out_takes_one_round_trip():
    net = Net()
    first, mean = net.conv("x"), Reduce(ReduceKind.MEAN, (1,))
    centred = net.add("centred", Sub(), first, net.add("mean", mean, first))
    variance = net.add("variance", mean, net.add("square", Mul(), centred, centred))
    spread = net.add("spread", Unary(UnaryKind.SQRT), variance)
    result = placed(net, net.conv(net.add("normal", Div(), centred, spread)))
    assert "between host operators" in result.host_reasons["centred"]
    assert segments(result.graph) == 2


def test_a_pool_between_host_operators_gets_no_segment():
    net = Net()
    pooled = net.add("pool", MaxPool(Window((2, 2))), net.add("norm", NORM, net.conv("x")))
    result = placed(net, net.conv(net.add("again", NORM, pooled)))
    assert "between host operators" in result.host_reasons["pool"]
    assert segments(result.graph) == 2


def test_a_graph_with_nothing_for_the_accelerator_stays_float():
    net = Net()
    result = placed(net, net.add("norm", NORM, "x"))
    assert [node.op for node in result.graph.nodes] == [NORM]


def test_a_batch_of_maps_is_on_the_host():
    net = Net()
    pair = net.add("pair", Reshape((2, 4, 12, 12)), net.conv("x"))
    reasons = placed(net, net.conv(pair, name="both")).host_reasons
    assert reasons["both"] == "the accelerator takes one feature map, not float32[2x4x12x12]"


def test_names():
    net = Net()
    inner = net.conv("x", name="x:int")
    early = net.conv(inner, name="early")
    graph = placed(net, net.conv(early, name="late"), early, "x").graph
    types = {name: tensor.dtype for name, tensor in graph.types.items()}
    assert types == {
        **dict.fromkeys(["x", "early", "late"], "float32"),
        **dict.fromkeys(["x:int_2", "x:int", "early:int", "late:int"], "int8"),
    }
    assert [isinstance(node.op, Quantize | Dequantize) for node in graph.nodes].count(True) == 3


def test_two_inputs():
    net = Net()
    net.inputs["y"] = net.types["y"] = net.types["x"]
    graph = net.graph([net.conv("x", 4, residual="y")])
    samples = [{"x": one["x"], "y": 5 * one["x"][:, ::-1]} for one in net.samples(20)]
    assert relative_error(graph, checked(graph, samples[:16]).graph, samples[16:]) < 0.03


def test_the_capabilities_follow_from_the_parameters():
    design = load_board("pynq-z2").accelerator
    assert capabilities_of(replace(design, weight_decoder=1)) == ALL_CAPABILITIES
    lacking = ALL_CAPABILITIES - capabilities_of(replace(design, weight_decoder=0))
    assert lacking == {Capability.PACKED_WEIGHTS}
