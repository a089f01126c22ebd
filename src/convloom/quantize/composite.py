"""An integer form of several nodes. The tensors between them have no float counterpart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convloom.graph.builder import Builder
from convloom.graph.core import Array, Graph, Node, Operator, TensorType
from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv
from convloom.graph.rewriting import Names
from convloom.quantize.convolutions import fit_conv, scaling
from convloom.quantize.encoding import Encoding
from convloom.quantize.epilogue import Epilogue, plain_epilogue


@dataclass(frozen=True, eq=False)
class Composite(Operator):
    """A small graph, whose last node makes its result. A program holds the nodes themselves."""

    graph: Graph

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.graph.types[self.graph.outputs[0]]

    def run(self, *inputs: Array) -> Array:
        given = dict(zip(self.graph.inputs, inputs, strict=True))
        return execute(self.graph, given)[self.graph.outputs[0]]

    def nodes(self, whole: Node, names: Names) -> list[Node]:
        """Its nodes, in place of the one that has it as its operator."""
        *steps, last = self.graph.nodes
        new = dict(zip(self.graph.inputs, whole.inputs, strict=True))
        new |= {step.output: names.fresh(whole.name, step.name) for step in steps}
        nodes = [replace(step, name=new[step.output], output=new[step.output]) for step in steps]
        nodes.append(replace(last, name=whole.name, output=whole.output))
        return [replace(node, inputs=tuple(new[name] for name in node.inputs)) for node in nodes]


class Steps:
    """Builds a `Composite`, and knows what the integers of each of its tensors mean."""

    def __init__(self, inputs: Sequence[tuple[TensorType, Encoding]]) -> None:
        self.inputs = [f"input {at}" for at in range(len(inputs))]
        named = dict(zip(self.inputs, inputs, strict=True))
        self.encodings = {name: encoding for name, (_, encoding) in named.items()}
        self._builder = Builder(
            {name: TensorType(kind.shape, f"int{own.bits}") for name, (kind, own) in named.items()}
        )

    def add(self, role: str, op: Operator, result: Encoding, *inputs: str) -> str:
        """Append a step, and give its result's name."""
        name = self._builder.add(role, op, *inputs)
        self.encodings[name] = result
        return name

    def conv(
        self, role: str, conv: Conv, epilogue: Epilogue, result: Encoding, *inputs: str
    ) -> str:
        """Append a convolution with 8-bit weights."""
        integer = fit_conv(conv, self.encodings[inputs[0]], (), epilogue, 8)
        return self.add(role, integer, result, *inputs)

    def rescaled(self, role: str, source: str, result: Encoding, sign: float = 1.0) -> str:
        """The values, times `sign`, in another encoding, whose zero point need not be whole."""
        whole = np.rint(result.zero_point)
        epilogue = plain_epilogue(replace(result, zero_point=whole))
        epilogue = replace(epilogue, origin=(whole - result.zero_point) * result.step)
        return self.conv(role, scaling(np.full(len(whole), sign)), epilogue, result, source)

    def composite(self, result: str) -> Composite:
        """The steps that a tensor needs."""
        return Composite(self._builder.graph([result]))
