"""Folds maps of few channels, so that a word holds several neighbouring pixels.

`[H][W][8]` is `[H][W/4][32]` in the same bytes. A convolution of folded maps is a wider, dense one
whose weights are mostly zero. It gives the same integers, in fewer words.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from convloom.compiler.effort import array_cycles
from convloom.compiler.loop_nests import Group
from convloom.compiler.lower_windows import Filter, conv_groups
from convloom.contract.arithmetic import COEFFICIENTS, Integers
from convloom.contract.hardware import Accelerator
from convloom.contract.layout import MapLayout
from convloom.graph.core import Graph, Node
from convloom.graph.ops.integer import IntConv

_WORD_CYCLES = 0.3
"""What a word of a map is taken to cost besides its arithmetic: in room, and in DRAM traffic."""
_LARGEST_WINDOW = 15
"""A folded kernel has a tap for every word that it spans, so a sparse one would be huge."""


def _spread(values: Integers, layout: MapLayout) -> Integers:
    """A value for each channel, for each byte of a folded map's word."""
    if layout.fold == 1:
        return values
    return np.tile(np.pad(values, (0, layout.word_bytes // layout.fold - len(values))), layout.fold)


def _dense(conv: IntConv) -> Integers:
    outputs, inputs = conv.weight.shape[:2]
    dense = np.zeros((outputs, inputs * conv.groups, *conv.window.kernel), conv.weight.dtype)
    for group, own in enumerate(np.split(np.arange(outputs), conv.groups)):
        dense[own, group * inputs : (group + 1) * inputs] = conv.weight[own]
    return dense


def _filters(conv: IntConv, source: MapLayout, result: MapLayout) -> Iterator[Filter]:
    """A filter for each place in a source word at which the window of a result word can start."""
    window, dense = conv.window, _dense(conv)
    step = result.fold * window.stride[1]
    period = source.fold // math.gcd(source.fold, step)
    shares = [each.word_bytes // each.fold for each in (result, source)]
    channels = [each.folded.channels for each in (result, source)]
    pixel, tap = np.indices((result.fold, window.kernel[1])).reshape(2, -1)
    for phase in range(min(period, result.folded.width)):
        column = phase * step + pixel * window.stride[1] + tap * window.dilation[1] - window.pads[1]
        words, places = np.divmod(column, source.fold)
        first = int(words.min())
        weight = np.zeros((*channels, window.kernel[0], words.max() + 1 - first), dense.dtype)
        for out, into, word, own in zip(
            pixel * shares[0], places * shares[1], words, tap, strict=True
        ):
            weight[out:, into:, :, word - first][: len(dense), : dense.shape[1]] = dense[..., own]
        yield Filter(
            weight,
            1,
            _spread(conv.pad_value, source),
            range(result.height),
            range(phase, result.folded.width, period),
            (window.stride[0], step * period // source.fold),
            (window.dilation[0], 1),
            (-window.pads[0], first),
            any(window.pads),
        )


def folded_groups(
    conv: IntConv, source: MapLayout, result: MapLayout, accelerator: Accelerator
) -> tuple[Group, ...]:
    """The groups of a convolution, whose source and result may each be folded or not."""
    if source.fold == result.fold == 1:
        plain = Filter.of(conv, range(result.height), range(result.width))
        return conv_groups([plain], conv.stage, source, accelerator)
    spread = {c.name: _spread(getattr(conv.stage, c.name), result) for c in COEFFICIENTS}
    stage = replace(conv.stage, **spread)  # type: ignore[arg-type]
    return conv_groups(list(_filters(conv, source, result)), stage, source.folded, accelerator)


def _tied(graph: Graph, nodes: Sequence[Node]) -> list[list[str]]:
    """The sets of maps that could be folded. A result must be folded as its residual is."""
    convs = {
        node
        for node in nodes
        if isinstance(node.op, IntConv)
        and max(node.op.window.extent[1], node.op.window.stride[1]) <= _LARGEST_WINDOW
        and all(graph.types[n].shape == graph.types[node.output].shape for n in node.inputs[1:])
    }
    sets: dict[str, list[str]] = {}
    for node in (node for node in nodes if node in convs):
        tied = sets.setdefault(node.inputs[1], [node.inputs[1]]) if len(node.inputs) > 1 else []
        tied.append(node.output)
        sets[node.output] = tied
    made = {node.output for node in convs} - set(graph.outputs)
    distinct = {id(tied): tied for tied in sets.values()}.values()
    return [
        tied
        for tied in distinct
        if all(name in made and convs.issuperset(graph.consumers[name]) for name in tied)
    ]


def choose_folds(
    graph: Graph, nodes: Sequence[Node], layouts: dict[str, MapLayout], accelerator: Accelerator
) -> dict[str, int]:
    """By name, how many pixels of a map share a word. Only convolutions may make and read it."""
    free = []
    for tied in _tied(graph, nodes):
        layout = layouts[tied[0]]
        most = math.gcd(layout.width, 1 << (layout.word_bytes // layout.channels).bit_length() >> 1)
        if 2 * layout.channels <= layout.word_bytes and most > 1:
            users = {
                user for name in tied for user in (graph.producers[name], *graph.consumers[name])
            }
            free.append((tied, [1 << bit for bit in range(most.bit_length())], users))

    @cache
    def cycles(node: Node, source_fold: int, result_fold: int) -> int:
        assert isinstance(node.op, IntConv)
        source = replace(layouts[node.inputs[0]], fold=source_fold)
        result = replace(layouts[node.output], fold=result_fold)
        if source.pixels and node.op.groups > 1:  # It may be read in channel blocks.
            source = replace(source, pixels=False)
        groups = folded_groups(node.op, source, result, accelerator)
        made, read = (each.size_bytes // each.word_bytes for each in (result, source))
        drain = made * accelerator.inputs // accelerator.lanes
        array = array_cycles(groups, source.pixels, accelerator)
        return round(max(array, drain) + _WORD_CYCLES * (made + read))

    def total(users: set[Node], folds: dict[str, int]) -> int:
        return sum(cycles(n, folds.get(n.inputs[0], 1), folds.get(n.output, 1)) for n in users)

    # Neighbours gain only if they fold together, so the search starts from both ends.
    found = []
    for end in (0, -1):
        folds = {name: options[end] for tied, options, _ in free for name in tied}
        for tied, options, users in (*free, *reversed(free), *free):
            costs = []
            for option in options:
                folds |= dict.fromkeys(tied, option)
                costs.append(total(users, folds))
            folds |= dict.fromkeys(tied, options[costs.index(min(costs))])
        found.append(folds)
    everyone = {user for _, _, users in free for user in users}
    return min(found, key=lambda folds: total(everyone, folds))
