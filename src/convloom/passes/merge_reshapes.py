"""Makes one reshape of several."""

from __future__ import annotations

from dataclasses import replace

from convloom.graph.core import Node
from convloom.graph.ops.layout import Reshape
from convloom.passes.rewrite import Draft


def merge_reshapes(draft: Draft, node: Node) -> Node | None:
    """A reshape of a reshape reads the first one's input."""
    before = draft.maker(node.inputs[0], Reshape) if isinstance(node.op, Reshape) else None
    return None if before is None else replace(node, inputs=before[0].inputs)
