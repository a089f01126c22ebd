"""Walks an ONNX graph, folding what is constant and gathering every fault before it reports."""

from __future__ import annotations

import shlex
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from convloom.errors import ModelError
from convloom.graph.builder import Builder, Namer, renamed
from convloom.graph.core import Graph, Node, TensorType
from convloom.graph.ops.elementwise import Constant
from convloom.graph.ops.layout import Reshape
from convloom.importers.custom import custom_layers, is_registered
from convloom.importers.faults import UNSUPPORTED, Faults
from convloom.importers.onnx import arithmetic, layers, quantized, resize, selection, shapes
from convloom.importers.onnx.call import Call, Context, Importer, Value
from convloom.importers.onnx.file import FileNode, OnnxFile
from convloom.importers.onnx.folding import folded
from convloom.importers.onnx.order import needed_nodes
from convloom.importers.onnx.tables import table_before_selection

IMPORTERS: dict[str, Importer] = {
    **arithmetic.IMPORTERS,
    **layers.IMPORTERS,
    **quantized.IMPORTERS,
    **resize.IMPORTERS,
    **selection.IMPORTERS,
    **shapes.IMPORTERS,
}

# Attributes that mean nothing at inference, or nothing in the forms that are supported.
_IDLE_ATTRIBUTES = frozenset(
    (
        "nearest_mode",
        "ratio",
        "round_mode",
        "saturate",
        "seed",
        "stash_type",
    )
)
_CURE = (
    "Cut the graph before them with --outputs NAME, export it with the operators that "
    "docs/operators.md lists, or add your own with convloom.register_layer"
)


def _users_kind(node: FileNode) -> str | None:
    """The name under which the user has registered a node's operator: with its domain, or not."""
    return next(filter(is_registered, (node.kind, node.kind.rpartition(".")[2])), None)


def _filled_in(node: Node) -> Node:
    """The node, with a constant that was only a view as an array of its own."""
    if isinstance(node.op, Constant):
        return replace(node, op=Constant(np.array(node.op.value, np.float32, order="C")))
    return node


