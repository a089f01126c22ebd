"""Writes the benchmarks' fused float graphs as ONNX, so that ONNX Runtime can time them."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convloom.graph.core import Graph, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.layout import Concat, Reorg, Reshape, Upsample
from convloom.graph.ops.pool import AveragePool, MaxPool


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes, self.constants = graph, [], []

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def activate(self, x: str, activation: Activation | None) -> str:
        if activation is None:
            return x
        if activation.kind is ActivationKind.CLIP:
            return self.add(
                "Clip", x, *(np.array(v, "f") for v in (activation.low, activation.high))
            )
        if activation.kind is ActivationKind.LEAKY:
            return self.add("LeakyRelu", x, alpha=float(activation.slope))
        return self.add({ActivationKind.RELU: "Relu"}[activation.kind], x)

    def node(self, node: Node) -> str:
        op, x, shape = node.op, node.inputs[0], np.array(self.graph.types[node.output].shape)
        if isinstance(op, Conv | MaxPool | AveragePool):
            w = op.window
            window = {"kernel_shape": w.kernel, "strides": w.stride, "pads": w.pads}
            if not isinstance(op, Conv):
                return self.add(type(op).__name__, x, **window)
            x = self.add("Conv", x, op.weight, op.bias, group=op.groups, **window)
            x = self.activate(x, op.activation)
            x = self.add("Add", x, node.inputs[1]) if node.inputs[1:] else x
            return self.activate(x, op.post_activation)
        if isinstance(op, Linear):
            return self.activate(self.add("Gemm", x, op.weight, op.bias, transB=1), op.activation)
        if isinstance(op, Concat):
            return self.add("Concat", *node.inputs, axis=op.axis)
        if isinstance(op, Upsample):
            return self.add("Resize", x, "", np.array([1, 1, *op.scale], "f"), mode="nearest")
        if isinstance(op, Reorg):
            (_, _, height, width), s = self.graph.types[x].shape, op.stride
            x = self.add("Reshape", x, np.array([-1, height, s, width, s]))
            return self.add("Reshape", self.add("Transpose", x, perm=(2, 4, 0, 1, 3)), shape)
        return self.add({Reshape: "Reshape"}[type(op)], x, shape)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Only the operators of the benchmarks' networks are known."""
    writer = _Writer(graph)
    for node in graph.nodes:
        writer.node(node)
        writer.nodes[-1].output[0] = node.output
    inputs, outputs = (
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, graph.types[n].shape)
            for n in names
        ]
        for names in (graph.inputs, graph.outputs)
    )
    body = helper.make_graph(writer.nodes, "benchmark", inputs, outputs, writer.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
