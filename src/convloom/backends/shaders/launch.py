"""Kernel launches, and the interface of a device that runs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from convloom.backends.arena import Layout
from convloom.graph.core import Array, Node
from convloom.graph.window import Window

Uniforms = dict[str, int | float | Array]
LOCAL_FLOATS = 64
"""The size of `parts`, which a work group of so many items shares if its body has a `BARRIER()`."""


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel launch: `body` runs once for each work item `i` below `items`.

    It reads its inputs as `X(at)` and `Y(at)`, its weights as `W(at)` or by fours as `W4(at)`,
    and writes with `PUT(at, value)`. Each name in `uniforms` is a variable. An array among them is
    a table, read as `INT(name + at)` or `FLOAT(name + at)`.
    """

    body: str
    items: int
    output: str
    inputs: Sequence[str]
    uniforms: Uniforms
    weights: Array | None = None
    functions: str = ""
    """Helper functions, placed before the kernel."""
    group_size: int = 64
    iterations: int = 0
    """The total of one work item's loop iterations."""

    @property
    def shares_memory(self) -> bool:
        """Whether its work groups must have their full size."""
        return "BARRIER()" in self.body

    def declarations(self, *, specialised: bool = False) -> str:
        """The source that declares the uniforms. `UNIFORM(0)` to `(2)` are the tensors' offsets.

        If `specialised`, those that choose among branches are constants.
        """
        lines = ["int items = UNIFORM(3);"]
        for at, (name, value) in enumerate(self.uniforms.items(), 4):
            if specialised and (name.endswith("kind") or isinstance(value, bool)):
                lines.append(f"const int {name} = {value:d};")
            elif isinstance(value, float):
                lines.append(f"float {name} = as_float(UNIFORM({at}));")
            else:
                lines.append(f"int {name} = UNIFORM({at});")
        return "\n".join(lines)

    def pack(self) -> tuple[list[int], Array]:
        """The words from `UNIFORM(3)` on, and the tables end to end."""
        words, tables = [self.items], [np.zeros(1, np.int32)]
        for value in self.uniforms.values():
            if isinstance(value, np.ndarray):
                words.append(sum(map(len, tables)))
                dtype = np.float32 if value.dtype.kind == "f" else np.int32
                tables.append(value.astype(dtype).ravel().view(np.int32))
            elif isinstance(value, float):
                with np.errstate(over="ignore"):
                    words.append(int(np.float32(value).view(np.int32)))
            else:
                words.append(int(value))
        return words, np.concatenate(tables)


Kernel = Callable[[Any, Node, Layout], list[Launch]]
"""Gives the launches of an operator and its node."""


def per_element(
    layout: Layout, node: Node, body: str, uniforms: Uniforms, **rest: Any
) -> list[Launch]:
    """One launch, with an item for each value of the node's result."""
    return [Launch(body, layout.count(node.output), node.output, node.inputs, uniforms, **rest)]


def picked(name: str, index: str, values: Sequence[str]) -> str:
    """Declares a float that is one of some variables.

    An array with a computed index would leave a GPU's registers, and llvmpipe tries every branch.
    """
    rest = (f"{name} = CHOOSE({index} == {at}, {each}, {name});" for at, each in enumerate(values))
    return " ".join([f"float {name} = {values[0]};", *list(rest)[1:]])


def window_uniforms(window: Window, height: int, width: int) -> Uniforms:
    """A window's geometry on a map, under the names that the kernels use."""
    names = "height width out_height out_width kernel_rows kernel_columns stride_down stride_across"
    names += " dilation_down dilation_across top left"
    values = height, width, *window.output_size(height, width), *window.kernel, *window.stride
    return dict(zip(names.split(), (*values, *window.dilation, *window.pads[:2]), strict=True))


@dataclass(frozen=True)
class Region:
    """A range of a device's buffer, counted in values."""

    buffer: Any
    offset: int
    count: int


@dataclass(frozen=True)
class Traits:
    """The properties of a device that decide which kernels it gets."""

    identity: str
    """The device, its driver and its settings: the key of the tuning cache."""
    is_cpu: bool
    buffer_bytes: int
    binding_bytes: int
    """The largest range of a buffer that can be bound to a kernel."""
    group_size: int
    threads: int = 1
    """On a CPU."""
    lanes: int = 1
    """The floats in a vector, on a CPU whose language has wide vectors."""
    iterations: int = 2**31 - 1
    """The limit on one work item's loop iterations."""
    storage: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))
    half_arithmetic: bool = False
    has_barriers: bool = True


class Device(Protocol):
    """One session's use of an OpenCL or Vulkan device."""

    @property
    def traits(self) -> Traits:
        """The device's limits and features."""

    def upload(self, values: Array) -> Any:
        """A new buffer that holds these bytes."""

    def write(self, region: Region, values: Array) -> None:
        """Fill a region with values of the storage type."""

    def read(self, region: Region) -> Array:
        """A region's values, in the storage type."""

    def bind(self, launch: Launch, tensors: Sequence[Region], weights: Array | None) -> Any:
        """A step that runs the launch on the regions of X, Y and its output."""

    def execute(self, steps: Sequence[Any]) -> None:
        """Run steps in order, and wait for them."""

    def close(self) -> None:
        """Release what this session holds."""
