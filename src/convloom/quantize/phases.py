"""Turns a strided deconvolution into a convolution for each phase of its result, and a move.

That needs no map with zeros between its pixels, which only the host can make.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convloom.graph.builder import pruned
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Add
from convloom.graph.ops.layout import Interleave, Spread
from convloom.graph.window import Window
from convloom.quantize.rewriting import Names, is_map

_MOST_PHASES = 16
"""Each phase takes instructions of its own, so larger strides are left to the host."""


def deconvolutions_in_phases(graph: Graph) -> Graph:
    """The same function, without each `Spread` that a convolution reads."""
    names, nodes = Names(graph), list[Node]()
    for node in graph.nodes:
        conv = node.op
        before = graph.producers.get(node.inputs[0]) if isinstance(conv, Conv) else None
        if (
            not (before and isinstance(conv, Conv) and isinstance(before.op, Spread))
            or conv.window.stride != (1, 1)
            or math.prod(before.op.stride) > _MOST_PHASES
            or not is_map(graph.types[node.output])
        ):
            nodes.append(node)
            continue
        (_, _, height, width), adds = graph.types[node.output].shape, len(node.inputs) > 1
        weave = Interleave(before.op.stride, (height, width))
        conv = _in_phases(conv, weave, graph.types[before.inputs[0]].shape[2:])
        phases = names.fresh(node.output, "phases")
        woven = names.fresh(node.output, "term") if adds else node.output
        first = replace(conv, post_activation=None) if adds else conv
        nodes.append(Node(node.name, first, before.inputs, phases))
        nodes.append(Node(names.fresh(node.name, "weave"), weave, (phases,), woven))
        if adds:
            assert isinstance(node.op, Conv)
            add, inputs = Add(node.op.post_activation), (woven, *node.inputs[1:])
            nodes.append(Node(names.fresh(node.name, "rest"), add, inputs, node.output))
    return pruned(Graph(graph.inputs, tuple(nodes), graph.outputs))


def _in_phases(conv: Conv, weave: Interleave, size: tuple[int, ...]) -> Conv:
    (rows, top, bottom), (columns, left, right) = (
        _taps(conv.window, axis, weave.block[axis], size[axis], weave.size[axis]) for axis in (0, 1)
    )
    # Place -1 is this border of zeros.
    padded = np.pad(conv.weight, ((0, 0), (0, 0), (0, 1), (0, 1)))
    weight = padded[:, :, rows[:, None, :, None], columns[None, :, None, :]]
    weight = weight.transpose(0, 2, 3, 1, 4, 5).reshape(-1, weight.shape[1], *weight.shape[4:])
    window = Window((rows.shape[1], columns.shape[1]), pads=(top, left, bottom, right))
    count = math.prod(weave.block)
    first, second = (
        replace(each, slope=np.repeat(each.slope, count)) if each and np.ndim(each.slope) else each
        for each in (conv.activation, conv.post_activation)
    )
    return Conv(weight, conv.bias.repeat(count), window, conv.groups, first, second)


def _taps(window: Window, axis: int, step: int, source: int, result: int) -> tuple[Array, int, int]:
    """Along one axis: the old kernel's place for each phase and new place, and the new padding."""
    spots = np.arange(window.kernel[axis]) * window.dilation[axis] - window.pads[axis]
    offsets, missed = np.divmod(np.arange(step)[:, None] + spots, step)
    phases, places = np.nonzero(missed == 0)
    offsets, spare = offsets[phases, places], source - -(-result // step)
    first, last = int(offsets.min(initial=0)), int(offsets.max(initial=spare))
    taps = np.full((step, last - first + 1), -1)
    taps[phases, offsets - first] = places
    return taps, -first, last - spare
