"""Recognises a channel shuffle, which exporters write as a reshape, a transpose and a reshape."""

from __future__ import annotations

import math

import numpy as np

from convloom.graph.core import Node
from convloom.graph.ops.layout import Gather, Reshape, Transpose
from convloom.passes.rewrite import Draft


def find_shuffles(draft: Draft, node: Node) -> Node | None:
    """Moving whole channels of one map becomes a `Gather`, and so stays a map throughout."""
    if not isinstance(node.op, Reshape):
        return None
    transpose = draft.maker(node.inputs[0], Transpose)
    split = draft.maker(transpose[0].inputs[0], Reshape) if transpose else None
    if transpose is None or split is None:
        return None
    (source,), shape = split[0].inputs, node.op.shape
    if draft.types[source].shape != shape or len(shape) != 4 or shape[0] != 1:
        return None
    positions = np.arange(math.prod(shape)).reshape(split[1].shape)
    moved = transpose[1].run(positions).reshape(shape[1], -1)
    channels = moved[:, 0] // moved.shape[1]
    if not np.array_equal(moved, positions.reshape(shape[1], -1)[channels]):
        return None
    return Node(transpose[0].name, Gather(1, channels), (source,), node.output)
