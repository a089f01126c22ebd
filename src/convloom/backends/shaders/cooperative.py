"""Global average pools and fully connected layers on a GPU, where a work group makes each sum.

With an item for each sum they would occupy few cores, and neighbours would read far apart.
"""

from __future__ import annotations

import math

from convloom.backends import filters
from convloom.backends.arena import Layout
from convloom.backends.shaders import activations
from convloom.backends.shaders.launch import LOCAL_FLOATS, Launch, Traits, Uniforms
from convloom.graph.core import Node
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.pool import AveragePool
from convloom.graph.window import Window

_SUM = f"""
int own = i % {LOCAL_FLOATS}, sum = i / {LOCAL_FLOATS}, channel = sum % outputs;
float value = 0.0f;
for (int at = own; at < count; at += {LOCAL_FLOATS}) value += TERM;
parts[own] = value;
BARRIER();
if (own == 0) {{
    for (int at = 1; at < {LOCAL_FLOATS}; at++) value += parts[at];
    PUT(sum, RESULT);
}}
"""
_MEAN = _SUM.replace("TERM", "X(sum * count + at)").replace("RESULT", "value / divisor")
_PRODUCT = _SUM.replace("TERM", "X(sum / outputs * count + at) * W(channel * count + at)").replace(
    "RESULT", activations.call("pre", "value + FLOAT(bias + channel)", "channel")
)


def launch(node: Node, layout: Layout, traits: Traits) -> Launch | None:
    """The node's one launch, if it is such a sum and at least as long as the group."""
    shares = traits.has_barriers and traits.group_size >= LOCAL_FLOATS
    if traits.is_cpu or not shares or len(node.inputs) != 1:
        return None
    op = filters.as_convolution(node.op) if type(node.op) is Linear else node.op
    shape, tensors = layout.shape(node.inputs[0]), (node.output, node.inputs)
    items, pixels = layout.count(node.output) * LOCAL_FLOATS, math.prod(shape[2:])
    if items >= 1 << 31:
        return None
    if type(op) is AveragePool and op.window.kernel == shape[2:] and not any(op.window.pads):
        uniforms: Uniforms = {"count": pixels, "outputs": 1, "divisor": float(pixels)}
        return (
            Launch(_MEAN, items, *tensors, uniforms, group_size=LOCAL_FLOATS)
            if pixels >= LOCAL_FLOATS
            else None
        )
    if (
        type(op) is Conv
        and (op.window, op.groups, op.post_activation, pixels) == (Window(), 1, None, 1)
        and shape[1] >= LOCAL_FLOATS
        and op.weight.size * traits.storage.itemsize <= traits.binding_bytes
    ):
        uniforms = {"count": shape[1], "outputs": len(op.bias), "bias": op.bias}
        uniforms |= activations.uniforms("pre", op.activation, len(op.bias))
        return Launch(
            _PRODUCT, items, *tensors, uniforms, op.weight, activations.source(), LOCAL_FLOATS
        )
    return None
