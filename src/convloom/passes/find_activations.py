"""Recognises activations that an exporter wrote as several nodes."""

from __future__ import annotations

import numpy as np

from convloom.graph.core import Array, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import ChannelScale, Mul
from convloom.passes.rewrite import Draft


def _near(value: Array | float, expected: float) -> bool:
    return bool(np.allclose(value, expected, rtol=1e-6, atol=0))


def _under(draft: Draft, tensor: str, kind: ActivationKind) -> tuple[str, Activation] | None:
    """The input and the function of the activation that makes a tensor, if of this kind."""
    found = draft.maker(tensor, Activation)
    return (found[0].inputs[0], found[1]) if found and found[1].kind is kind else None


def _under_shifted_relu6(draft: Draft, tensor: str) -> str | None:
    """x, if the tensor is clip(x + 3, 0, 6)."""
    clip = _under(draft, tensor, ActivationKind.CLIP)
    if clip is None or (clip[1].low, clip[1].high) != (0, 6):
        return None
    shift = draft.maker(clip[0], ChannelScale)
    if shift is None or not (_near(shift[1].scale, 1) and _near(shift[1].offset, 3)):
        return None
    return shift[0].inputs[0]


def _gated(draft: Draft, x: str, gate: str) -> ActivationKind | None:
    """The activation that x * gate is, if any."""
    if (found := _under(draft, gate, ActivationKind.SIGMOID)) and found[0] == x:
        return ActivationKind.SILU
    if (found := _under(draft, gate, ActivationKind.HARD_SIGMOID)) and found[0] == x:
        usual = _near(found[1].slope, 1 / 6) and _near(found[1].offset, 0.5)
        return ActivationKind.HARD_SWISH if usual else None
    if found := _under(draft, gate, ActivationKind.TANH):
        softplus = _under(draft, found[0], ActivationKind.SOFTPLUS)
        return ActivationKind.MISH if softplus and softplus[0] == x else None
    return None


def find_activations(draft: Draft, node: Node) -> Node | None:
    """SiLU, Mish, hard-sigmoid and hard-swish become one node each."""
    op = node.op
    if isinstance(op, Mul):
        for x, gate in (node.inputs, node.inputs[::-1]):
            if kind := _gated(draft, x, gate):
                return Node(node.name, Activation(kind), (x,), node.output)
    elif isinstance(op, ChannelScale) and _near(op.scale, 1 / 6) and _near(op.offset, 0):
        if source := _under_shifted_relu6(draft, node.inputs[0]):
            hard_sigmoid = Activation(ActivationKind.HARD_SIGMOID, slope=1 / 6)
            return Node(node.name, hard_sigmoid, (source,), node.output)
        if product := draft.maker(node.inputs[0], Mul):
            for x, gate in (product[0].inputs, product[0].inputs[::-1]):
                if _under_shifted_relu6(draft, gate) == x:
                    return Node(node.name, Activation(ActivationKind.HARD_SWISH), (x,), node.output)
    return None
