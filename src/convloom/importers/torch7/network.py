"""Turns a tree of Torch7 modules into a model, refusing any module that it cannot honour."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from convloom.errors import ModelError, UsageError
from convloom.files import checked_size
from convloom.graph.core import TensorType
from convloom.graph.ops.layout import Concat, Pad, Slice
from convloom.graph.window import Window
from convloom.importers import custom
from convloom.importers.allowance import Allowance
from convloom.importers.layered import Layers
from convloom.importers.model import ImportedModel, checked_outputs
from convloom.importers.torch7.call import Call, Value
from convloom.importers.torch7.modules import CHAINS, CONTAINERS, IMPORTERS, REPLICAS, Module
from convloom.importers.torch7.reader import Table, Tensor
from convloom.importers.torch7.shapes import flattened

_NO_SETTING = re.compile(r"weight|bias|output|f?grad[A-Z]\w*|finput")
"""A registered module's inputs, and what its last pass left behind."""


class _PlacedError(ModelError):
    """A fault that names its module already."""


def _check_kinds(path: Path, modules: Sequence[Module]) -> None:
    known = (*IMPORTERS, *CONTAINERS)
    unknown = Counter(m.table.kind for m in modules if m.kind not in known and not m.registered)
    if unknown:
        listed = ", ".join(f"{kind[:60]} ({count})" for kind, count in unknown.items())
        raise ModelError(
            f"{path} has modules that are not supported: {listed}. docs/operators.md lists those "
            f"that are. Cut before one with --outputs, or {custom.CURE}"
        )


def _input_shape(
    path: Path, modules: Sequence[Module], size: tuple[int, int] | None
) -> tuple[int, ...]:
    """A file states no shape, so the first module with weights has to tell what it takes."""
    channels = 3
    for module in modules:
        fields = module.table.fields
        weight = fields.get("running_mean") or fields.get("weight")
        if not isinstance(weight, Tensor):
            continue
        if module.kind in ("Linear", "BatchNormalization"):
            if size is None:
                return 1, weight.shape[-1]
            channels = max(weight.shape[-1] // (size[0] * size[1]), 1)
        elif isinstance(planes := fields.get("nInputPlane"), float) and planes.is_integer():
            channels = int(planes)
        elif len(weight.shape) == 1 and weight.shape[0] > 1:
            channels = weight.shape[0]
        else:
            continue
        break
    if size is None:
        raise UsageError(f"{path} is a Torch7 file, which states no input size: give --size HxW")
    return 1, channels, *size


class _Converter:
    def __init__(self, path: Path, shape: tuple[int, ...], outputs: Sequence[str]) -> None:
        self._path, self._wanted = path, set(outputs)
        try:
            self.net = Layers({"input": TensorType(shape)}, Allowance(checked_size(path)))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error
        self._pools: dict[Any, tuple[str, Window]] = {}
        self.results: dict[str, Value] = {}

    def _is_done(self) -> bool:
        return bool(self._wanted) and self._wanted <= self.results.keys()

    def add(self, module: Module, value: Value) -> Value:
        """A module's result. Once the wanted layers are there, nothing more is added."""
        if self._is_done():
            return value
        try:
            result = self._result(module, Call(self.net, module.table, value, self._pools))
            if module.name and not self._is_done():
                result = self.net.named(result, module.name) if isinstance(result, str) else result
                self.results[module.name] = result
        except _PlacedError:
            raise
        except ModelError as error:
            where = " ".join(filter(None, ("module", module.place, f"({module.table.kind[:60]})")))
            raise _PlacedError(f"{self._path}, {where}: {error}") from error
        return result

    def _result(self, module: Module, call: Call) -> Value:
        self.net.layer = module.name
        if kind := module.registered:
            return self._custom(kind, call)
        if module.kind in IMPORTERS:
            return IMPORTERS[module.kind][1](call)
        if module.kind in (*CHAINS, *REPLICAS):
            value = call.value
            for child in module.children:
                value = self.add(child, value)
            return value
        call.value = tuple(map(self.add, module.children, self._branch_inputs(module, call)))
        self.net.layer = module.name
        return self._merge(module, call) if module.name and not self._is_done() else call.value

    def _branch_inputs(self, module: Module, call: Call) -> Sequence[Value]:
        net, count = self.net, len(module.children)
        if module.kind == "ParallelTable":
            if len(call.table()) != count:
                raise ModelError(f"it has {count} modules for a table of {len(call.table())}")
            return call.table()
        if module.kind != "Parallel":
            return [call.value] * count
        shape = call.shape()
        axis = call.axis("inputDimension", len(shape))
        if shape[axis] != count:
            raise ModelError(f"it has {count} modules for axis {axis} of {shape}")
        parts = [net.emit(Slice(axis, at, at + 1), call.input()) for at in range(count)]
        return [net.reshape(part, shape[:axis] + shape[axis + 1 :] or (1,)) for part in parts]

    def _merge(self, module: Module, call: Call) -> str:
        net, parts = self.net, call.inputs()
        shapes = [net.shape(part) for part in parts]
        key = "outputDimension" if module.kind == "Parallel" else "dimension"
        axis = call.axis(key, len(shapes[0]))
        if module.kind == "DepthConcat" and len(set(map(len, shapes))) == 1:
            # Smaller maps are centred in zeros.
            largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
            for index, shape in enumerate(shapes):
                gaps = [0 if at == axis else largest[at] - size for at, size in enumerate(shape)]
                pads = tuple((gap // 2, gap - gap // 2) for gap in gaps)
                parts[index] = net.emit(Pad(pads), parts[index]) if any(gaps) else parts[index]
        return net.emit(Concat(axis), *parts)

    def _custom(self, kind: str, call: Call) -> Value:
        fields = call.module.fields
        arrays = [call.array(key) for key in ("weight", "bias") if call.has(key)]
        wanted = (key for key in fields if isinstance(key, str) and not _NO_SETTING.fullmatch(key))
        plain = {key: value for key in wanted if (value := _attribute(fields[key])) is not None}
        results = self.net.custom(kind, [*flattened(call.value), *arrays], plain)
        return results[0] if len(results) == 1 else tuple(results)


def _attribute(value: Any) -> Any:
    """A field as a user's layer gets it. Other modules and nested tables are None."""
    if isinstance(value, Tensor):
        return None if 0 in value.shape else value.array()
    if isinstance(value, Table):
        items = value.items()
        is_list = not value.kind and all(isinstance(x, bool | float | str) for x in items)
        return list(map(_attribute, items)) if is_list and items else None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def build(
    path: Path, root: Module, size: tuple[int, int] | None, outputs: Sequence[str] | None
) -> ImportedModel:
    """The model of one frame. What comes after the outputs may be unsupported."""
    modules = list(root.walk())
    positions = {module.name: at for at, module in enumerate(modules) if module.name}
    names = checked_outputs(outputs or (), positions)
    _check_kinds(path, modules[: max(map(positions.__getitem__, names), default=len(modules)) + 1])
    converter = _Converter(path, _input_shape(path, modules, size), names)
    last = converter.add(root, "input")
    try:
        tensors = flattened(tuple(converter.results[name] for name in names) or last)
    except ModelError as error:
        raise ModelError(f"{path}, its output: {error}") from error
    if not tensors or "input" in tensors:
        raise ModelError(f"{path} holds a network that computes nothing")
    return ImportedModel(converter.net.graph(list(dict.fromkeys(tensors))), "torch7")
