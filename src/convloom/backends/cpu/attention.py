"""Lowers the integer operators of attention to steps. Maps are (rows, columns, channels)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convloom.backends.cpu import lowering
from convloom.backends.cpu.steps import StepBuilder, row_tasks, type_code
from convloom.contract.arithmetic import WEIGHT_LIMIT, OutputStage
from convloom.graph.core import Array
from convloom.graph.ops.integer import IntConv
from convloom.graph.ops.products import ChannelMax, IntMatMul, IntTranspose
from convloom.graph.window import Window


def _by_pixel(source: Array) -> dict[str, Any]:
    pixels, channels = source.shape[0] * source.shape[1], source.shape[2]
    fields = {"input": source, "input_type": type_code(source)}
    return {**fields, **row_tasks(pixels, channels), "height": pixels, "channels": channels}


def product(
    steps: StepBuilder, op: IntMatMul, result: Array, source: Array, weights: Array
) -> list[Any]:
    """A 1x1 convolution, whose weights are packed in every frame."""
    zeros = np.zeros((result.shape[2], source.shape[2], 1, 1), np.int8)
    layer = IntConv(zeros, Window(), 1, zeros[0].ravel(), op.stage)
    step = lowering.dense(steps, layer, result, source, is_packed_later=True)
    packed = {"output": step.weights, "panel_rows": step.panel_rows}
    return [steps.step("PACK", **_by_pixel(weights), **packed), step]


def transpose(steps: StepBuilder, op: IntTranspose, result: Array, source: Array) -> list[Any]:
    """A gather, and a clamp."""
    channels = result.shape[2]
    starts = np.arange(source.size).reshape(channels, -1).T.ravel()
    stage = replace(OutputStage.identity(channels), low=np.full(channels, -WEIGHT_LIMIT << 8))
    ones = np.ones((channels, 1, 1, 1), np.int8)
    clamp = IntConv(ones, Window(), channels, np.zeros(channels, np.int8), stage)
    turned = steps.zeros(result.shape, np.int8)
    return [
        lowering.move(steps, turned, source, starts),
        *lowering.conv(steps, clamp, result, turned),
    ]


def channel_max(steps: StepBuilder, op: ChannelMax, result: Array, source: Array) -> list[Any]:
    """Each pixel's greatest integer."""
    return [steps.step("ROW_MAXIMUM", **_by_pixel(source), output=result)]
