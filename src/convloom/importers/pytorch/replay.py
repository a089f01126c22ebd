"""An exported program as a module, which calls PyTorch's tensor operators and nothing else."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from convloom.errors import ModelError, UsageError
from convloom.extras import require
from convloom.graph.bounds import check_nodes, check_shape
from convloom.importers.model import CHANNEL_COUNTS
from convloom.importers.pytorch.archive import DTYPES, MALFORMED, Archive, damaged

# The operators that take no tensor and are still needed. Among the others are some that open files.
_FACTORIES = ("arange", "empty", "eye", "full", "linspace", "ones", "scalar_tensor", "zeros")
_CHECKS = ("_assert", "sym_constrain_range")
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "and_", "or_")
    },
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    "math.trunc": math.trunc,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "torch.sym_max": max,
    "torch.sym_min": min,
}
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_MEMORY_FORMATS = {2: "channels_last", 3: "channels_last_3d", 4: "preserve_format"}


def replayed(
    archive: Archive, size: tuple[int, int] | None
) -> tuple[Any, dict[str, Any], list[str] | None]:
    """The module, an example of each of its inputs by name, and the names of its outputs."""
    torch = require("torch", "torch")
    try:
        replay = _Replay(archive)
        examples = {name: replay.example(name, size) for name in replay.inputs}
        names = [str(output["as_tensor"]["name"]) for output in replay.outputs]
        replay.check(archive.module["graph"])
    except MALFORMED as error:
        raise damaged(archive.path, error) from error

    def forward(_: Any, *inputs: Any) -> Any:
        return replay.run(inputs)

    module = type("Exported", (torch.nn.Module,), {"forward": forward})()
    distinct = len({*names, *examples}) == len(names) + len(examples)
    return module.eval(), examples, names if distinct else None


class _Replay:
    def __init__(self, archive: Archive) -> None:
        self._torch, self._path = require("torch", "torch"), archive.path
        self._graph, signature = archive.module["graph"], archive.module["signature"]
        self.inputs: list[str] = []
        self._constants, self._node_count = {}, 0
        for spec in signature["input_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_input" and "as_tensor" in entry["arg"]:
                self.inputs.append(str(entry["arg"]["as_tensor"]["name"]))
            elif kind in ("parameter", "buffer", "tensor_constant"):
                self._constants[entry["arg"]["name"]] = archive.tensors[entry[f"{kind}_name"]]
        given = (
            spec["user_output"]["arg"]
            for spec in signature["output_specs"]
            if "user_output" in spec
        )
        self.outputs = [output for output in given if "as_tensor" in output]

    def example(self, name: str, size: tuple[int, int] | None) -> Any:
        """An input with a symbolic batch of one, and a symbolic map of `size` or as exported."""
        meta, where = self._graph["tensor_values"][name], f"{self._path}: the input {name!r}"
        free = ["as_int" not in length for length in meta["sizes"]]
        shape = [
            int(length["as_expr"]["hint"]["as_int"] if symbolic else length["as_int"])
            for length, symbolic in zip(meta["sizes"], free, strict=True)
        ]
        if free and free[0]:
            shape[0] = 1
        if size is not None and len(shape) == 4:
            last = shape[3] in CHANNEL_COUNTS and shape[1] not in CHANNEL_COUNTS and not free[3]
            for length, axis in zip(size, (1, 2) if last else (2, 3), strict=True):
                if free[axis]:
                    shape[axis] = length
                elif length != shape[axis] and name == self.inputs[0]:
                    raise UsageError(
                        f"{where} is fixed at {'x'.join(map(str, shape))}, so --size cannot be "
                        f"{size[0]}x{size[1]}: drop the flag, or export the model at that size"
                    )
        if min(shape, default=1) < 1:
            raise ModelError(f"{where} is {shape}, which is empty")
        check_shape(shape, "its input")
        return self._torch.empty(shape, dtype=self._dtype(meta["dtype"]))

    def check(self, graph: Any) -> None:
        """Refuse all that `run` would not do, before the exporter is started."""
        self._node_count += len(graph["nodes"])
        check_nodes(self._node_count)
        for node in graph["nodes"]:
            arguments = {entry["name"]: entry["arg"] for entry in node["inputs"]}
            if any(arguments.get(key, {}).get("as_bool") for key in ("training", "train")):
                raise ModelError(
                    f"{self._path} was exported in training mode, as its {node['target']} shows: "
                    "export it again after module.eval()"
                )
            if (inner := self._wrapped(node)) is not None:
                self.check(inner)
            else:
                self._function(node["target"])

    def run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        values = self._constants | dict(zip(self.inputs, inputs, strict=True))
        self._run(self._graph, values)
        return tuple(self._value(output, values) for output in self.outputs)

    def _run(self, graph: Any, values: dict[str, Any]) -> None:
        for node in graph["nodes"]:
            if (inner := self._wrapped(node)) is not None:
                operands = [entry["arg"] for entry in node["inputs"]]
                own: dict[str, Any] = {}
                given = operands[len(operands) - len(inner["inputs"]) :]
                for port, operand in zip(inner["inputs"], given, strict=True):
                    _bind(port, self._value(operand, values), own)
                self._run(inner, own)
                results = [self._value(output, own) for output in inner["outputs"]]
            elif (function := self._function(node["target"])) is None:
                continue
            else:
                given = [
                    (e["name"], e.get("kind"), self._value(e["arg"], values))
                    for e in node["inputs"]
                ]
                result = function(
                    *(value for _, kind, value in given if kind != 2),
                    **{name: value for name, kind, value in given if kind == 2},
                )
                results = result if len(node["outputs"]) > 1 else [result]
            for port, result in zip(node["outputs"], results, strict=False):
                _bind(port, result, values)

    def _wrapped(self, node: Any) -> Any:
        """The graph within a `no_grad` or an `autocast`, neither of which changes inference."""
        if node["target"].removeprefix("torch.ops.higher_order.") not in _WRAPPERS:
            return None
        (inner,) = (e["arg"]["as_graph"]["graph"] for e in node["inputs"] if "as_graph" in e["arg"])
        return inner

    def _function(self, target: str) -> Callable[..., Any] | None:
        """What a node calls, or None if it only checks something."""
        if target in _ON_SIZES:
            return lambda *sizes: _ON_SIZES[target](*(_number(size) for size in sizes))
        name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
        if target.startswith("torch.ops.aten."):
            if name.startswith(_CHECKS):
                return None
            function = getattr(getattr(self._torch.ops.aten, name, None), overload, None)
            if isinstance(function, self._torch._ops.OpOverload) and (
                name in _FACTORIES
                or any("Tensor" in str(a.type) for a in function._schema.arguments)
            ):
                return function  # type: ignore[no-any-return]
        raise ModelError(
            f"{self._path} calls {target}, which is none of PyTorch's own tensor operators, and is "
            "not run: export the network without it, or with torch.onnx.export"
        )

    def _dtype(self, code: int) -> Any:
        dtype = getattr(self._torch, DTYPES[code])
        return self._torch.float32 if dtype.is_floating_point else dtype

    def _value(self, argument: Any, values: dict[str, Any]) -> Any:
        ((kind, content),) = argument.items()
        if kind in ("as_tensor", "as_name"):
            return values[content["name"] if kind == "as_tensor" else content]
        if kind == "as_tensors":
            return [values[tensor["name"]] for tensor in content]
        if kind in ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"):
            return self._value(content, values)
        if kind in ("as_sym_ints", "as_sym_floats", "as_sym_bools", "as_optional_tensors"):
            return [self._value(item, values) for item in content]
        if kind in ("as_float", "as_floats"):
            # An infinity is written as a string.
            return float(content) if kind == "as_float" else list(map(float, content))
        if kind == "as_scalar_type":
            return self._dtype(content)
        if kind == "as_memory_format":
            return getattr(self._torch, _MEMORY_FORMATS.get(content, "contiguous_format"))
        fixed = {"as_none": None, "as_device": self._torch.device("cpu")}
        return {**fixed, "as_layout": self._torch.strided}.get(kind, content)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float) or abs(value) >= 1 << 63:
        raise ValueError(f"a size is computed from a {type(value).__name__}, or is too large")
    return value


def _bind(port: Any, result: Any, values: dict[str, Any]) -> None:
    ((kind, content),) = port.items()
    if kind == "as_tensor":
        values[content["name"]] = result
    elif kind == "as_tensors":
        values.update(zip((tensor["name"] for tensor in content), result, strict=True))
    elif kind.startswith("as_sym") and "as_name" in content:
        values[content["as_name"]] = result
