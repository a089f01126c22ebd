"""Steps over reshapes that change nothing, as a dropout or an identity is imported."""

from __future__ import annotations

from dataclasses import replace

from convloom.graph.core import Node
from convloom.graph.ops.layout import Reshape
from convloom.passes.rewrite import Draft


def _origin(draft: Draft, tensor: str) -> str:
    found = draft.maker(tensor, Reshape)
    same = found is not None and draft.types[found[0].inputs[0]] == draft.types[tensor]
    return found[0].inputs[0] if found and same else tensor


def skip_reshapes(draft: Draft, node: Node) -> Node | None:
    """A node reads the input of such a reshape, which then stays only if it is an output."""
    inputs = tuple(_origin(draft, name) for name in node.inputs)
    return None if inputs == node.inputs else replace(node, inputs=inputs)
