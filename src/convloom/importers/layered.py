"""What Caffe and Torch7 share: a list of named layers, each made of a few operators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_resize
from convloom.graph.builder import Builder, Namer, unique_name
from convloom.graph.core import Array, Graph, Node, Operator, TensorType
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.elementwise import Add, Constant, Mul, Pow
from convloom.graph.ops.layout import Gather, Pad, Reshape, Slice, Upsample, map_shape
from convloom.graph.ops.pool import AveragePool, Interpolate, MaxPool
from convloom.graph.window import Window
from convloom.importers.allowance import Allowance
from convloom.importers.custom import custom_layers
from convloom.importers.deconvolution import deconvolution


class Layers:
    """A growing graph, in which a layer's result gets the layer's name once it is known."""

    def __init__(self, inputs: dict[str, TensorType], allowance: Allowance) -> None:
        self._builder, self._allowance = Builder(inputs), allowance
        for name in inputs:
            self._check_filled(name)
        self._nodes: list[Node] = []
        self._names = {name: name for name in inputs}
        self._taken = set(inputs)
        self._fresh = Namer(self._taken)
        self.layer = ""
        """The name of the layer that is being added."""

    def _check_filled(self, x: str) -> None:
        if 0 in self.shape(x):
            raise ModelError(f"a tensor of {self.type(x)} is empty")

    def type(self, x: str) -> TensorType:
        """A tensor's type."""
        return self._builder.types[x]

    def shape(self, x: str) -> tuple[int, ...]:
        """A tensor's shape."""
        return self._builder.shape(x)

    def emit(self, op: Operator, *inputs: str) -> str:
        """Add an operator, and return its result."""
        self._allowance.spend(op.stored_values)
        result = self._builder.add(f"#{len(self._nodes)}", op, *inputs)
        self._check_filled(result)
        self._nodes.append(Node(f"{self.layer}/{type(op).__name__}", op, inputs, result))
        return result

    def named(self, x: str, name: str) -> str:
        """`x` under a name. If it has one already, a reshape that changes nothing takes this."""
        if x in self._names:
            x = self.emit(Reshape(self.shape(x)), x)
        self._names[x] = self._fresh(name)
        self._taken.add(self._names[x])
        return x

    def graph(self, outputs: Sequence[str]) -> Graph:
        """The nodes that these tensors need. Each node has the name of its result."""
        names, taken = dict(self._names), set(self._taken)
        for at, node in enumerate(self._nodes):
            if node.output not in names:
                wanted = f"{node.name}_{at}" if node.name in taken else node.name
                names[node.output] = unique_name(wanted, taken)
                taken.add(names[node.output])
        graph = self._builder.graph(outputs)
        nodes = tuple(
            Node(names[n.output], n.op, tuple(names[x] for x in n.inputs), names[n.output])
            for n in graph.nodes
        )
        return Graph(graph.inputs, nodes, tuple(names[x] for x in outputs))

    def custom(
        self, kind: str, inputs: Sequence[str | Array], attributes: Mapping[str, Any]
    ) -> list[str]:
        """The results of a layer that the user has registered."""
        tensors = [value for value in inputs if isinstance(value, str)]
        ops = custom_layers(kind, self._builder, inputs, attributes)
        return [self.emit(op, *tensors) for op in ops]

    def constant(self, value: Array | float) -> str:
        """A fixed tensor."""
        with np.errstate(over="ignore"):
            return self.emit(Constant(np.asarray(value, np.float32)))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """`x` in a shape of which one size may be -1, for the rest."""
        sizes = list(shape)
        stated = -math.prod(sizes)
        if sizes.count(-1) == 1 and stated:
            sizes[sizes.index(-1)] = math.prod(self.shape(x)) // stated
        return x if tuple(sizes) == self.shape(x) else self.emit(Reshape(tuple(sizes)), x)

    def crop(self, x: str, axis: int, start: int, stop: int) -> str:
        """A run of positions along an axis."""
        whole = (start, stop) == (0, self.shape(x)[axis])
        return x if whole else self.emit(Slice(axis, start, stop), x)

    def activate(self, x: str, kind: ActivationKind, slope: float | Array = 0.0) -> str:
        """`x` through an activation."""
        return self.emit(Activation(kind, slope), x)

    def clip(self, x: str, low: float, high: float) -> str:
        """`x` within bounds."""
        if low > high:
            raise ModelError(f"its lower bound, {low:g}, is above its upper bound, {high:g}")
        return self.emit(Activation(ActivationKind.CLIP, low=low, high=high), x)

    def power(self, x: str, scale: float = 1, shift: float = 0, power: float = 1) -> str:
        """(x * scale + shift) ** power."""
        for op, value, neutral in ((Mul(), scale, 1), (Add(), shift, 0), (Pow(), power, 1)):
            if value != neutral:
                x = self.emit(op, x, self.constant(value))
        return x

    def combine(self, op: Operator, inputs: Sequence[str]) -> str:
        """A binary operator over any number of tensors, from the left."""
        result, *others = inputs
        for other in others:
            if len(self.shape(other)) != len(self.shape(result)):
                raise ModelError(f"cannot combine {self.type(result)} and {self.type(other)}")
            result = self.emit(op, result, other)
        return result

    def deconvolve(
        self,
        x: str,
        weight: Array,
        bias: Array,
        window: Window,
        groups: int = 1,
        extra: tuple[int, int] = (0, 0),
    ) -> str:
        """A transposed convolution, with weights of (inputs, outputs / groups, rows, columns).

        The window's padding is cut from the result, and `extra` rows and columns end it.
        """
        top, left, bottom, right = window.pads
        crops = top, left, bottom - extra[0], right - extra[1]
        for op in deconvolution(map_shape(self.type(x))[2:], weight, bias, window, groups, crops):
            x = self.emit(op, x)
        return x

    def pool_window(self, x: str, window: Window, round_up: bool) -> tuple[Window, list[int]]:
        """The window as it covers `x`, and how many empty windows follow along each axis.

        Rounding up drops a last window that starts in the padding. Along an axis with no padding
        that window stays, though it holds nothing.
        """
        pads, empty = list(window.pads), [0, 0]
        if any(pad >= size for pad, size in zip(pads, window.kernel * 2, strict=True)):
            raise ModelError(f"its padding, {pads[:2]}, must be less than its kernel")
        for axis, size in enumerate(map_shape(self.type(x))[2:] if round_up else ()):
            spare = size + pads[axis] + pads[axis + 2] - window.kernel[axis]
            overhang = -spare % window.stride[axis]
            if spare + overhang < size + pads[axis]:
                pads[axis + 2] += overhang
            elif not pads[axis]:
                empty[axis] = 1
        return replace(window, pads=(pads[0], pads[1], pads[2], pads[3])), empty

    def pool(
        self, x: str, window: Window, *, average: bool, round_up: bool, count_pads: bool = True
    ) -> str:
        """A pool, whose average never counts what rounding up hangs over the padding."""
        covering, empty = self.pool_window(x, window, round_up)
        counted = window.pads if count_pads else (0, 0, 0, 0)
        x = self.emit(AveragePool(covering, counted) if average else MaxPool(covering), x)
        if any(empty):
            x = self.emit(Pad(((0, 0), (0, 0), (0, empty[0]), (0, empty[1]))), x)
        return x

    def resize(self, x: str, size: Sequence[int], *, bilinear: bool, corners: bool = False) -> str:
        """A map at another size. Position i reads i * old / new, unless the `corners` align."""
        old = map_shape(self.type(x))[2:]
        check_resize(size)
        if not bilinear and not size[0] % old[0] and not size[1] % old[1]:
            return self.emit(Upsample((size[0] // old[0], size[1] // old[1])), x)
        for axis, source, target in zip((2, 3), old, size, strict=True):
            if source == target:
                continue
            over, under = (source - 1, max(target - 1, 1)) if corners else (source, target)
            first, rest = np.divmod(np.arange(target, dtype=np.int64) * over, under)
            if bilinear:
                indices = np.stack([first, np.minimum(first + 1, source - 1)], axis=1)
                weights = np.stack([under - rest, rest], axis=1) / under
                x = self.emit(Interpolate(axis, indices, weights.astype(np.float32)), x)
            else:
                x = self.emit(Gather(axis, first), x)
        return x
