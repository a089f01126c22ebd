"""ONNX models."""

from __future__ import annotations

import heapq
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from convloom.errors import FileError, ModelError, UsageError
from convloom.graph.core import Array, TensorType
from convloom.importers.batch import one_frame
from convloom.importers.model import CHANNEL_COUNTS, ImportedModel, checked_outputs
from convloom.importers.onnx import quantized
from convloom.importers.onnx.arithmetic import FLOAT_TYPES
from convloom.importers.onnx.convert import IMPORTERS, Converter
from convloom.importers.onnx.file import FileNode, OnnxFile
from convloom.importers.onnx.selection import without_softplus_guards
from convloom.importers.partners import refuse_partner

LAYERS = tuple(IMPORTERS)
RANGES_KEY = "convloom.ranges"
"""Metadata that holds JSON: {tensor: [lows, highs]}, with one pair or one for each channel."""
_MOST_NOTES = 3


def _needed_nodes(file: OnnxFile, outputs: Sequence[str]) -> list[FileNode]:
    """The nodes that the outputs depend on, in the file's order as far as that can run."""
    nodes = without_softplus_guards(file)
    makers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    waits: dict[int, set[int]] = {}
    readers: dict[int, list[int]] = defaultdict(list)
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name not in makers:
            if name not in file.inputs and name not in file.initializers:
                raise ModelError(f"{file.path} uses {name!r}, which nothing makes: export it again")
        elif (at := makers[name]) not in waits:
            inputs = sorted(nodes[at].reads)
            waits[at] = {makers[source] for source in inputs if source in makers}
            pending.extend(inputs)
            for maker in waits[at]:
                readers[maker].append(at)
    ready, order = sorted(at for at, earlier in waits.items() if not earlier), []
    while ready:
        at = heapq.heappop(ready)
        order.append(nodes[at])
        for reader in readers[at]:
            waits[reader].remove(at)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(waits):
        raise ModelError(f"{file.path} has nodes that depend on each other: export it again")
    return order


def _input_type(
    file: OnnxFile,
    name: str,
    readers: Sequence[FileNode],
    size: tuple[int, int] | None,
    force: bool,
) -> TensorType:
    """An input as float32, with a symbolic batch of one and a symbolic map of `size`."""
    declared, where = file.inputs[name], f"{file.path}: the input {name!r}"
    converting = {"Cast", *(quantized.IMPORTERS if declared.dtype in quantized.LIMITS else ())}
    converted = readers and {node.kind for node in readers} <= converting
    if declared.dtype not in FLOAT_TYPES and not converted:
        kinds = ", ".join(sorted({f"{node.kind} {node.name!r}" for node in readers}))
        raise ModelError(f"{where}, read by {kinds}, is {declared.dtype}: export it as float")
    if declared.shape is None:
        raise ModelError(f"{where} has no shape: export the model with one")
    shape, shown = list(declared.shape), "x".join(map(str, declared.shape))
    if shape and isinstance(shape[0], str):
        shape[0] = 1
    if len(shape) == 4:
        channels_last = shape[3] in CHANNEL_COUNTS and shape[1] not in CHANNEL_COUNTS
        channels_last &= isinstance(shape[1], str) or not isinstance(shape[2], str)
        for side, axis in enumerate((1, 2) if channels_last else (2, 3)):
            if isinstance(shape[axis], str):
                if size is None:
                    raise UsageError(f"{where} is {shown}: choose its size with --size HxW")
                shape[axis] = size[side]
            elif size is not None and size[side] != shape[axis] and name == next(iter(file.inputs)):
                if not force:
                    raise UsageError(
                        f"{where} is fixed at {shown}, so --size cannot be {size[0]}x{size[1]}: "
                        "drop the flag, or export the model at that size"
                    )
                shape[axis] = size[side]
    if any(isinstance(length, str) for length in shape):
        raise ModelError(
            f"{where} is {shown}. Only its batch, height and width may be symbolic: "
            "export it with the rest fixed"
        )
    return TensorType(tuple(map(int, shape)))


def ranges_metadata(ranges: Mapping[str, tuple[Array, Array]]) -> dict[str, str]:
    """The metadata from which `read_model` gives exactly these ranges back."""
    listed = {name: np.array(ends, float).tolist() for name, ends in ranges.items()}
    return {RANGES_KEY: json.dumps(listed, separators=(",", ":"))}


def _ranges(file: OnnxFile) -> dict[str, tuple[Array, Array]]:
    ranges = {}
    try:
        for name, ends in json.loads(file.metadata.get(RANGES_KEY, "{}")).items():
            low, high = np.array(ends, float).reshape(len(ends), -1)
            if not (len(low) and np.isfinite([low, high]).all() and (low <= high).all()):
                raise ValueError(f"{name!r} has no finite lows that lie below its highs")
            ranges[name] = low, high
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(
            f"{file.path} has damaged scales in its metadata {RANGES_KEY} ({error}): "
            "write the model again"
        ) from error
    return ranges


def read_model(
    file: Path,
    partner: Path | None,
    size: tuple[int, int] | None,
    outputs: Sequence[str] | None,
    *,
    opencv: bool = False,
) -> ImportedModel:
    """The model in a file. Nodes that `outputs` do not need may be of any kind.

    With `opencv`, `size` overrides one that the file fixes, as a blob's does in OpenCV.
    """
    refuse_partner(file, partner, "an ONNX model")
    return import_file(OnnxFile(file), size, outputs, force_size=opencv)


def import_file(
    file: OnnxFile,
    size: tuple[int, int] | None,
    outputs: Sequence[str] | None,
    *,
    force_size: bool = False,
) -> ImportedModel:
    """The same, for a file that is parsed already."""
    names = checked_outputs(outputs, file.makers) if outputs else file.outputs
    nodes = _needed_nodes(file, names)
    readers: dict[str, list[FileNode]] = {name: [] for name in file.inputs}
    for node in nodes:
        for name in filter(readers.__contains__, node.reads):
            readers[name].append(node)
    inputs = {
        name: _input_type(file, name, readers[name], size, force_size)
        for name in file.inputs
        if not outputs or readers[name] or name in names
    }
    converter = Converter(file, inputs)
    graph = one_frame(converter.convert(nodes, names))
    return ImportedModel(
        graph,
        "onnx",
        labels=file.labels,
        notes=tuple(converter.context.notes[:_MOST_NOTES]),
        metadata=file.metadata,
        ranges=_ranges(file),
    )
