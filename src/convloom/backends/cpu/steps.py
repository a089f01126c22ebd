"""Makes the kernels' steps, and keeps alive the arrays that they point to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convloom.backends.cpu.abi import CODES, SPARE_BYTES, Curve, Step
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.window import Window

ALIGNMENT_BYTES = 64
_TASK_VALUES = 16384
"""Enough of the simplest work to hide the cost of taking a task."""


def pieces(whole: int, piece: int) -> int:
    """How many pieces cover the whole."""
    return -(-whole // piece)


def address(array: Array) -> int:
    """Where an array starts."""
    start: int = array.__array_interface__["data"][0]
    return start


def type_code(array: Array) -> int:
    """The kernels' name for an array's type."""
    return CODES[array.dtype.name.upper()]


def geometry(window: Window, source: Array, result: Array) -> dict[str, int]:
    """A step's fields for a window that turns one map, as (rows, columns, channels), to another."""
    names = (
        "height width channels output_height output_width outputs kernel_rows kernel_columns "
        "stride_down stride_across dilation_down dilation_across top left"
    )
    sizes = *source.shape, *result.shape, *window.kernel, *window.stride, *window.dilation
    return dict(zip(names.split(), (*sizes, *window.pads[:2]), strict=True))


def by_rows(rows: int, values_per_row: int) -> dict[str, int]:
    """The fields that share rows among tasks."""
    block = pieces(_TASK_VALUES, values_per_row)
    return {"block": block, "tasks": pieces(rows, block)}


class Steps:
    """What planning a graph needs and leaves: a build's traits, and memory."""

    def __init__(self, traits: Any, threads: int) -> None:
        self.traits, self.threads = traits, threads
        self.blocks: list[Array] = []
        """All the memory that steps point to."""
        self.scratch_bytes = 0
        """What each thread needs for itself."""
        self._padded: list[Any] = []
        self._padded_bytes = 0

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A new array that a kernel may use."""
        size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        block = np.zeros(size_bytes + ALIGNMENT_BYTES + SPARE_BYTES, np.uint8)
        self.blocks.append(block)
        start = -address(block) % ALIGNMENT_BYTES
        return block[start : start + size_bytes].view(dtype).reshape(shape)

    def constant(self, values: Any, dtype: DTypeLike) -> Array:
        """A copy that a kernel may use."""
        copy = self.zeros(np.shape(values), dtype)
        copy[...] = values
        return copy

    def step(self, kernel: str, **fields: Any) -> Any:
        """A step. An array stands for its address, and a string for that enumerator."""
        values = {
            name: address(value) if isinstance(value, np.ndarray) else value
            for name, value in fields.items()
        }
        codes = {name: CODES[value] for name, value in values.items() if isinstance(value, str)}
        return Step(kernel=CODES[kernel], **values | codes)

    def curve(self, activation: Activation | None, channels: int) -> Any:
        """An activation, as the output stage takes it."""
        if activation is None:
            return Curve()
        if activation.kind is ActivationKind.RELU:
            return Curve(CODES["CLIP"], 0, math.inf)
        slopes = self.constant(np.broadcast_to(activation.slope, channels), np.float32)
        limits = activation.low, activation.high, activation.offset
        return Curve(CODES[activation.kind.name], *limits, address(slopes))

    def pass_on(self, writer: Any, reader: Any, size_bytes: int) -> None:
        """Have one step leave a padded map for the next, in memory that all such pairs share."""
        self._padded.append((writer, reader))
        self._padded_bytes = max(self._padded_bytes, size_bytes)

    def finish(self) -> None:
        """Place the padded maps, now that the largest is known."""
        start = address(self.zeros((self._padded_bytes,), np.uint8))
        for writer, reader in self._padded:
            writer.output = reader.input = start
