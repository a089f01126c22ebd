"""Builds steps, each the arguments of one C kernel call, and owns the arrays that they point to."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from convloom.backends.cpu.abi import (
    CODES,
    SPARE_BYTES,
    TASK_VALUES,
    ActivationArgs,
    Allocator,
    Planner,
    Step,
)
from convloom.backends.cpu.library import Library
from convloom.graph.core import Array
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.window import Window

ALIGNMENT_BYTES = 64


def ceil_div(dividend: int, divisor: int) -> int:
    """`dividend / divisor`, rounded up."""
    return -(-dividend // divisor)


def address(array: Array) -> int:
    """Where an array starts."""
    start: int = array.__array_interface__["data"][0]
    return start


def type_code(array: Array) -> int:
    """An array's type as the kernels' `enum type`."""
    return CODES[array.dtype.name.upper()]


def geometry(window: Window, source: Array, result: Array) -> dict[str, int]:
    """A step's fields for a window that turns one map, as (rows, columns, channels), to another."""
    names = (
        "height width channels output_height output_width outputs kernel_rows kernel_columns "
        "stride_down stride_across dilation_down dilation_across top left"
    )
    sizes = *source.shape, *result.shape, *window.kernel, *window.stride, *window.dilation
    return dict(zip(names.split(), (*sizes, *window.pads[:2]), strict=True))


def row_tasks(rows: int, values_per_row: int) -> dict[str, int]:
    """The `block` and `tasks` fields of a step that is parallel over rows."""
    block = ceil_div(TASK_VALUES, values_per_row)
    return {"block": block, "tasks": ceil_div(rows, block)}


class StepBuilder:
    """Describes layers as steps that suit any build of the kernels, and allocates their memory."""

    def __init__(self) -> None:
        self.blocks: list[Array] = []
        """All the memory that steps point to."""
        self.threads = 1
        """Those that a step must have tasks for, if that is known."""
        self.has_clipped = self.zeros((1,), np.int32)
        """A QUANTIZE step sets it to 1 if a value is clipped, or is no number."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A zeroed array, aligned and with room after its end for a kernel's vector loads."""
        size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        block = np.zeros(size_bytes + ALIGNMENT_BYTES + SPARE_BYTES, np.uint8)
        self.blocks.append(block)
        start = -address(block) % ALIGNMENT_BYTES
        return block[start : start + size_bytes].view(dtype).reshape(shape)

    def constant(self, values: Any, dtype: DTypeLike) -> Array:
        """A copy of `values` in such an array."""
        copy = self.zeros(np.shape(values), dtype)
        copy[...] = values
        return copy

    def array_at(self, start: int, dtype: DTypeLike) -> Array:
        """All of the array of `zeros` that starts at an address."""
        block = next(b for b in reversed(self.blocks) if 0 <= start - address(b) < ALIGNMENT_BYTES)
        return block[start - address(block) :][: block.size - ALIGNMENT_BYTES - SPARE_BYTES].view(
            dtype
        )

    def step(self, kernel: str, **fields: Any) -> Any:
        """A `struct step`. An array is passed by its address, and a string names an enumerator."""
        values = {
            name: address(value) if isinstance(value, np.ndarray) else value
            for name, value in fields.items()
        }
        codes = {name: CODES[value] for name, value in values.items() if isinstance(value, str)}
        return Step(kernel=CODES[kernel], **values | codes)

    def activation(self, activation: Activation | None, channels: int) -> Any:
        """An activation as the `struct activation` that the epilogue reads."""
        if activation is None:
            return ActivationArgs()
        if activation.kind is ActivationKind.RELU:
            return ActivationArgs(CODES["CLIP"], 0, math.inf)
        slopes = self.constant(np.broadcast_to(activation.slope, channels), np.float32)
        limits = activation.low, activation.high, activation.offset
        return ActivationArgs(CODES[activation.kind.name], *limits, address(slopes))

    def dense(self, weight: Array, bias: Array | None, **fields: Any) -> Any:
        """A dense or grouped convolution, as `convloom_plan` takes it."""
        weights = self.constant(weight, weight.dtype if bias is None else np.float32)
        second = None if bias is None else self.constant(bias, np.float32)
        kind = type_code(weights)
        return self.step("DENSE", weights=weights, weight_type=kind, second=second, **fields)

    def planned(self, step: Any) -> Any:
        """A convolution's or a pool's step, ready to run if the build is known."""
        return step


class PlanningBuilder(StepBuilder):
    """Builds steps that one build of the kernels can run, with their weights packed."""

    def __init__(self, library: Library, threads: int) -> None:
        super().__init__()
        self._library, self.threads = library, threads
        self._planner = Planner(ctypes.addressof(library.traits), threads=threads)
        self.ring_bytes = 0
        """The most that a chain of layers keeps in the scratch buffer."""

    @property
    def scratch_bytes(self) -> int:
        """The size of each thread's scratch buffer."""
        return self.ring_bytes + int(self._planner.scratch_bytes)

    def dense(self, weight: Array, bias: Array | None, **fields: Any) -> Any:
        first = len(self.blocks)
        step = super().dense(weight, bias, **fields)
        unpacked = slice(first, len(self.blocks))
        self.planned(step)
        del self.blocks[unpacked]
        return step

    def planned(self, step: Any) -> Any:
        def zeros(context: object, size_bytes: int) -> int | None:
            try:
                return address(self.zeros((size_bytes,), np.uint8))
            except MemoryError:  # It cannot pass through C.
                return None

        allocator = Allocator(zeros)
        self._planner.zeros = ctypes.cast(allocator, ctypes.c_void_p)
        if not self._library.plan(self._planner, step):
            raise MemoryError
        return step
