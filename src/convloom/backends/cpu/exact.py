"""A program's float layers that have kernels: those that end a classifier or a YOLO.

They work in double precision and round once. A float's sum, product or quotient is already so.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from convloom.backends.cpu.abi import CODES, EXACT_TERMS
from convloom.backends.cpu.steps import StepBuilder, row_tasks
from convloom.graph.core import Array, Graph, Node
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.elementwise import Add, Div, Mul, Softmax, Sub
from convloom.graph.window import Window


def is_exact(graph: Graph, node: Node) -> bool:
    """Whether a node of floats has such a kernel."""
    op = node.op
    if isinstance(op, Softmax):
        return not op.log and graph.types[node.output].shape[op.axis] <= EXACT_TERMS
    if isinstance(op, Activation):
        return op.kind is ActivationKind.SIGMOID
    if isinstance(op, Conv):
        is_plain = op.activation is None and op.post_activation is None and len(node.inputs) == 1
        return is_plain and op.window == Window() and len(op.weight) == 1
    return type(op) in (Add, Sub, Mul, Div) and getattr(op, "activation", None) is None


def weighted_sum(steps: StepBuilder, op: Conv, result: Array, source: Array) -> list[Any]:
    """A 1x1 convolution with one output, as a DFL has."""
    sizes = {"height": result.size, "channels": op.weight.size}
    scales = steps.constant(np.append(op.weight, op.bias), np.float64)
    tasks = row_tasks(result.size, op.weight.size)
    return [steps.step("EXACT_SUM", **sizes, **tasks, input=source, output=result, scales=scales)]


def made_exact(node: Node, planned: list[Any] | None) -> list[Any] | None:
    """A float model's elementwise or softmax step, on the exact kernel."""
    for step in planned or ():
        if isinstance(node.op, Activation):
            if step.height > 1 and step.input_row != step.outputs:
                return None
            step.kernel, step.width = CODES["EXACT_SIGMOID"], step.outputs
        else:
            is_softmax = isinstance(node.op, Softmax)
            step.kernel = CODES["EXACT_SOFTMAX" if is_softmax else "EXACT_ELEMENTWISE"]
    return planned
