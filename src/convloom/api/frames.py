"""Checks a user's arrays against a graph's inputs, and splits and joins their batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from convloom.errors import UsageError
from convloom.graph.core import Array, Graph, TensorType

Inputs = ArrayLike | Mapping[str, ArrayLike]
Frame = dict[str, Array]
InputQuantization = tuple[str, float, int]
"""An integer type, a scale and a zero point."""


def split(
    graph: Graph,
    inputs: Inputs,
    *,
    finite: bool,
    integers: Mapping[str, InputQuantization] | None = None,
) -> list[Frame]:
    """One frame for each item of the batch. With `finite`, NaN and infinity are refused.

    `integers` has the quantization of each input that the model file declares as integer. An array
    of exactly that type is dequantized with it.
    """
    if type(inputs) is np.ndarray and len(graph.inputs) == 1 and not finite:
        ((name, expected),) = graph.inputs.items()
        if inputs.shape == expected.shape and inputs.dtype == expected.dtype == "float32":
            return [{name: np.asarray(inputs, order="C")}]
    names = list(graph.inputs)
    if not isinstance(inputs, Mapping):
        if len(names) != 1:
            raise UsageError(f"the model has the inputs {names}: give a dict of arrays by name")
        inputs = {names[0]: inputs}
    if set(inputs) != set(names):
        raise UsageError(f"the model's inputs are {names}, not {list(inputs)}")
    items = {
        name: _items(name, inputs[name], graph.inputs[name], finite, (integers or {}).get(name))
        for name in names
    }
    counts = {len(each) for each in items.values()} - {1}
    if len(counts) > 1:
        raise UsageError(f"the inputs' batches must be equally long, not {sorted(counts)}")
    return [
        {name: each[index if len(each) > 1 else 0] for name, each in items.items()}
        for index in range(max(counts, default=1))
    ]


def join(frames: Sequence[Frame], *, owned: bool = False) -> Frame:
    """The frames' tensors as a batch, in arrays of the caller's own, which `owned` ones are."""
    if len(frames) == 1 and owned:
        return frames[0]
    if len(frames) == 1:
        return {name: np.array(tensor, order="C") for name, tensor in frames[0].items()}
    joined = {}
    for name, first in frames[0].items():
        has_batch_axis = first.ndim > 1 or first.shape == (1,)
        tensors = [frame[name] for frame in frames]
        joined[name] = np.concatenate(tensors) if has_batch_axis else np.stack(tensors)
    return joined


def copied(tensors: Frame) -> Frame:
    """Copies of a back end's results, which its next frame may overwrite."""
    return {name: tensor.copy() for name, tensor in tensors.items()}


def _items(
    name: str,
    given: ArrayLike,
    expected: TensorType,
    finite: bool,
    quantization: InputQuantization | None,
) -> list[Array]:
    what = f"the input {name!r} is {expected}"
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:  # The last is PyTorch's.
        raise UsageError(f"{what}, and what was given is no array: {error}") from error
    if quantization is not None and array.dtype.name == quantization[0]:
        array = (array.astype(np.float32) - quantization[2]) * np.float32(quantization[1])
    if not np.can_cast(array.dtype, expected.dtype, "same_kind"):
        raise UsageError(f"{what}, not {array.dtype}. To pass an image or its path, call predict")
    array = np.asarray(array, expected.dtype, order="C")
    if finite and not np.isfinite(array).all():
        raise UsageError(f"the input {name!r} holds NaN or infinity, which cannot be quantized")
    if array.shape == expected.shape:
        return [array]
    batched = expected.shape[:1] == (1,) and array.shape[1:] == expected.shape[1:]
    if not (batched and array.ndim and len(array)):
        raise UsageError(
            f"{what}, but an array of shape {array.shape} was given. Only the first axis, the "
            "batch, may differ: for another height and width, give load a size"
        )
    return [array[index : index + 1] for index in range(len(array))]
