"""Seeded random integer graphs, and a check of every tensor on a device against the reference."""

from dataclasses import replace

import numpy as np

from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.contract import arithmetic
from convloom.contract.arithmetic import COEFFICIENTS, OutputStage
from convloom.graph.core import Graph, Node, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops.integer import IntAveragePool, IntConv, IntInterpolate, PoolRegion
from convloom.graph.ops.layout import (
    Concat,
    PixelShuffle,
    PixelUnshuffle,
    Reorg,
    Slice,
    SpaceToDepth,
    Upsample,
)
from convloom.graph.ops.pool import MaxPool
from convloom.graph.ops.products import ChannelMax, IntMatMul, IntTranspose
from convloom.graph.window import Window
from convloom.runtime.driver import Driver


def board_like(name, **parameters):
    """The board pynq-z2 with other parameters. It has one clock unless they say otherwise."""
    board, parameters = load_board("pynq-z2"), {"twin_passes": 0, "twin_lanes": 0} | parameters
    return replace(board, name=name, accelerator=replace(board.accelerator, **parameters))


# Buffers so small that even these networks are cut every way, and a word of one beat.
TINY = board_like(
    "tiny",
    inputs=8,
    outputs=16,
    lut_columns=4,
    lanes=2,
    accumulator_depth=32,
    activation_bytes=3072,
    activation_banks=2,
    weight_bytes=512,
    address_bits=40,
)
# The same on two clocks, with as many lanes as rows.
TINY_TWIN = replace(
    TINY,
    name="tiny-twin",
    accelerator=replace(
        TINY.accelerator,
        lanes=8,
        activation_banks=4,
        twin_passes=1,
        twin_lanes=1,
        weight_bytes=1024,
    ),
)