class Converter:
    """The state of one import."""

    def __init__(self, file: OnnxFile, inputs: dict[str, TensorType]) -> None:
        self._file, self._builder = file, Builder(inputs)
        self.context = Context(file, self._builder, Namer(file.makers, self._builder.types))
        self._values: dict[str, Value] = {name: name for name in inputs}
        self._names = {name: name for name in inputs}
        """The file's name for each tensor of the builder's that has one."""
        self._positions: set[str] = set()
        """The file's tensors of indices, which float32 holds but would divide wrongly."""
        self._used: set[str] = set()
        """The constants that have had a reader. Each further one makes a copy."""
        self._faults = Faults()

    def convert(self, nodes: Sequence[FileNode], outputs: Sequence[str]) -> Graph:
        """The graph of these nodes, which are in an order in which they can run."""
        self._convert_all(nodes, outputs, outermost=True)
        if self._faults:
            raise self._faults.error(self._file.path, self._cure())
        wanted = set(outputs)
        graph = self._builder.graph([self._output(name, wanted) for name in outputs])
        return renamed(replace(graph, nodes=tuple(map(_filled_in, graph.nodes))), self._names)

    def _cure(self) -> str:
        """The very cut, for a detector whose only faults lie in its choice of boxes."""
        table = table_before_selection(self._file)
        if table is None or any(map(self._faults.has, needed_nodes(self._file, [table]))):
            return _CURE
        return f"Cut the graph before its choice of boxes, with --outputs {shlex.quote(table)}"

    def _value(self, name: str) -> Value | None:
        if name not in self._values and name in self._file.initializers:
            self._values[name] = self._file.array(self._file.initializers[name])
        return self._values.get(name)

    def _convert_all(
        self, nodes: Sequence[FileNode], outputs: Sequence[str], *, outermost: bool
    ) -> None:
        needed = set(outputs).union(*(node.reads for node in nodes))
        self.context.needed.update(needed)
        kept = set(outputs)
        last_readers = {name: node for node in nodes for name in node.reads - kept}
        for node in nodes:
            results = self._faults.attempt(node, partial(self._results, node), needed)
            if self._faults.past_limit:
                return
            if results is None:
                self._stand_in(node)
            for name, value in zip(node.outputs, results or (), strict=False):
                self._values[name] = value
                # Two branches may use one name, so theirs do not reach the graph.
                real = name not in self.context.grids
                if outermost and name and real and isinstance(value, str):
                    self._names.setdefault(value, name)
            # An operator has its own copy of its weights, and the file has another.
            for name in node.reads:
                if outermost and last_readers.get(name) is node:
                    self._values.pop(name, None)

    def _results(self, node: FileNode) -> Sequence[Value] | None:
        """A node's outputs, or None if an earlier fault hides its inputs."""
        if any(self._value(name) is None for name in node.reads):
            if node.kind not in (*IMPORTERS, "If") and _users_kind(node) is None:
                raise ModelError(UNSUPPORTED)
            return None
        inputs = [self._value(name) if name else None for name in node.inputs]
        constants = [value for value in inputs if not isinstance(value, str)]
        for name, value in zip(node.inputs, inputs, strict=True):
            if isinstance(value, np.ndarray) and node.kind not in ("Shape", "Size"):
                self._file.allowance.spend(value.size * (name in self._used))
                self._used.add(name)
        if (kind := _users_kind(node)) is not None:
            call = Call(self.context, node, inputs)
            given = [value for value in inputs if value is not None]
            tensors = [value for value in given if isinstance(value, str)]
            results = custom_layers(kind, self._builder, given, call.unread)
            return [call.emit(op, *tensors) for op in results]
        if node.kind == "Constant" and "value" in (attributes := self._file.attributes(node)):
            return [np.asarray(attributes["value"])]
        if node.kind == "If" and constants:
            return self._branch(node, bool(constants[0]))
        folds = len(constants) == len(inputs) and node.kind not in quantized.IMPORTERS
        if folds and (arrays := folded(self._file, node, constants)) is not None:
            return arrays
        if node.kind not in IMPORTERS:
            raise ModelError(UNSUPPORTED)
        return self._call(node, inputs)

    def _branch(self, node: FileNode, taken: bool) -> Sequence[Value] | None:
        constants, nodes, outputs = self._file.branch(node, taken)
        self._values.update(constants)
        self._convert_all(nodes, outputs, outermost=False)
        results = [value for value in map(self._value, outputs) if value is not None]
        if len(results) == len(outputs):
            return results
        if not self._faults:
            raise ModelError("its branch uses a tensor that nothing makes")
        return None

    def _call(self, node: FileNode, inputs: Sequence[Value | None]) -> Sequence[Value]:
        call, importer = Call(self.context, node, inputs), IMPORTERS[node.kind]
        if self._positions.intersection(node.inputs):
            if node.kind not in (*shapes.IMPORTERS, "Cast", "Identity"):
                raise ModelError("arithmetic on integers is not supported")
            self._positions.update(() if node.kind in ("Cast", "Shape", "Size") else node.outputs)
        elif node.kind in ("ArgMax", "ArgMin", "MaxPool"):
            self._positions.update(filter(None, node.outputs[node.kind == "MaxPool" :]))
        if node.kind in quantized.IMPORTERS or self.context.grids.keys().isdisjoint(node.inputs):
            result = importer(call)
        else:
            result = quantized.on_integers(call, importer)
        if ignored := sorted(call.unread.keys() - _IDLE_ATTRIBUTES):
            raise ModelError(f"the attribute {ignored[0]} is not supported")
        return result if isinstance(result, list) else [result]

    @cached_property
    def _inferred_shapes(self) -> dict[str, tuple[int, ...]]:
        inputs = {name: tensor.shape for name, tensor in self._builder.inputs.items()}
        return self._file.inferred_shapes(inputs)

    def _stand_in(self, node: FileNode) -> None:
        """Gives a node with a fault its shapes all the same, so that later ones are checked too."""
        for name in node.outputs if self._faults else ():
            if name in self._inferred_shapes:
                tensor = self._values[name] = self.context.fresh_name(name)
                self._builder.types[tensor] = TensorType(self._inferred_shapes[name])

    def _output(self, name: str, outputs: Container[str]) -> str:
        """The builder's tensor for an output, which is to have the output's name."""
        value = self._value(name)
        assert value is not None
        if not isinstance(value, str):
            value = self._builder.add(name, Constant(value.astype(np.float32, copy=False)))
        elif name in self.context.grids:
            call = Call(self.context, self._file.makers[name], [value])
            value = quantized.integers(call, value, self.context.grids[name])
        elif value != name and (
            value in self._builder.inputs or name != self._names[value] in outputs
        ):
            value = self._builder.add(name, Reshape(self._builder.shape(value)), value)
        self._names[value] = name
        return value
