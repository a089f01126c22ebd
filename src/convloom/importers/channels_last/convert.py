"""Walks a file's graph, folding what is constant and gathering every fault before it reports."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import LimitError
from convloom.graph.builder import renamed
from convloom.graph.core import Graph, TensorType
from convloom.graph.ops.layout import Reshape
from convloom.importers import custom
from convloom.importers.batch import one_frame
from convloom.importers.channels_last.call import Call, FileNode
from convloom.importers.channels_last.file import FileGraph
from convloom.importers.channels_last.flow import NHWC, Flow, Tensor, Value, inverse, plain
from convloom.importers.faults import UNSUPPORTED, Faults


def convert(
    file: FileGraph,
    outputs: Sequence[str],
    size: tuple[int, int] | None,
    *,
    opencv: bool,
    guessed: bool = False,
) -> Graph:
    """The graph that makes these tensors. With `opencv`, maps enter and leave it as NCHW.

    Outputs that are `guessed` are left out if they turn out not to depend on the input.
    """
    nodes = file.needed(outputs)
    read = {*outputs, *(name for node in nodes for name in node.inputs)}
    shapes = {name: file.shape(name, size) for name in file.inputs if name in read}
    try:
        with np.errstate(all="ignore"):
            converter = _Converter(file, shapes, opencv)
            converter.walk(nodes, read)
            graph = None if converter.faults else converter.graph(outputs, guessed)
    except LimitError:
        raise
    except ModelError as error:
        raise ModelError(f"{file.path} cannot be imported: {error}. {file.cure}") from error
    if graph is None:
        declared = {name: file.inputs[name].shape for name in shapes}
        resized = any(
            own not in (None, length)
            for name, shape in shapes.items()
            for own, length in zip(declared[name], shape, strict=True)
        )
        cures = [
            *["The file was made for another input size: try it without --size"] * resized,
            *[f"For an operator of your own, {custom.CURE}"] * converter.faults.has_unsupported,
        ]
        raise converter.faults.error(file.path, *cures, file.cure)
    return one_frame(graph)


class _Converter:
    def __init__(self, file: FileGraph, shapes: dict[str, tuple[int, ...]], opencv: bool) -> None:
        self.faults = Faults()
        self._file, self._opencv = file, opencv
        self._values: dict[str, Value | None] = {}
        """A tensor in a branch that is not taken is None. One that a fault hides is missing."""
        self._names = {name: name for name in shapes}
        """The file's name for each tensor of the flow's that has one."""
        maps = {name for name in shapes if len(shapes[name]) == 4}
        self._last = {name for name in maps if file.inputs[name].order == NHWC}
        types = {name: TensorType(shape) for name, shape in shapes.items()}
        for name in self._last if opencv else ():
            types[name] = TensorType(tuple(shapes[name][axis] for axis in inverse(NHWC)))
        self._flow = Flow(types, file.makers, file.allowance)
        for name, shape in shapes.items():
            self._flow.scope, x = name, Tensor(name, plain(len(shape)))
            if name in self._last:
                # At once, so that the scaling and padding of a photo join the convolutions.
                x = Tensor(name, NHWC) if opencv else self._flow.arranged(x, NHWC)
            rounding = file.inputs[name].rounding
            self._values[name] = self._flow.emit(rounding, x, order=x.order) if rounding else x

    def walk(self, nodes: Sequence[FileNode], read: set[str]) -> None:
        for node in nodes:
            results = self.faults.attempt(node, partial(self._results, node), read)
            for name, value in zip(node.outputs, results or (), strict=False):
                self._values[name] = value
                if isinstance(value, Tensor):
                    self._names.setdefault(value.name, name)

    def graph(self, outputs: Sequence[str], guessed: bool) -> Graph:
        if guessed:
            outputs = [name for name in outputs if isinstance(self._values[name], Tensor)]
        if not outputs or not self._flow.builder.inputs:
            raise ModelError("none of its outputs depends on an input")
        final: dict[str, str] = {}
        for name in outputs:
            final[self._output(name, final)] = name
        taken = set(outputs) - self._flow.builder.inputs.keys()
        names = {own: name for own, name in self._names.items() if name not in taken} | final
        return renamed(self._flow.builder.graph(final), names)

    def _results(self, node: FileNode) -> Sequence[Value | None] | None:
        """A node's outputs, or None if an earlier fault hides its inputs."""
        values, registered = self._values, custom.is_registered(node.kind)
        sources = [name for name in node.inputs + node.guards if name]
        dead = [name in values and values[name] is None for name in sources]
        if any(dead) and (node.kind != "Merge" or all(dead)):
            return [None] * len(node.outputs)
        if node.constant is not None:
            return [node.constant()]
        if node.kind not in self._file.layers and not registered:
            raise ModelError(UNSUPPORTED)
        if not all(name in values for name in sources):
            return None
        self._flow.scope = node.name
        inputs = [values[name] if name else None for name in node.inputs]
        if registered or not self._keeps_blocks(node, inputs):
            inputs = [None if value is None else self._flow.dealt(value) for value in inputs]
        call = Call(node, inputs, self._flow)
        result = _custom(call) if registered else self._file.layers[node.kind](call)
        return [result] if isinstance(result, Tensor | np.ndarray) else result

    def _keeps_blocks(self, node: FileNode, inputs: Sequence[Value | None]) -> bool:
        """Whether a node does to the whole map what it would do to each of its blocks."""
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        if len(tensors) != 1:
            return False
        if node.kind in self._file.channelwise:
            return tensors[0] is inputs[0]
        most_axes = 1 if tensors[0].order == NHWC else 0
        arrays = [value for value in inputs if isinstance(value, np.ndarray)]
        return node.kind in self._file.pointwise and all(x.ndim <= most_axes for x in arrays)

    def _output(self, name: str, final: dict[str, str]) -> str:
        """The flow's tensor for an output, which no other output or input shares."""
        flow, value = self._flow, self._values[name]
        flow.scope = name
        if value is None:
            raise ModelError(f"its output {name!r} lies in a branch that is not taken")
        if name in flow.builder.inputs:
            return name
        value = flow.dealt(value)
        if not isinstance(value, Tensor):
            return flow.tensor(value)
        own = flow.arranged(
            value, NHWC if self._stays_nchw(value) else plain(len(value.order))
        ).name
        if own in final or own in flow.builder.inputs:
            shape = flow.builder.shape(own)
            copy = flow.emit(Reshape(shape), Tensor(own, plain(len(shape))))
            assert isinstance(copy, Tensor)
            return copy.name
        return own

    def _stays_nchw(self, value: Tensor) -> bool:
        """Whether OpenCV takes an output for a map of NHWC, as it does a reshape to four axes."""
        if not self._opencv or len(value.order) != 4:
            return False
        name, flow = value.name, self._flow
        while value.order != NHWC and name in flow.made and len(flow.builder.shape(name)) == 4:
            op, inputs = flow.made[name]
            if isinstance(op, Reshape):
                return bool(self._last)
            if hasattr(op, "window") or not inputs:
                break
            name = inputs[0]
        return value.order == NHWC


def _custom(call: Call) -> list[Value]:
    """A layer of the user's, which sees the file's layout."""
    given = [value for value in call.inputs if value is not None]
    held = [
        call.flow.arranged(x, plain(len(x.order))) if isinstance(x, Tensor) else x for x in given
    ]
    named = [value.name if isinstance(value, Tensor) else value for value in held]
    layers = custom.custom_layers(call.node.kind, call.flow.builder, named, call.node.attributes)
    return [call.flow.emit(op, *(x for x in held if isinstance(x, Tensor))) for op in layers]
