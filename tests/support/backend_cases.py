"""Small float graphs that between them take every path of a host back end."""

import numpy as np

from convloom.graph.builder import Builder
from convloom.graph.core import TensorType
from convloom.graph.ops import elementwise as e
from convloom.graph.ops import layout, norm, pool, resize, selection, warp
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.activation import ActivationKind as Kind
from convloom.graph.ops.conv import Conv, Linear, MatMul
from convloom.graph.ops.rounding import FakeQuantize
from convloom.graph.window import Window
from convloom.passes import optimize

RELU, LEAKY = Activation(Kind.RELU), Activation(Kind.LEAKY, 0.1)
RELU6 = Activation(Kind.CLIP, low=0.0, high=6.0)
SAME = Window((3, 3), pads=(1, 1, 1, 1))
MAP = (1, 6, 7, 11)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def conv(inputs, outputs, window=SAME, groups=1, **stages):
    weight = normal(outputs, inputs // groups, *window.kernel)
    return Conv(weight / weight[0].size ** 0.5, normal(outputs), window, groups, **stages)


def single(op, *shapes):
    """One node, on inputs of these shapes."""
    builder = Builder({f"x{at}": TensorType(shape) for at, shape in enumerate(shapes)})
    return builder.graph([builder.add("node", op, *builder.inputs)])


def convolution(shape, outputs, *arguments, residual=False, **keywords):
    op = conv(shape[1], outputs, *arguments, **keywords)
    return single(op, shape, *[op.infer(TensorType(shape)).shape] * residual)


def _activation(kind):
    return Activation(kind, slope=0.3, low=-0.5, high=1.25, offset=0.4)


def _convolutions():
    prelu = Activation(Kind.LEAKY, normal(19))
    uneven = Window((3, 2), (2, 3), (1, 2), (0, 3, 2, 1))
    return {
        "1x1": convolution((1, 37, 9, 13), 21, Window()),
        "1x1 with stride": convolution((1, 16, 9, 14), 32, Window(stride=(2, 2))),
        "1x1 on one pixel": convolution((1, 70, 1, 1), 35, Window(), activation=RELU),
        "1x1 with padding": convolution(MAP, 8, Window(pads=(1, 2, 0, 1))),
        "3x3": convolution((1, 17, 13, 13), 19, activation=LEAKY),
        "3x3 deep": convolution((1, 160, 14, 14), 64, activation=RELU),
        "3x3 wide": convolution((1, 8, 6, 6), 300),
        "3x3 without padding": convolution((1, 32, 12, 19), 32, Window((3, 3))),
        "3x3 on one column": convolution((1, 5, 40, 1), 9),
        "3x3 to one channel": convolution(MAP, 1),
        "3x3 dilated": convolution(MAP, 12, Window((3, 3), dilation=(3, 2), pads=(3, 2, 3, 2))),
        "7x7 stem": convolution((1, 3, 33, 35), 16, Window((7, 7), (2, 2), pads=(3, 3, 2, 2))),
        "1x7": convolution(MAP, 10, Window((1, 7), pads=(0, 6, 0, 0))),
        "whole map": convolution(MAP, 10, Window((7, 11))),
        "uneven": convolution((1, 5, 12, 17), 7, uneven),
        "padding past the kernel": convolution(MAP, 4, Window((2, 2), pads=(4, 0, 3, 5))),
        "groups": convolution((1, 12, 8, 9), 18, groups=3, activation=RELU6),
        "groups of two": convolution((1, 12, 8, 9), 8, uneven, groups=4),
        "depthwise": convolution((1, 19, 11, 23), 19, groups=19, activation=RELU6),
        "depthwise 5x5 with stride": convolution(
            (1, 20, 15, 14), 20, Window((5, 5), (2, 2), pads=(2, 1, 2, 2)), groups=20
        ),
        "depthwise doubling": convolution(MAP, 12, groups=6),
        "depthwise with residual": convolution(MAP, 6, groups=6, residual=True),
        "residual then activation": convolution(MAP, 19, residual=True, post_activation=RELU),
        "activation then residual": convolution(MAP, 19, residual=True, activation=LEAKY),
        "slopes by channel": convolution(
            MAP, 19, residual=True, activation=prelu, post_activation=prelu
        ),
        "nonlinear": convolution(
            MAP,
            19,
            residual=True,
            activation=_activation(Kind.SILU),
            post_activation=_activation(Kind.HARD_SIGMOID),
        ),
        "two frames": convolution((2, 6, 5, 7), 10, groups=2, residual=True),
    }


def _pools():
    windows = {
        "2x2": Window((2, 2), (2, 2)),
        "3x3 with stride": Window((3, 3), (2, 2), pads=(1, 1, 1, 1)),
        "padded at the end": Window((2, 2), pads=(0, 0, 1, 1)),
        "dilated": Window((2, 3), (1, 2), (2, 3), (1, 2, 0, 1)),
        "global": Window((7, 11)),
    }
    cases = {f"max pool {n}": single(pool.MaxPool(w), MAP) for n, w in windows.items()}
    cases |= {f"average pool {n}": single(pool.AveragePool(w), MAP) for n, w in windows.items()}
    wide = Window((3, 3), (2, 2), pads=(1, 1, 4, 2))
    taps = np.array([[0, 1], [6, 2], [3, 3], [5, 0]])
    sides = resize.ResizedAxis(2, 11, 11 / MAP[2]), resize.ResizedAxis(3, 4, 4 / MAP[3])
    return cases | {
        "average pool counting padding": single(pool.AveragePool(SAME, SAME.pads), MAP),
        "average pool counting some": single(pool.AveragePool(wide, (1, 1, 1, 1)), MAP),
        "response norm": single(pool.LocalResponseNorm(5, 0.3, 0.75, 2.0), MAP),
        "response norm, even": single(pool.LocalResponseNorm(4, 0.3, 0.6, 1.0), MAP),
        "interpolate rows": single(resize.Interpolate(2, taps, normal(4, 2)), MAP),
        "interpolate columns": single(resize.Interpolate(3, taps, normal(4, 2)), MAP),
        "resize linear": single(resize.Resize(sides, resize.ResizeMode.LINEAR), MAP),
        "resize cubic": single(resize.Resize(sides, resize.ResizeMode.CUBIC), MAP),
        "reduce apart": single(pool.Reduce(pool.ReduceKind.MEAN, (1, 3)), MAP),
        **{f"reduce {k.value}": single(pool.Reduce(k, (2,)), MAP) for k in pool.ReduceKind},
        "mean and variance": single(norm.MeanVarianceNorm((2, 3), 0.1, 0.2), MAP),
        "mean only": single(norm.MeanVarianceNorm((1, 3), divide=False), MAP),
        "l2 norm": single(norm.LpNormalize((1,), epsilon=0.1), MAP),
        "l1 norm": single(norm.LpNormalize((1, 2), 1.0, floor=33.0), MAP),
    }


def _after(first, op, *constants):
    """`op` on the result of `first`, which gives it a domain, and on constants."""
    builder = Builder({"x": TensorType(MAP)})
    others = [builder.add("constant", e.Constant(np.float32(value))) for value in constants]
    return builder.graph([builder.add("node", op, builder.add("first", first, "x"), *others)])


def _arithmetic():
    positive = Activation(Kind.CLIP, low=0.25)
    domains = {e.UnaryKind.LOG, e.UnaryKind.SQRT, e.UnaryKind.RECIPROCAL}
    cases = {kind.value: single(_activation(kind), MAP) for kind in Kind}
    for kind in e.UnaryKind:
        op = e.Unary(kind)
        cases[kind.value] = _after(positive, op) if kind in domains else single(op, MAP)
    for op in (e.Add(), e.Sub(), e.Mul(), e.Maximum(), e.Minimum()):
        cases[type(op).__name__] = single(op, MAP, MAP)
    steps = np.exp2(np.arange(-3, 3, dtype=np.float32))
    return cases | {
        "Div": _after(RELU, e.Div(), 1 + normal(11) ** 2),
        "Pow": _after(positive, e.Pow(), 1.5),
        "Pow of negatives": _after(LEAKY, e.Pow(), np.arange(11) % 4),
        "add with activation": single(e.Add(Activation(Kind.LEAKY, normal(6))), MAP, MAP),
        "gate by channel": single(e.Mul(), MAP, (1, 6, 1, 1)),
        "gate by pixel": single(e.Mul(), (1, 1, 7, 11), MAP),
        "both broadcast": single(e.Sub(), (1, 3, 1, 5, 1), (1, 4, 1, 2)),
        "single values": single(e.Add(), (1,), (1, 1)),
        "prelu": single(Activation(Kind.LEAKY, normal(6)), MAP),
        "prelu of a row": single(Activation(Kind.LEAKY, normal(9)), (1, 9)),
        "channel scale": single(e.ChannelScale(normal(6), normal(7)[:6]), MAP),
        "softmax of a row": single(e.Softmax(1), (1, 1001)),
        "softmax of channels": single(e.Softmax(1), MAP),
        "log softmax": single(e.Softmax(2, log=True), (1, 9, 21)),
        "rounding": single(FakeQuantize(steps[:1], steps[-1:], (-9, 12)), MAP),
        "rounding by channel": single(FakeQuantize(steps, np.arange(6, dtype=np.float32)), MAP),
        "linear": single(Linear(normal(37, 75) / 8, normal(37), RELU), (1, 75)),
        "linear on rows": single(Linear(normal(3, 9), normal(3)), (5, 9)),
        "matmul": single(MatMul(), (1, 3, 1, 5, 7), (1, 2, 7, 19)),
    }


def _layouts():
    border = ((0, 0), (1, 0), (2, 3), (0, 4))
    return {
        "concat channels": single(layout.Concat(1), MAP, (1, 3, 7, 11), MAP),
        "concat rows": single(layout.Concat(2), MAP, (1, 6, 2, 11)),
        "concat columns": single(layout.Concat(3), (1, 6, 7, 1), MAP),
        "slice channels": single(layout.Slice(1, 1, 4), MAP),
        "slice with a step": single(layout.Slice(3, 1, 10, 4), MAP),
        "gather": single(layout.Gather(1, np.array([5, 0, 0, 3])), MAP),
        "reshape": single(layout.Reshape((1, 42, 11)), MAP),
        "transpose": single(layout.Transpose((0, 2, 3, 1)), MAP),
        "transpose six axes": single(layout.Transpose((0, 3, 5, 1, 2, 4)), (1, 2, 3, 4, 5, 2)),
        "upsample": single(layout.Upsample((2, 3)), MAP),
        "upsample far": single(layout.Upsample((7, 13)), (1, 1, 7, 11)),
        "spread": single(layout.Spread((2, 3)), MAP),
        "interleave": single(layout.Interleave((3, 2), (20, 21)), (1, 12, 7, 11)),
        "space to depth": single(layout.SpaceToDepth(2), (1, 3, 6, 10)),
        "pixel shuffle": single(layout.PixelShuffle((1, 3), np.array([4, 1, 0, 5, 3, 2])), MAP),
        "pixel unshuffle": single(
            layout.PixelUnshuffle((2, 1), np.array([3, 0, 1, 2])), (1, 2, 6, 5)
        ),
        "reorg": single(layout.Reorg(2), (1, 8, 6, 10)),
        **{f"pad {m.value}": single(layout.Pad(border, m, 1.5), MAP) for m in layout.PadMode},
    }


def _crops():
    around = warp.EnclosingCrop((3, 9, 20, 41), (7, 8), 0.3, (1.5, 2.5), (4, 6))
    matrix = [[[1.5, -0.75, 0, 3.25], [0.5, 1.25, 0, -1], [0, 0, 1, 0], [0, 0, 0, 1]]]
    return {
        "crop around points": single(around, (1, 50, 3)),
        "sampled crop": _after(RELU, warp.SampleCrop((4, 6)), matrix),
    }


def _selections():
    b = Builder({"x": TensorType((9, 4)), "scores": TensorType((9,))})
    kept = b.add("kept", selection.NonMaxSuppression(6, 0.1, -0.5), "x", "scores")
    rows = b.add("rows", selection.Lookup(0), "x", b.add("column", layout.Reshape((6, 1)), kept))
    sums = b.add("sums", selection.Scatter(adds=True), "x", kept, rows)
    test = b.add("test", selection.Compare(selection.Relation.GREATER), "x", sums)
    chosen = b.add("chosen", selection.Where(), test, "x", sums)
    return {
        "selections": b.graph([chosen, b.add("listed", selection.NonZero(), test)]),
        "quotient": _after(RELU, selection.Quotient(floors=True), [-0.25]),
        "remainder": _after(RELU, selection.Remainder(), [0.25]),
    }


def _sharing():
    """Graphs whose tensors share memory in the plan, or have none there."""
    b = Builder({"x": TensorType(MAP), "unused": TensorType((1, 2))})
    first = b.add("first", conv(6, 5), "x")
    fixed = b.add("fixed", e.Constant(normal(1, 2, 7, 11)))
    joined = b.add("joined", layout.Concat(1), first, "x", first, fixed)
    part = b.add("part", layout.Slice(1, 3, 9), joined)
    squared = b.add("squared", e.Mul(), part, part)
    both = b.add("both", conv(6, 6, post_activation=RELU), squared, squared)
    of_fixed = b.add("of fixed", conv(2, 6), fixed, both)
    flat = b.add("flat", layout.Reshape((1, 154)), fixed)
    return {
        "shared memory": b.graph([of_fixed, joined, flat]),
        "inputs and constants as outputs": b.graph([fixed, "x", first]),
    }


CASES = _convolutions() | _pools() | _arithmetic() | _layouts() | _crops() | _sharing()
CASES |= _selections()


def random_network(seed, layers=14):
    """A fused graph of common layers, with branches, in sizes that no tile divides."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    b = Builder({"x": TensorType((1, pick(1, 3, 4), pick(19, 24, 31), pick(17, 26, 33)))})
    made = ["x"]
    for _ in range(layers):
        x = pick(*made[-2:])
        _, channels, *size = b.shape(x)
        kind = pick("conv", "conv", "block", "depthwise", "pool", "concat", "gate", "upsample")
        kernel, stride = pick(1, 3, 3, 5), pick(1, 1, 2) if min(size) > 6 else 1
        window = Window((kernel, kernel), (stride, stride), pads=(kernel // 2,) * 4)
        if kind == "block":
            inner = b.add("in", conv(channels, 12, Window(), activation=RELU), x)
            y = b.add("add", e.Add(pick(None, RELU)), b.add("out", conv(12, channels), inner), x)
        elif kind == "depthwise":
            y = b.add(kind, conv(channels, channels, window, channels, activation=RELU6), x)
        elif kind == "pool":
            y = b.add(kind, pick(pool.MaxPool, pool.AveragePool)(window), x)
        elif kind == "concat":
            alike = [name for name in made if list(b.shape(name)[2:]) == size]
            y = b.add(kind, layout.Concat(1), pick(*alike), x)
        elif kind == "gate":
            mean = b.add("mean", pool.AveragePool(Window(tuple(size))), x)
            y = b.add(kind, e.Mul(), x, b.add("sigmoid", Activation(Kind.SIGMOID), mean))
        elif kind == "upsample" and max(size) < 20:
            y = b.add(kind, layout.Upsample((2, 2)), x)
        else:
            y = b.add("conv", conv(channels, int(random.integers(4, 40)), window), x)
            y = b.add("activation", pick(RELU, LEAKY), y)
        made.append(y)
    return optimize(b.graph(dict.fromkeys((made[-1], made[-2], made[layers // 2]))))
