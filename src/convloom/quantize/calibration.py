"""Runs the float graph on the calibration samples, and keeps a few numbers for each channel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from convloom.errors import CompileError
from convloom.graph.core import Array, Graph, Node
from convloom.graph.execute import steps
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Add
from convloom.quantize.activations import table_of
from convloom.quantize.lowering import Lowered
from convloom.quantize.ranges import Observed, Range
from convloom.quantize.rewriting import Names

Samples = Sequence[Mapping[str, Array]]
Progress = Callable[[str, int, int], None]
"""Takes what is being done, how many steps of it are finished, and how many there are."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """What was seen of each tensor that the accelerator reads or makes."""

    tensors: dict[str, Observed]
    table_inputs: dict[str, Observed]
    table_outputs: dict[str, Observed]
    """The values on each side of an activation table, by the tensor that its node makes."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A lowered graph, with all that is known of its tensors' ranges."""

    lowered: Lowered
    calibration: Calibration | None
    carried: dict[str, Range]
    """The ranges that the model itself gives."""


def calibrate(lowered: Lowered, samples: Samples, progress: Progress) -> Calibration:
    """Observe every sample, one at a time."""
    graph, tables = _with_tables_exposed(lowered)
    names = [*lowered.entries, *(node.output for node in lowered.nodes)]
    rows: dict[str, list[Array]] = {name: [] for name in chain(names, *tables.values())}
    for index in range(len(samples)):
        sample = samples[index]
        results = ((node.output, value) for node, value in steps(graph, sample))
        with np.errstate(all="ignore"):
            # The first step checks the inputs, which are then the first to be blamed.
            first = list(islice(results, 1))
            for name, value in chain(sample.items(), first, results):
                if name in rows:
                    rows[name].append(_summary(value))
                    if not np.isfinite(rows[name][-1]).all():
                        raise CompileError(
                            f"calibration sample {index + 1} makes tensor {name!r} infinite or not "
                            "a number: check that sample, its pre-processing and the weights"
                        )
        progress("calibrating", index + 1, len(samples))
    seen = {name: Observed(*np.stack(rows.pop(name), axis=1)) for name in list(rows)}
    return Calibration(
        {name: seen[name] for name in names},
        {name: seen[before] for name, (before, _) in tables.items()},
        {name: seen[after] for name, (_, after) in tables.items()},
    )


def _summary(value: Array) -> Array:
    rows = value.reshape(value.shape[1], -1)
    positive = (rows > 0).sum(axis=1, dtype=np.int32) / rows.shape[1]
    return np.array([rows.min(axis=1), rows.max(axis=1), positive], np.float32)


def _with_tables_exposed(lowered: Lowered) -> tuple[Graph, dict[str, tuple[str, str]]]:
    """The graph with each table as a node of its own, and each table's input and output."""
    graph, names = lowered.graph, Names(lowered.graph)
    nodes, tables = [], {}
    for node in graph.nodes:
        conv, table = node.op, table_of(node.op)
        if table is None or not isinstance(conv, Conv) or node.output not in lowered.made:
            nodes.append(node)
            continue
        late = node.inputs[1:] if conv.activation is table else ()
        before = names.fresh(node.output, "sum")
        after = names.fresh(node.output, "term") if late else node.output
        plain = replace(conv, activation=None, post_activation=None)
        nodes.append(Node(node.name, plain, node.inputs[:1] if late else node.inputs, before))
        nodes.append(Node(node.name, table, (before,), after))
        nodes += (Node(node.name, Add(), (after, residual), node.output) for residual in late)
        tables[node.output] = before, after
    return Graph(graph.inputs, tuple(nodes), graph.outputs), tables
