"""Finds the channels that must share a scale, and the tensors that must share a width."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from convloom.graph.core import Array, Node
from convloom.graph.ops.pool import MaxPool
from convloom.quantize.activations import table_of
from convloom.quantize.lowering import Lowered
from convloom.quantize.placement import MOVES


@dataclass(frozen=True, eq=False)
class Sharing:
    """Channels with the same number have one scale and one zero point."""

    numbers: dict[str, Array]
    count: int


def channel_routes(lowered: Lowered, node: Node) -> tuple[Array, Array]:
    """Each (input channel, output channel) between which one of `MOVES` carries values.

    Channels are counted on through all of the node's inputs.
    """
    maps, count = [], 0
    for name in node.inputs:
        shape = lowered.graph.types[name].shape
        numbers = np.arange(count, count + shape[1], dtype=np.int32)
        maps.append(np.broadcast_to(numbers.reshape(-1, 1, 1), shape))
        count += shape[1]
    if isinstance(node.op, MaxPool):
        return np.arange(count), np.arange(count)
    moved = node.op.run(*maps).reshape(lowered.channels(node.output), -1)
    changes = np.ones(moved.shape, bool)
    changes[:, 1:] = moved[:, 1:] != moved[:, :-1]
    routes = np.unique(np.nonzero(changes)[0] * count + moved[changes])
    return routes % count, routes // count


def share_scales(lowered: Lowered) -> Sharing:
    """Tie the channels that a move mixes, and all those that come out of one table."""
    numbers, count = {}, 0
    for name in lowered.sources:
        numbers[name] = np.arange(count, count + lowered.channels(name))
        count += len(numbers[name])
    ties: list[tuple[int, int]] = []
    for node in lowered.nodes:
        if isinstance(node.op, MOVES):
            inputs, outputs = channel_routes(lowered, node)
            carried = np.concatenate([numbers[name] for name in node.inputs])[inputs]
            numbers[node.output] = carried[np.unique(outputs, return_index=True)[1]]
            ties += zip(carried.tolist(), numbers[node.output][outputs].tolist(), strict=True)
        elif table_of(node.op) is not None:
            ties += pairwise(numbers[node.output].tolist())
    roots = _roots(count, ties)
    return Sharing({name: roots[own] for name, own in numbers.items()}, count)


def share_widths(lowered: Lowered) -> list[frozenset[str]]:
    """The integer tensors, in the sets that moves join."""
    moves = [node for node in lowered.nodes if isinstance(node.op, MOVES)]
    names = [*lowered.sources, *(node.output for node in moves)]
    numbers = {name: number for number, name in enumerate(names)}
    ties = ((numbers[name], numbers[node.output]) for node in moves for name in node.inputs)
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
