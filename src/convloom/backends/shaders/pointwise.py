"""The kernels in which a value of the result comes from one value of each input."""

from __future__ import annotations

import numpy as np

from convloom.backends.arena import Layout
from convloom.backends.indexing import (
    MOVES,
    around,
    broadcast_rows,
    sources,
)
from convloom.backends.shaders import functions
from convloom.backends.shaders.launch import Kernel, Launch, Numbers, each_value
from convloom.graph.core import Node, Operator
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.elementwise import (
    Add,
    Binary,
    ChannelScale,
    Div,
    Maximum,
    Minimum,
    Mul,
    Pow,
    Sub,
    Unary,
)
from convloom.graph.ops.layout import Concat
from convloom.graph.ops.rounding import FakeQuantize

_POINTWISE = f"""
int channel = i / inner % channels;
float value = X(i) * FLOAT(scales + channel) + FLOAT(offsets + channel);
PUT(i, {functions.call("then", "value", "channel")});
"""


def _pointwise(op: Activation | Unary | ChannelScale, node: Node, layout: Layout) -> list[Launch]:
    channels, inner = around(layout.shape(node.output), 1)
    scale = op if isinstance(op, ChannelScale) else None
    function = op.kind if isinstance(op, Unary) else op if isinstance(op, Activation) else None
    numbers: Numbers = {
        "channels": channels,
        "inner": inner,
        "scales": scale.scale if scale else np.ones(channels),
        "offsets": scale.offset if scale else np.full(channels, -0.0),  # Keeps a zero's sign.
        **functions.numbers("then", function, channels),
    }
    return each_value(layout, node, _POINTWISE, numbers, functions=functions.source())


_ROUND = """
int at = i / inner % count;
float scale = FLOAT(scales + at), zero = FLOAT(zeros + at);
PUT(i, (clamp(rint(X(i) / scale) + zero, least, most) - zero) * scale);
"""


def _round(op: FakeQuantize, node: Node, layout: Layout) -> list[Launch]:
    _, inner = around(layout.shape(node.output), op.axis)
    numbers: Numbers = {"inner": inner, "count": op.scale.size}
    numbers |= {"scales": op.scale.astype(np.float32), "zeros": op.zero.astype(np.float32)}
    numbers |= {"least": float(op.limits[0]), "most": float(op.limits[1])}
    return each_value(layout, node, _ROUND, numbers)


_ARITHMETIC: dict[type[Operator], str] = {
    Add: "a + b",
    Sub: "a - b",
    Mul: "a * b",
    Div: "a / b",
    Pow: "power(a, b)",
    Maximum: "(a > b || isnan(a)) ? a : b",
    Minimum: "(a < b || isnan(a)) ? a : b",
}
_CHOICES = "\n".join(
    f"if (kind == {code}) value = {text};" for code, text in enumerate(_ARITHMETIC.values())
)
_BINARY = f"""
int row = i / run, column = i - row * run;
float a = X(INT(x_rows + row) + column * x_step), b = Y(INT(y_rows + row) + column * y_step);
float value = 0.0f;
{_CHOICES}
PUT(i, {functions.call("then", "value", "i / inner % channels")});
"""


def _binary(op: Binary, node: Node, layout: Layout) -> list[Launch]:
    rows = broadcast_rows(*map(layout.shape, node.inputs))
    channels, inner = around(layout.shape(node.output), 1)
    numbers: Numbers = {
        "kind": list(_ARITHMETIC).index(type(op)),
        "run": rows.length,
        "x_rows": rows.starts[0],
        "y_rows": rows.starts[1],
        "x_step": rows.steps[0],
        "y_step": rows.steps[1],
        "channels": channels,
        "inner": inner,
        **functions.numbers("then", op.activation if isinstance(op, Add) else None, channels),
    }
    return each_value(layout, node, _BINARY, numbers, functions=functions.source())


_MOVE = """
int source = INT(sources + i);
PUT(i, source < 0 ? fill : X(max(source, 0)));
"""


def _move(op: Operator, node: Node, layout: Layout) -> list[Launch]:
    table, fill = sources(op, layout.shape(node.inputs[0]))
    return each_value(layout, node, _MOVE, {"sources": table, "fill": fill})


_COPY = "PUT(start + i / run * pitch + i % run, X(i));"


def _concat(op: Concat, node: Node, layout: Layout) -> list[Launch]:
    length, inner = around(layout.shape(node.output), op.axis)
    launches = []
    for name, start in layout.parts_to_copy(node, op.axis):
        run = layout.shape(name)[op.axis] * inner
        numbers: Numbers = {"start": start * inner, "run": run, "pitch": length * inner}
        launches.append(Launch(_COPY, layout.count(name), node.output, [name], numbers))
    return launches


KERNELS: dict[type[Operator], Kernel] = {
    **dict.fromkeys((Activation, ChannelScale, Unary), _pointwise),
    **dict.fromkeys(_ARITHMETIC, _binary),
    **dict.fromkeys(MOVES, _move),
    Concat: _concat,
    FakeQuantize: _round,
}
