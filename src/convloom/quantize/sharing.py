"""Finds the channels that must share a scale, and the tensors that must share a width."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from convloom.graph.core import Array
from convloom.quantize.lowering import Lowered
from convloom.quantize.rules.data_movement import KeepsValues


@dataclass(frozen=True, eq=False)
class Sharing:
    """Channels with the same number have one scale and one zero point."""

    numbers: dict[str, Array]
    count: int


def share_scales(lowered: Lowered) -> Sharing:
    """Tie the channels that data movement mixes, and all those that come out of a plain table."""
    numbers, count = {}, 0
    for name in lowered.sources:
        numbers[name] = np.arange(count, count + lowered.channels(name))
        count += len(numbers[name])
    ties: list[tuple[int, int]] = []
    for output, rule in lowered.rules.items():
        if isinstance(rule, KeepsValues):
            inputs, outputs = rule.routes()
            routed = np.concatenate([numbers[name] for name in rule.node.inputs])[inputs]
            numbers[output] = routed[np.unique(outputs, return_index=True)[1]]
            ties += zip(routed.tolist(), numbers[output][outputs].tolist(), strict=True)
        elif rule.has_one_scale:
            ties += pairwise(numbers[output].tolist())
    roots = _roots(count, ties)
    return Sharing({name: roots[own] for name, own in numbers.items()}, count)


def share_widths(lowered: Lowered) -> list[frozenset[str]]:
    """The integer tensors, in the sets that data movement joins."""
    copies = [node for node in lowered.nodes if node.op.keeps_values]
    names = [*lowered.sources, *(node.output for node in copies)]
    numbers = {name: number for number, name in enumerate(names)}
    ties = ((numbers[name], numbers[node.output]) for node in copies for name in node.inputs)
    members: dict[int, list[str]] = {}
    for name, root in zip(names, _roots(len(names), ties).tolist(), strict=True):
        members.setdefault(root, []).append(name)
    return list(map(frozenset, members.values()))


def _roots(count: int, ties: Iterable[tuple[int, int]]) -> Array:
    """For each number, the least one that the ties join it to."""
    parents = list(range(count))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for one, other in ties:
        low, high = sorted((root(one), root(other)))
        parents[high] = low
    return np.array([root(number) for number in range(count)], np.int64)
