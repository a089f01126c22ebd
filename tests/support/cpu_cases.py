"""Graphs that reach every path of the cpu kernels, to compare each build with the reference."""

from dataclasses import replace
from unittest import mock

import numpy as np

from convloom.backends.cpu import chains
from convloom.backends.cpu.runner import CpuRunner
from convloom.contract.arithmetic import OutputStage
from convloom.graph.builder import Builder
from convloom.graph.core import Graph, Node, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops import elementwise, layout, pool
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.integer import Dequantize, IntConv, IntInterpolate, Quantize
from convloom.graph.window import Window
from support.integer_networks import attention_network, mobile_network, random_network

_CHANNELS = 1, 3, 8, 17, 32, 45, 70, 130
_BINARY = (
    elementwise.Add,
    elementwise.Sub,
    elementwise.Mul,
    elementwise.Maximum,
    elementwise.Minimum,
)


class _FloatNetwork:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        shape = 1 + (seed % 7 == 0), self.pick(_CHANNELS), *map(int, random.integers(1, 34, 2))
        self.builder = Builder({"x": TensorType(shape)})
        self.inputs = {"x": self.values(*shape)}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def values(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def activation(self, channels):
        kind = self.pick([None, None, ActivationKind.RELU, ActivationKind.LEAKY, *ActivationKind])
        slope = self.pick([0.1, self.values(channels)]) if kind is ActivationKind.LEAKY else 0.3
        return kind and Activation(kind, slope, low=-0.5, high=1.5, offset=0.4)

    def window(self, x):
        if self.random.random() < 0.4:
            return self.pick([Window(), Window((3, 3), pads=(1, 1, 1, 1))])
        kernel, stride, dilation = (
            tuple(map(int, self.random.integers(1, most, 2))) for most in (6, 3, 3)
        )
        extent, size = Window(kernel, dilation=dilation).extent, self.builder.shape(x)[2:]
        before = [int(self.random.integers(side)) for side in kernel]
        after = [max(self.pick([0, 1]), extent[i] - size[i] - before[i]) for i in (0, 1)]
        return Window(kernel, stride, dilation, (*before, *after))

    def conv(self, x, window, outputs, groups=1, residual=()):
        shape = outputs, self.builder.shape(x)[1] // groups, *window.kernel
        weight = self.values(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))
        stages = self.activation(outputs), self.activation(outputs) if residual else None
        op = Conv(weight, self.values(outputs), window, groups, *stages)
        return self.builder.add("conv", op, x, *residual)

    def grow(self, x):
        add, (batch, channels, height, width) = self.builder.add, self.builder.shape(x)
        same = self.pick([Window(), Window((3, 3), pads=(1, 1, 1, 1))])
        groups = self.pick([each for each in (1, 2, 3, 5, channels) if channels % each == 0])
        shapes = [(), (width,), (1, channels, 1, 1), (1, 1, height, width), (height, 1)]
        other = elementwise.Constant(self.values(*self.pick(shapes)))
        border = ((0, 0), (0, 1), (1, 0), (2, 1))
        choices = [
            lambda: self.conv(x, self.window(x), self.pick(_CHANNELS)),
            lambda: self.conv(x, Window((3, 3), pads=(2, 0, 1, 2)), self.pick(_CHANNELS)),
            lambda: self.conv(self.conv(x, same, 40), same, channels, residual=[x]),
            lambda: self.conv(x, self.window(x), channels, channels),
            lambda: self.conv(x, self.window(x), groups * self.pick([1, 2, 3]), groups),
            lambda: add("pool", pool.AveragePool(self.window(x)), x),
            lambda: add("pool", pool.MaxPool(Window((3, 2), (2, 1), pads=(1, 1, 1, 0))), x),
            lambda: add("join", layout.Concat(self.pick([1, 2])), x, self.conv(x, same, channels)),
            lambda: add("slice", layout.Slice(1, channels // 3, channels), x),
            lambda: add("turn", layout.Transpose((0, 1, 3, 2)), x),
            lambda: add("shape", layout.Reshape((batch, channels, width, height)), x),
            lambda: add("pad", layout.Pad(border, self.pick(list(layout.PadMode)), 2.5), x),
            lambda: add("spread", layout.Spread((2, 1)), x),
            lambda: add("pair", self.pick(_BINARY)(), x, self.conv(x, same, channels)),
            lambda: add("broadcast", self.pick(_BINARY)(), add("constant", other), x),
            lambda: add("activation", self.activation(channels) or elementwise.Softmax(1), x),
            lambda: add("scale", elementwise.ChannelScale(*self.values(2, channels)), x),
        ]
        return self.pick(choices)()


def float_network(seed):
    network, x = _FloatNetwork(seed), "x"
    for _ in range(4):
        x = network.grow(x)
    batch, *rest = network.builder.shape(x)
    size = int(np.prod(rest))
    flat = network.builder.add("flat", layout.Reshape((batch, size)), x)
    linear = Linear(network.values(5, size) / np.float32(np.sqrt(size)), network.values(5))
    return network.builder.graph([x, network.builder.add("linear", linear, flat)]), network.inputs


def integer_network(seed):
    graph, x = (random_network, mobile_network, attention_network)[seed % 3](seed)
    return graph, {"x": x}


def with_float_ends(graph, inputs):
    """An integer network that takes and gives its integers as floats, and such inputs."""

    def plain(name):
        return np.ones(graph.types[name].shape[1]), np.zeros(graph.types[name].shape[1])

    bits = 8 * inputs["x"].itemsize
    first = Node("quantize", Quantize(*plain("x"), bits), ("real",), "x")
    last = [Node(f"{y} real", Dequantize(*plain(y)), (y,), f"{y} real") for y in graph.outputs]
    nodes, outputs = (first, *graph.nodes, *last), tuple(node.output for node in last)
    real = inputs["x"].astype(np.float32)
    return Graph({"real": TensorType(real.shape)}, nodes, outputs), {"real": real}


def conversions(bits):
    """A graph that quantizes ties, which round to even, and values beyond the range."""
    builder = Builder({"x": TensorType((1, 3, 9, 40))})
    scale, zero = np.array([0.5, 0.013, 3.0], np.float32), np.array([0, -7.25, 100], np.float32)
    whole = builder.add("whole", Quantize(scale, zero, bits), "x")
    graph = builder.graph([whole, builder.add("real", Dequantize(scale, zero), whole)])
    steps = np.arange(-180, 180).reshape(9, 40) / 2 * (1 if bits == 8 else 401)
    return graph, {
        "x": (steps * np.array([1, 3, 1])[:, None, None] * scale[:, None, None])[None].astype("f")
    }


def attention():
    """YOLO11's, and then its DFL: products of stacks of matrices, and softmax along either end."""
    random, builder = np.random.default_rng(0), Builder({"x": TensorType((1, 2, 9, 21))})
    add, turn = builder.add, layout.Transpose((0, 1, 3, 2))
    scores = add("scores", MatMul(), add("turned", turn, "x"), "x")
    scaled = add(
        "scaled", elementwise.Mul(), scores, add("c", elementwise.Constant(np.float32([9])))
    )
    shares = add("shares", elementwise.Softmax(3), scaled)
    mixed = add("mixed", MatMul(), "x", add("back", turn, shares))
    bins = add("bins", elementwise.Softmax(1), add("swap", layout.Transpose((0, 2, 1, 3)), mixed))
    mean = Conv(np.arange(9, dtype="f").reshape(1, 9, 1, 1), np.zeros(1, "f"), Window())
    outputs = [add("mean", mean, bins), add("rows", elementwise.Softmax(2, log=True), mixed)]
    return builder.graph(outputs), {"x": random.standard_normal((1, 2, 9, 21), np.float32)}


def float_ending(seed):
    """A program's last layers as a YOLO has them, on values from subnormal to saturating."""
    random, builder = (
        np.random.default_rng(seed),
        Builder({"x": TensorType((1, 19, 6, 23), "int8")}),
    )
    add, scale = builder.add, (10.0 ** random.uniform(-3, 0.5, 19)).astype("f")
    scale[:2] = 1e-42, 9
    real = add("real", Dequantize(scale, random.uniform(-9, 9, 19).astype("f")), "x")
    bins = add("bins", elementwise.Softmax(1 + seed % 3), real)
    mean = Conv(np.arange(19, dtype="f").reshape(1, 19, 1, 1), np.ones(1, "f"), Window())
    outputs = [add("mean", mean, bins), add("scores", Activation(ActivationKind.SIGMOID), real)]
    three = add("three", elementwise.Constant(np.float32([3])))
    outputs += [add(kind.__name__, kind(), real, three) for kind in (*_BINARY[:3], elementwise.Div)]
    return builder.graph(outputs), {"x": random.integers(-128, 128, (1, 19, 6, 23), np.int8)}


def extreme_stage(seed):
    """A layer whose coefficients and sums are of every size that the output stage allows."""
    random, channels = np.random.default_rng(seed), 150

    def sized(bits, signed=True):
        values = random.integers(0, 1 << bits, channels) >> random.integers(0, bits, channels) // 2
        values[random.integers(channels)] = (1 << bits) - 1
        return values * (random.choice([-1, 1], channels) if signed else 1)

    kind, joining = seed % 6, seed // 6 % 3
    steps = random.integers(-60, 60, 256) * 4
    ends = np.sort([sized(15), sized(15)], axis=0) if seed % 5 == 0 else [[-32768], [32767]]
    slopes = [np.full(channels, 1 << 15), np.zeros(channels, int)]
    # x86 has a quicker way for layers whose multipliers and sums are all like the compiler's.
    usual, multiplier = np.arange(channels) < (96 if seed % 7 == 0 else channels), sized(16, False)
    shift = random.integers(0, 32, channels)
    bias = sized(30) >> np.maximum(random.integers(0, 20, channels), (14 - shift) * usual)
    shift = np.maximum(shift, 3 * usual)
    multiplier = np.where(
        usual, multiplier | 1 << 14, multiplier >> random.choice([0, 9], channels)
    )
    multiplier[:4], shift[3] = (0, 1 << 14, (1 << 16) - 1, 77), 21
    stage = OutputStage(
        *(bias, shift, multiplier, [*slopes, *[sized(17)] * 4][kind]),
        np.minimum(sized(16 if kind == 5 else 24, False), np.where(usual, (1 << 21) - 1, 1 << 24)),
        *(sized(7), sized(7), *np.broadcast_to(ends, (2, channels))),
        bits=(8, 8, 8, 16)[seed // 18 % 4],
        residual_first=joining == 1,
        table=np.cumsum([0, *steps]) if kind in (3, 4) else None,
        scaled_table=kind == 4,
        residual_multiplies=kind == 5,
    )
    shapes = {"x": (1, 40, 5, 8)} | ({"r": (1, channels, 5, 8)} if joining or kind == 5 else {})
    builder = Builder({name: TensorType(shape, "int8") for name, shape in shapes.items()})
    weight = random.integers(-127, 128, (channels, 40, 1, 1), np.int8)
    layer = IntConv(
        weight=weight, window=Window(), groups=1, pad_value=np.zeros(40, np.int8), stage=stage
    )
    inputs = {name: random.integers(-128, 128, shape, np.int8) for name, shape in shapes.items()}
    return builder.graph([builder.add("y", layer, *shapes)]), inputs


def integer_layer(weight, window, pad_value, x, shift, groups=1):
    """One layer whose 16-bit results are its sums, shifted right, and its input."""
    outputs, builder = len(weight), Builder({"x": TensorType(x.shape, "int8")})
    stage = replace(OutputStage.identity(outputs), shift=np.full(outputs, 12 + shift), bits=16)
    pad_values = np.full(x.shape[1], pad_value, np.int8)
    layer = IntConv(weight.astype(np.int8), window, groups, pad_values, stage)
    return builder.graph([builder.add("y", layer, "x")]), {"x": x.astype(np.int8)}


def saturating_bytes(seed):
    """A layer where x86's byte product saturates: everywhere, seldom, or by a hair."""
    random, pad_value = np.random.default_rng(seed), (-128, 0)[seed % 2]
    kernel, stride = [((1, 1), 1), ((3, 3), 2), ((2, 3), 1), ((1, 1), 2)][seed // 2 % 4]
    window = Window(kernel, (stride, stride), (1, 1 + seed % 5 // 4), (seed % 3 // 2,) * 4)
    channels, outputs = random.choice([16, 17, 38, 67]), random.choice([1, 8, 21, 70])
    weight = random.choice([-127, -126, -66, -1, 0, 2, 65, 127], (outputs, channels, *kernel))
    shape = 1, channels, 11, 19
    x = [
        random.integers(-128, 128, shape),
        np.where(random.random(shape) < 0.1, random.choice([-128, 127], shape), pad_value),
        random.integers(0, 4, shape) if pad_value else random.choice([-65, -64, 64, 65], shape),
    ][seed % 3]
    return integer_layer(weight, window, pad_value, x, int(np.log2(weight[0].size)) // 2)


def greatest_sums(channels):
    """A 3x3 layer at its extremes. With over 229 channels, its sums do not fit Winograd's."""
    random = np.random.default_rng(channels)
    weight = random.choice([-127, 127], (16, channels, 3, 3))
    x = random.choice([-128, 127], (1, channels, 15, 18))
    weight[0], weight[1], x[..., :7] = 127, -127, -128
    return integer_layer(weight, Window((3, 3), pads=(1, 0, 1, 2)), 127, x, 11)


def sliding_window(seed):
    """A depthwise layer of a common shape, on a map that may be narrower than its window."""
    random, side, stride = np.random.default_rng(seed), (3, 5)[seed % 2], 1 + seed // 2 % 2
    pads = tuple(map(int, random.integers(0, side, 4)))
    height, width = (max(random.choice([1, 7, 18, 75]), side - sum(pads[at::2])) for at in (0, 1))
    channels = int(random.choice([2, 16, 24, 45]))
    weight = random.integers(-127, 128, (channels, 1, side, side))
    x = random.integers(-128, 128, (1, channels, height, width))
    window = Window((side, side), (stride, stride), pads=pads)
    return integer_layer(weight, window, random.integers(-128, 128), x, 2, channels)


def hard_swish(seed):
    """A layer whose channels each sweep a part of hard-swish's scaled table, or of its tails."""
    random, channels, reach = np.random.default_rng(seed), 70, (4, 8, 16)[seed % 3]
    real = np.arange(-128, 129) * reach / 128
    knots = np.rint(real * np.clip(real + 3, 0, 6) / 6 * 8192 / reach)
    centres = np.append(random.integers(-600_000, 600_000, channels - 20), [524_000, 2e7] * 10)
    stage = replace(
        OutputStage.identity(channels),
        bias=centres.astype(np.int32),
        shift=np.full(channels, 12),
        slope=np.minimum(2e9 / (np.abs(centres) + 20_000), 100_000).astype(np.int32),
        zero_point=np.where(centres > 0, -127, 100),
        table=4 * np.minimum(knots, 8191).astype(np.int32),
        scaled_table=True,
    )
    x = random.integers(-128, 128, (1, 2, 20, 31), np.int8)
    weight = random.integers(-50, 50, (channels, 2, 1, 1), np.int8)
    builder = Builder({"x": TensorType(x.shape, "int8")})
    layer = IntConv(weight, Window(), 1, np.zeros(2, np.int8), stage)
    return builder.graph([builder.add("y", layer, "x")]), {"x": x}


def excitation(seed):
    """Squeeze-excite's product of int8. Some seeds have it saturate, shift right, or clamp."""
    random = np.random.default_rng(seed)
    channels = int(random.choice([5, 16, 40, 70]))
    saturates, low, high = (
        seed % 4 == 3,
        -32768 + 256 * (seed % 5 == 1),
        32767 - 256 * (seed % 5 == 2),
    )
    stage = replace(
        OutputStage.identity(channels),
        bias=random.integers(-4000, 4000, channels).astype(np.int32),
        shift=random.integers(0, 3, channels) + (0 if saturates else (8, 10, 12)[seed % 3]),
        multiplier=random.integers(1 << 14, 1 << 16, channels),
        residual_multiplier=random.integers(0, 64 if saturates else 1 << 16, channels),
        residual_zero_point=np.full(channels, -128),
        zero_point=random.integers(-128, 128, channels),
        low=np.full(channels, low),
        high=np.full(channels, high),
        residual_multiplies=True,
    )
    shapes = {"x": (1, channels, 9, int(random.choice([1, 7, 75]))), "r": (1, channels, 1, 1)}
    builder = Builder({name: TensorType(shape, "int8") for name, shape in shapes.items()})
    weight = random.integers(-127, 128, (channels, 1, 1, 1), np.int8)
    layer = IntConv(weight, Window(), channels, np.zeros(channels, np.int8), stage)
    inputs = {name: random.integers(-128, 128, shape, np.int8) for name, shape in shapes.items()}
    return builder.graph([builder.add("y", layer, *shapes)]), inputs


def excited_floats(seed):
    """A 5x5 depthwise layer with any padding, and then squeeze-excite's product."""
    network = _FloatNetwork(seed)
    channels, pads = network.pick([16, 32, 45]), tuple(map(int, network.random.integers(2, 7, 4)))
    shape = 1, channels, network.pick([1, 4, 40]), network.pick([3, 14, 40])
    network.builder = builder = Builder({"x": TensorType(shape)})
    y = network.conv("x", Window((5, 5), (1 + seed % 2,) * 2, pads=pads), channels, channels)
    shares = builder.add("shares", elementwise.Constant(network.values(1, channels, 1, 1)))
    outputs = [builder.add("product", elementwise.Mul(), y, shares)]
    return builder.graph(outputs), {"x": network.values(*shape)}


def rectified(seed):
    """A 1x1 layer whose input has channels that are zero for many pixels, or for all."""
    network, random = _FloatNetwork(seed), np.random.default_rng(seed)
    shape = 1, int(random.choice([32, 45, 130])), *map(int, random.integers(2, 24, 2))
    network.builder = Builder({"x": TensorType(shape)})
    share = random.choice([0, 0.05, 0.3, 1], (shape[1], 1, 1)) * (seed % 9 > 0)
    x = network.values(*shape) * (random.random(shape) < share) + np.float32(0)
    window = network.pick([Window(), Window(stride=(2, 2)), Window(pads=(1, 1, 1, 1))])
    return network.builder.graph([network.conv("x", window, network.pick([64, 70, 72]))]), {"x": x}


def large_pool():
    """A pool of so many equal values that one running sum of them is off by a thousandth."""
    builder = Builder({"x": TensorType((1, 1, 600, 600))})
    graph = builder.graph([builder.add("pool", pool.AveragePool(Window((600, 600))), "x")])
    return graph, {"x": np.full((1, 1, 600, 600), 1.1, np.float32)}


def check(graph, inputs, library, threads=2, exact=False, runner=CpuRunner):
    """Compare with the reference: with the planned memory reuse, then with every tensor kept."""
    expected = execute(graph, inputs, keep=graph.producers)
    for outputs in (graph.outputs, tuple(graph.producers)):
        opened = runner(Graph(graph.inputs, graph.nodes, outputs), library, threads)
        found = opened.run(inputs)
        assert tuple(found) == outputs
        for name, values in found.items():
            if exact:
                np.testing.assert_array_equal(values, expected[name], name, strict=True)
            else:
                assert abs(values - expected[name]).max() <= 2e-5 * max(
                    abs(expected[name]).max(), 1
                )
        opened.close()
    if exact:
        left = {n.name for n in graph.nodes if isinstance(n.op, IntInterpolate)}
        assert {name for name, where in opened.placement.items() if where != "cpu"} == left


def inverted_residuals(seed):
    """Two of MobileNetV2's blocks, with any windows. The second adds its own input."""
    network = _FloatNetwork(seed)
    x = network.conv("x", network.window("x"), 8)
    x = network.conv(x, network.window(x), 8, 8)
    wide = network.conv(network.conv(x, Window(), 24), Window((3, 3), pads=(1, 1, 1, 1)), 24, 24)
    return network.builder.graph([network.conv(wide, Window(), 8, residual=[x])]), network.inputs


def check_all(library, seeds, **options):
    # Maps of any size are taken to be too large for the cache.
    with mock.patch.multiple(chains, _LEAST_MAP_BYTES=0, _LEAST_WIDTH=1, _LEAST_ROWS=1):
        for seed in seeds[::2]:
            check(*inverted_residuals(seed), library, **options)
            check(*float_network(seed), library, **options)
            check(*integer_network(seed), library, exact=True, **options)
    for seed in seeds:
        check(*float_network(seed), library, **options)
        check(*integer_network(seed), library, exact=True, **options)
        check(*rectified(seed), library, **options)
        check(*excited_floats(seed), library, **options)
        for case in (extreme_stage, saturating_bytes, sliding_window, excitation):
            check(*case(seed), library, exact=True, **options)
    for channels in (61, 229, 230):
        check(*greatest_sums(channels), library, exact=True, **options)
    check(*large_pool(), library, **options)
    check(*attention(), library, **options)
    for seed in range(3):
        check(*hard_swish(seed), library, exact=True, **options)
        check(*float_ending(seed), library, exact=True, **options)
    for bits in (8, 16):
        check(*conversions(bits), library, exact=True, **options)
