"""Makes an activation the last step of the layer before it."""

from __future__ import annotations

from dataclasses import replace

from convloom.graph.core import Node
from convloom.graph.ops.activation import Activation
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import Add
from convloom.passes.rewrite import Draft


def fuse_activations(draft: Draft, node: Node) -> Node | None:
    """An activation merges into a layer that has room for it, if nothing else reads that layer."""
    if not isinstance(node.op, Activation):
        return None
    before = draft.private_maker(node.inputs[0])
    if before is None:
        return None
    op = before.op
    if isinstance(op, Conv) and op.post_activation is not None:
        return None
    if isinstance(op, Conv) and len(before.inputs) == 2:
        op = replace(op, post_activation=node.op)
    elif isinstance(op, Conv | Linear | Add) and op.activation is None:
        op = replace(op, activation=node.op)
    else:
        return None
    return replace(before, op=op, output=node.output)