class NetworkBuilder:
    """Builds a random integer graph. It runs each node, to choose shifts that avoid saturation."""

    def __init__(self, seed, shape, bits=8, wide_share=0.0, epilogue_share=0.0):
        self.random = np.random.default_rng(seed)
        self.wide_share, self.epilogue_share = wide_share, epilogue_share
        self.nodes = []
        self.values = {"x": self.integers((1, *shape), bits)}

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high, size=None):
        drawn = self.random.integers(low, high + 1, size)
        return int(drawn) if size is None else drawn

    def bits(self):
        return 16 if self.chance(self.wide_share) else 8

    def integers(self, shape, bits):
        """Uniform, with a quarter of the values at the two ends of the range."""
        top = (1 << bits - 1) - 1
        values = self.between(-top - 1, top, shape)
        ends = self.random.choice([-top - 1, top], shape)
        return np.where(self.random.random(shape) < 0.25, ends, values).astype(f"int{bits}")

    def add(self, op, *inputs):
        name = f"{type(op).__name__.lower()}{len(self.nodes)}"
        self.nodes.append(Node(name, op, inputs, name))
        self.values[name] = op.run(*(self.values[each] for each in inputs))
        return name

    def window(self, source, most=7):
        kernel = self.between(1, most), self.between(1, most)
        stride = tuple(int(self.random.choice([1, 1, 1, 2, 3])) for _ in range(2))
        dilation = tuple(int(self.random.choice([1, 1, 1, 2, 3])) for _ in range(2))
        extent = Window(kernel, stride, dilation).extent
        pads = [self.between(0, extent[side % 2]) * self.chance(0.7) for side in range(4)]
        for axis, size in enumerate(self.values[source].shape[2:]):
            pads[axis] += max(0, extent[axis] - size - pads[axis] - pads[axis + 2])
            if size + pads[axis] + pads[axis + 2] - extent[axis] > 24 * stride[axis]:
                pads[axis] = pads[axis + 2] = 0
        return Window(kernel, stride, dilation, tuple(pads))

    def stage(self, channels, typical_sum):
        """Ordinary coefficients for most channels, and any that fit for the others."""
        shift = np.clip(np.log2(typical_sum + 1) - 2 + self.between(-1, 1, channels), 0, 31)
        values = {
            "bias": self.between(-typical_sum, typical_sum, channels),
            "shift": shift.astype(int),
            "multiplier": self.between(1 << 14, 1 << 15, channels),
            "slope": self.random.choice([0, 3277, 32768, -9000], channels),
            "residual_multiplier": self.between(0, 1 << 15, channels),
            "residual_zero_point": self.between(-128, 127, channels),
            "zero_point": self.between(-60, 60, channels),
            "low": np.full(channels, -32768),
            "high": np.full(channels, 32767),
        }
        for coefficient in COEFFICIENTS:
            low, high = (-(1 << 30), 1 << 30) if coefficient.name == "bias" else coefficient.limits
            extreme = self.random.choice([low, high, self.between(low, high)], channels)
            odd = self.random.random(channels) < 0.04
            values[coefficient.name] = np.where(odd, extreme, values[coefficient.name])
        values["low"], values["high"] = np.sort([values["low"], values["high"]], axis=0)
        table = None
        if self.chance(0.25):
            table = np.clip(np.cumsum(self.between(-3000, 3000, 257)), -32768, 32767)
        return OutputStage(**values, bits=self.bits(), residual_first=self.chance(0.5), table=table)

    def scaled_table(self, stage):
        """The stage with a table that has tails and a gain, and steps as steep as they may be."""
        steps = self.integers(256, 8).astype(int) * 4
        table = np.clip(np.cumsum([self.between(-8000, 8000) * 4, *steps]), -32768, 32764)
        shift = np.maximum(stage.shift - self.between(2, 6), 0)
        slope = np.where(stage.slope < 0, stage.slope, self.between(0, 4000, len(shift)))
        return replace(stage, table=table, scaled_table=True, shift=shift, slope=slope)

    def product(self, stage):
        """The stage with its residual as a factor."""
        multiplier = np.minimum(stage.residual_multiplier, 1 << 16)
        return replace(stage, table=None, residual_multiplies=True, residual_multiplier=multiplier)

    def conv(self, source, outputs, window=None, groups=1, residual=None):
        x, window = self.values[source], window or self.window(source)
        shape = outputs, x.shape[1] // groups, *window.kernel
        if self.bits() == 16:
            weight = arithmetic.round_wide_weights(self.integers(shape, 16).astype(float))
        else:
            weight = np.maximum(self.integers(shape, 8), -127)
        weight *= self.random.random(shape) < self.random.choice([1, 1, 0.4, 0.1])
        stage = self.stage(outputs, int(8000 * np.sqrt(weight[0].size)))
        if self.epilogue_share and self.chance(self.epilogue_share):
            stage = (
                self.product(stage) if residual and self.chance(0.5) else self.scaled_table(stage)
            )
        conv = IntConv(weight, window, groups, self.integers(x.shape[1], 8 * x.itemsize), stage)
        return self.add(conv, source, *([residual] if residual else []))

    def average(self, source):
        x, window = self.values[source], self.window(source, most=5)
        rows, columns = window.output_size(*x.shape[2:])
        row, column = self.between(0, rows), self.between(0, columns)
        typical = int(6000 * np.sqrt(np.prod(window.kernel)))
        first = replace(self.stage(x.shape[1], typical), table=None)
        regions = [
            PoolRegion(
                down, across, replace(first, multiplier=self.between(0, 1 << 15, x.shape[1]))
            )
            for down in ((0, row), (row, rows))
            for across in ((0, column), (column, columns))
            if down[0] < down[1] and across[0] < across[1]
        ]
        fill = self.integers(x.shape[1], 8 * x.itemsize)
        return self.add(IntAveragePool(window, 64, fill, tuple(regions)), source)

    def channels(self):
        return int(self.random.choice([1, 3, 5, 8, 12, 16, 17, 31, 32, 33, 48, 70]))

    def grow(self, last):
        """One more random block after `last`."""
        x = self.values[last]
        _, channels, height, width = x.shape
        alike = [name for name, other in self.values.items() if other.shape[2:] == x.shape[2:]]
        other = str(self.random.choice(alike))
        kinds = "conv conv conv residual residual depthwise grouped max average concat slice"
        kind = self.random.choice([*kinds.split(), "upsample", "depth", "reorg"])
        if kind == "residual":
            size = self.between(0, 2)
            same = Window((2 * size + 1,) * 2, pads=(size,) * 4)
            if self.chance(0.5):
                last = self.conv(last, self.channels(), Window())
            return self.conv(last, self.values[other].shape[1], same, residual=other)
        if kind == "depthwise":
            return self.conv(last, channels * self.between(1, 2), groups=channels)
        if kind == "grouped":
            groups = int(self.random.choice([g for g in range(1, 9) if channels % g == 0]))
            return self.conv(last, groups * self.between(1, 12), groups=groups)
        if kind == "max":
            return self.add(MaxPool(self.window(last, most=5)), last)
        if kind == "average":
            return self.average(last)
        if kind == "concat" and channels < 100:
            parts = [name for name in alike if self.values[name].dtype == x.dtype]
            return self.add(
                Concat(1), *map(str, self.random.choice(parts, self.between(1, 2))), last
            )
        if kind == "slice":
            start = self.between(0, channels - 1) // (step := self.random.choice([1, 16])) * step
            return self.add(Slice(1, int(start), self.between(start + 1, channels)), last)
        if kind == "upsample" and height * width < 150:
            return self.add(Upsample((self.between(1, 3), self.between(2, 3))), last)
        if kind in ("depth", "reorg") and channels < 40:
            if height % 2 or width % 2 or kind == "reorg":
                last = self.conv(
                    last, 4 * self.between(1, 6), Window(pads=(height % 2, 0, 0, width % 2))
                )
            return self.add(SpaceToDepth(2) if kind == "depth" else Reorg(2), last)
        return self.conv(last, self.channels())

    def part_of(self, source, axes):
        """A map like `source` that has a length of one along these axes."""
        _, channels, height, width = self.values[source].shape
        window = Window((height if 2 in axes else 1, width if 3 in axes else 1))
        pooled = self.add(MaxPool(window), source)
        return self.conv(pooled, 1 if 1 in axes else channels, Window())

    def narrow_conv(self, source, outputs, window):
        """A convolution whose result has 8 bits."""
        share, self.wide_share = self.wide_share, 0.0
        name = self.conv(source, outputs, window)
        self.wide_share = share
        return name

    def interpolate(self, source, axis):
        """Taps that repeat every few outputs, as a whole factor's do, or that never repeat."""
        length, period = self.values[source].shape[axis], self.between(1, 3)
        size = self.between(1, min(3 * length, 40))
        first = np.arange(size) * self.between(1, 2) // period
        weights = np.resize(self.between(-40, 63, (period, 2)), (size, 2))
        if self.chance(0.3):
            first, weights = self.between(0, length, size), self.between(-63, 63, (size, 2))
        indices = np.clip(first[:, None] + [-1, 0], 0, length - 1)
        stage = self.stage(self.values[source].shape[1], 3000)
        return self.add(IntInterpolate(axis, indices, weights.astype(np.int8), stage), source)

    def grow_attention(self, last):
        """One more random block after `last`, of the kinds that attention and gates need."""
        _, channels, height, width = self.values[last].shape
        kind = self.random.choice(
            ["broadcast", "broadcast", "matmul", "transpose", "max", "resize", "shuffle"]
        )
        if kind == "broadcast":
            other = self.part_of(last, [axis for axis in (1, 2, 3) if self.chance(0.6)])
            return self.conv(last, channels, Window(), channels, other)
        if kind == "matmul":
            stride = -(-height // self.between(1, 9)), -(-width // self.between(1, 9))
            weights = self.narrow_conv(last, channels, Window(stride=stride))
            stage = self.stage(self.values[weights][0, 0].size, int(5000 * np.sqrt(channels)))
            return self.add(IntMatMul(stage), last, weights)
        if kind == "transpose" and height * width < 150:
            size = self.between(1, 9), self.between(1, 20)
            return self.add(IntTranspose(size), self.narrow_conv(last, size[0] * size[1], Window()))
        if kind == "max":
            return self.conv(last, channels, Window(), channels, self.add(ChannelMax(), last))
        if kind == "resize":
            return self.interpolate(last, self.between(2, 3))
        if kind == "shuffle" and height * width < 150:
            block, count = (self.between(1, 3), self.between(2, 3)), self.between(1, 9)
            orders = (self.random.permutation(count * block[0] * block[1]) for _ in range(2))
            last = self.conv(last, count * block[0] * block[1], Window())
            last = self.add(PixelShuffle(block, next(orders)), last)
            return self.add(PixelUnshuffle(block, next(orders)), last) if self.chance(0.5) else last
        return self.conv(last, self.channels(), Window())

    def graph(self):
        """The graph, in which every tensor without a consumer is an output."""
        read = {name for node in self.nodes for name in node.inputs}
        outputs = tuple(node.output for node in self.nodes if node.output not in read)
        x = self.values["x"]
        return Graph({"x": TensorType(x.shape, x.dtype.name)}, tuple(self.nodes), outputs)


def random_network(seed):
    """A graph and its input. Every other one mixes in 16-bit weights and tensors."""
    random = np.random.default_rng([seed, 1])
    shape = int(random.choice([1, 3, 3, 4, 9, 20])), *map(int, random.integers(1, 26, 2))
    wide_share = 0.5 * (seed % 2)
    builder = NetworkBuilder(seed, shape, 16 if seed % 8 == 7 else 8, wide_share)
    last = "x"
    for _ in range(builder.between(3, 7)):
        last = builder.grow(last)
    return builder.graph(), builder.values["x"]


def mobile_network(seed):
    """A graph like a mobile network's first layers, with tall maps of few channels, and its input.

    Such a graph is folded and runs in strips. It also has scaled tables and products.
    """
    random = np.random.default_rng([seed, 2])
    shape = (
        int(random.choice([3, 3, 8])),
        int(random.integers(30, 90)),
        4 * int(random.integers(2, 13)),
    )
    builder = NetworkBuilder(seed, shape, wide_share=0.3 * (seed % 4 == 3), epilogue_share=0.3)

    def same(size, stride=1):
        return Window((size, size), (stride, stride), pads=(size // 2,) * 4)

    def narrow():
        return int(random.choice([2, 3, 4, 8, 12, 16, 24]))

    last = builder.conv("x", narrow(), same(3, builder.between(1, 2)))
    for _ in range(builder.between(2, 4)):
        _, channels, height, width = builder.values[last].shape
        kind = random.choice(["inverted", "inverted", "pool", "split", "upsample", "any"])
        if kind == "inverted":
            stride, wide = int(random.choice([1, 1, 2])), narrow() * builder.between(1, 3)
            inner = builder.conv(last, wide, Window())
            inner = builder.conv(inner, wide, same(int(random.choice([3, 3, 5])), stride), wide)
            residual = last if stride == 1 else None
            last = builder.conv(inner, channels if residual else narrow(), Window(), 1, residual)
        elif kind == "pool":
            window = same(int(random.choice([3, 5])), builder.between(1, 2))
            last = builder.add(MaxPool(window), builder.conv(last, narrow(), same(3)))
        elif kind == "split":
            half = int(random.choice([8, 12, 16]))
            whole = builder.conv(last, 2 * half, Window())
            parts = [builder.add(Slice(1, at, at + half), whole) for at in (0, half)]
            made = builder.conv(builder.conv(parts[1], half, same(3)), half, same(3), 1, parts[1])
            parts += [made] * (builder.values[made].dtype == builder.values[whole].dtype)
            last = builder.conv(builder.add(Concat(1), *parts), narrow(), Window())
        elif kind == "upsample" and height * width < 1000:
            last = builder.conv(builder.add(Upsample((2, 2)), last), narrow(), same(3))
        else:
            last = builder.conv(last, narrow())
    return builder.graph(), builder.values["x"]


def attention_network(seed):
    """A graph of gates, matrix products, resizes and shuffles, and its input."""
    random = np.random.default_rng([seed, 3])
    shape = int(random.choice([1, 3, 9, 20, 40])), *map(int, random.integers(1, 22, 2))
    builder = NetworkBuilder(seed, shape, wide_share=0.4 * (seed % 2), epilogue_share=0.5)
    last = "x"
    for _ in range(builder.between(3, 6)):
        last = (builder.grow_attention if builder.chance(0.85) else builder.grow)(last)
    return builder.graph(), builder.values["x"]


def run_segment(device, board, segment, x):
    driver = Driver(device, board)
    loaded = driver.load(segment)
    try:
        return driver.run(loaded, {"x": x})
    finally:
        loaded.free()


def check_exact(devices, board, graph, x):
    """Checks the traced and the plain program bit for bit, and returns the latter's counters."""
    expected = execute(graph, {"x": x}, keep=[node.output for node in graph.nodes])
    for trace in (True, False):
        (segment,) = compile_graph(graph, board, trace=trace)
        runs = [run_segment(device, board, segment, x) for device in devices]
        for found, _ in runs:
            assert set(found) == ({n.output for n in graph.nodes} if trace else set(graph.outputs))
            for name, values in found.items():
                np.testing.assert_array_equal(values, expected[name], err_msg=name, strict=True)
    return [measured for _, measured in runs]
