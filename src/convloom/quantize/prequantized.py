"""The ranges that a pre-quantized model states, propagated to the tensors that it leaves out."""

from __future__ import annotations

import math

import numpy as np

from convloom.errors import ModelError, UsageError
from convloom.graph.core import Graph, Node
from convloom.graph.ops.layout import Reshape
from convloom.quantize.lowering import Lowered
from convloom.quantize.ranges import Range, Ranges, hull
from convloom.quantize.requantizing import is_partly_quantized
from convloom.quantize.rules import rule_for


def prequantized_ranges(graph: Graph, lowered: Lowered, ranges: Ranges) -> dict[str, Range]:
    """The range of each channel, for those of `lowered.sources` that follow from `ranges`.

    `lowered` is made of `graph`, whose tensors `ranges` names.
    """
    if not ranges:
        return {}
    known = through_data_movement(graph, ranges)
    for node in graph.nodes:
        is_row = len(graph.types[node.output].shape) == 2 and not isinstance(node.op, Reshape)
        if is_row and node.output in known:
            known.setdefault(f"{node.output}:map", known[node.output])
    for name, (tensor, factor) in lowered.origins.items():
        if tensor in known:
            low, high = np.sort(np.array(hull(known[tensor])) * factor, axis=0)
            known[name] = low, high
    for name, image in lowered.images.items():
        mean, std = np.broadcast_arrays(image.mean, image.std)
        known[name] = -mean / std, (255 - mean) / std
    graph = lowered.graph
    known = through_data_movement(graph, known)
    # A worst case may be far too wide, as a pool's is. A model's producer may have meant the
    # tensor to have it, but a program's host kept that tensor in float, so it is calibrated.
    derives = not is_partly_quantized(graph)
    for node in graph.nodes:
        if node.output in known:
            continue
        ends = rule_for(graph, node).fixed_range()
        # A layer has so many terms that its worst case would be of no use in 8 bits.
        if ends is None and derives and node.output not in lowered.layers - lowered.classifiers:
            ends = _derived(graph, node, known)
        if ends is not None:
            known[node.output] = ends
    return {name: _by_channel(graph, name, known) for name in lowered.sources if name in known}


def check_complete(lowered: Lowered, ranges: Ranges) -> None:
    """Refuse a graph that rounds some tensor whose range is not known."""
    if missing := [name for name in lowered.sources if name not in ranges]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        owner = "program" if is_partly_quantized(lowered.graph) else "model"
        raise UsageError(
            f"the {owner} carries no scale for the tensor {missing[0]!r}{others}, so give "
            "--calibration: a folder of about 100 images like those that it will see"
        )


def through_data_movement(graph: Graph, ranges: Ranges) -> dict[str, Range]:
    """`ranges`, and those of the tensors before and after them that hold the same values."""
    known, copies = dict(ranges), [node for node in graph.nodes if node.op.keeps_values]
    for node in reversed(copies):
        for at, name in enumerate(node.inputs):
            if node.output in known and name not in known:
                result = _by_channel(graph, node.output, known)
                if (ends := rule_for(graph, node).input_range(at, result)) is not None:
                    known[name] = ends
    for node in copies:
        if node.output not in known and (ends := _derived(graph, node, known)) is not None:
            known[node.output] = ends
    return known


def _derived(graph: Graph, node: Node, known: Ranges) -> Range | None:
    if not known.keys() >= {*node.inputs}:
        return None
    return rule_for(graph, node).derived_range([_by_channel(graph, n, known) for n in node.inputs])


def _by_channel(graph: Graph, name: str, known: Ranges) -> Range:
    low, high = (np.asarray(end, float).reshape(-1) for end in known[name])
    count = math.prod(graph.types[name].shape[1:2])
    if not {len(low), len(high)} <= {1, count}:
        raise ModelError(
            f"the model carries {len(low)} ranges for {name!r}, which is {graph.types[name]}: "
            "export it again, with one for the tensor or one for each channel"
        )
    return np.minimum(low, np.zeros(count)), np.maximum(high, np.zeros(count))
