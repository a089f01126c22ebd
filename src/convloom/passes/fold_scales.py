"""Folds batch norms, scales and biases into the layer before them."""

from __future__ import annotations

from dataclasses import replace

from convloom.graph.core import Node
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import ChannelScale
from convloom.passes.rewrite import Draft


def fold_scales(draft: Draft, node: Node) -> Node | None:
    """A `ChannelScale` merges into a linear layer whose result nothing else reads."""
    if not isinstance(node.op, ChannelScale):
        return None
    before = draft.private_maker(node.inputs[0])
    if before is None:
        return None
    op, scale, offset = before.op, node.op.scale, node.op.offset
    if isinstance(op, ChannelScale):
        op = ChannelScale(op.scale * scale, op.offset * scale + offset)
    elif isinstance(op, Conv | Linear) and op.activation is None and len(before.inputs) == 1:
        if isinstance(op, Conv) and op.post_activation is not None:
            return None
        weight = op.weight * scale.reshape(-1, *[1] * (op.weight.ndim - 1))
        op = replace(op, weight=weight, bias=op.bias * scale + offset)
    else:
        return None
    return replace(before, op=op, output=node.output)
