"""Layers that users bring. A graph holds only a layer's name, so no file can carry code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convloom.errors import Error, ModelError
from convloom.graph.core import Array, Operator, TensorType

LayerFunction = Callable[[list[Array], dict[str, Any]], Array | Sequence[Array]]

FUNCTIONS: dict[str, LayerFunction] = {}
"""What this process has registered, by the layer's type."""


def frozen(constant: Array) -> Array:
    """A read-only view, which keeps a user's function from changing the model's constants."""
    view = constant.view()
    view.flags.writeable = False
    return view


def call_layer(kind: str, inputs: Sequence[Array], attributes: dict[str, Any]) -> list[Array]:
    """All the results of a registered layer."""
    if kind not in FUNCTIONS:
        raise ModelError(
            f"the network has a layer of the user's, {kind!r}, which is not registered: "
            f"call convloom.register_layer({kind!r}, function) before running it"
        )
    try:
        results = FUNCTIONS[kind](list(inputs), dict(attributes))
        several = results if isinstance(results, list | tuple) else [results]
        if not several or any(result is None for result in several):
            raise ModelError(f"the function registered for {kind!r} must return its result")
        return [np.array(result, np.float32, order="C") for result in several]
    except Error:
        raise
    except Exception as error:  # It is the user's code.
        raise ModelError(
            f"the function registered for {kind!r} raised {type(error).__name__}: {error}"
        ) from error


@dataclass(frozen=True, eq=False)
class CustomLayer(Operator):
    """One result of a registered layer."""

    takes_doubles = False

    kind: str
    attributes: dict[str, Any]
    constants: tuple[Array | None, ...]
    """Each of the function's inputs: a constant, or None where it is the node's next input."""
    result: int
    shape: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        if len(inputs) != sum(value is None for value in self.constants):
            raise ModelError(f"the layer {self.kind!r} does not take {len(inputs)} tensors")
        return TensorType(self.shape)

    def run(self, *inputs: Array) -> Array:
        tensors = iter(inputs)
        given = [np.array(next(tensors)) if c is None else frozen(c) for c in self.constants]
        results = call_layer(self.kind, given, self.attributes)[self.result :]
        if not results or results[0].shape != self.shape:
            raise ModelError(
                f"the function registered for {self.kind!r} gave {self.shape} when the model was "
                f"loaded, and now {results[0].shape if results else 'fewer results'}: "
                "its shapes must follow from its inputs' shapes alone"
            )
        return results[0]
