"""Computes at once what depends on no input."""

from __future__ import annotations

import math

from convloom.graph.core import Node
from convloom.graph.ops.elementwise import Constant
from convloom.passes.rewrite import Draft


def fold_constants(draft: Draft, node: Node) -> Node | None:
    """A node whose inputs are all constant becomes a constant."""
    makers = [draft.maker(name, Constant) for name in node.inputs]
    if not makers or not all(makers):
        return None
    if not draft.afford(math.prod(draft.types[node.output].shape)):
        return None
    value = node.op.run(*(maker[1].value for maker in makers if maker))
    return Node(node.name, Constant(value), (), node.output)
