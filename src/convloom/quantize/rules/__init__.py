"""How each kind of layer is quantized: its ranges, its noise and its integer form."""

from __future__ import annotations

from typing import Any

from convloom.graph.core import Graph, Node, Operator
from convloom.quantize.rules import convolution, data_movement, elementwise, pool, products, resize
from convloom.quantize.rules.base import LayerRule, Rule

RULES: dict[type[Operator], type[Rule[Any]]] = {
    **convolution.RULES,
    **data_movement.RULES,
    **elementwise.RULES,
    **pool.RULES,
    **products.RULES,
    **resize.RULES,
}


def rule_for(graph: Graph, node: Node) -> Rule[Any]:
    """The rule of any node. That of an unknown operator knows no range, and refuses to lower it."""
    return RULES.get(type(node.op), Rule)(graph, node)


def layer_rule_for(graph: Graph, node: Node) -> LayerRule[Any]:
    """The rule of a node that is lowered already, and so must have an integer form."""
    rule = rule_for(graph, node)
    if not isinstance(rule, LayerRule):
        raise rule.refusal()
    return rule
