"""Recognises the moves that exporters write as reshapes and transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convloom.graph.core import Node, Operator
from convloom.graph.ops.layout import Gather, Reorg, Reshape, SpaceToDepth, Transpose
from convloom.passes.rewrite import Draft

_LONGEST_CHAIN = 6
"""A shuffle of an NHWC map takes five nodes."""
_MOST_VALUES = 1 << 23


def _as_one(
    source: tuple[int, ...], shape: tuple[int, ...], chain: Sequence[Node]
) -> Operator | None:
    """The one operator on maps that moves values as a chain of nodes does, if there is one."""
    if len(source) != 4 or source[0] != 1 or not 0 < math.prod(source) <= _MOST_VALUES:
        return None
    block = source[2] // shape[2]
    if source[2:] != (shape[2] * block, shape[3] * block):
        return None
    moved = positions = np.arange(math.prod(source), dtype=np.int32).reshape(source)
    for node in chain:
        moved = node.op.run(moved)
    candidates: list[Operator] = [SpaceToDepth(block)]
    if block == 1:
        candidates = [
            Reshape(shape),
            Gather(1, moved[0, :, 0, 0] // np.int64(math.prod(shape[2:]))),
        ]
    elif source[1] % block**2 == 0:
        candidates.append(Reorg(block))
    return next((op for op in candidates if np.array_equal(op.run(positions), moved)), None)


def find_shuffles(draft: Draft, node: Node) -> Node | None:
    """A shuffle of channels, a space-to-depth or a reorg becomes one node, and so stays a map.

    Transposes that undo each other become a reshape that changes nothing.
    """
    shape, chain = draft.types[node.output].shape, list[Node]()
    if len(shape) != 4 or shape[0] != 1:
        return None
    link: Node | None = node
    while link and isinstance(link.op, Reshape | Transpose) and len(chain) < _LONGEST_CHAIN:
        chain.insert(0, link)
        (source,) = link.inputs
        turns = [each for each in chain if isinstance(each.op, Transpose)]
        if turns and len(chain) > 1 and (op := _as_one(draft.types[source].shape, shape, chain)):
            named = turns[0] if isinstance(op, Gather) else link
            # A node that something else reads stays, and keeps its name.
            stays = any(draft.private_maker(each.output) is None for each in chain[:-1])
            return Node(node.name if stays else named.name, op, (source,), node.output)
        link = draft.nodes.get(source)
    return None
