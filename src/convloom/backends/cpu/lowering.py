"""Lowers each arithmetic operator to kernel calls (steps). Maps are (rows, columns, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convloom.backends.cpu.abi import CODES, ActivationArgs
from convloom.backends.cpu.steps import StepBuilder, geometry, row_tasks, type_code
from convloom.backends.filters import as_convolution
from convloom.contract.arithmetic import HEADROOM_BITS, UNIT_MULTIPLIER, OutputStage
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.elementwise import ChannelScale
from convloom.graph.ops.integer import Dequantize, IntAveragePool, IntConv, PoolRegion, Quantize
from convloom.graph.ops.pool import AveragePool, MaxPool
from convloom.graph.window import Window


def _is_shared(op: Conv | IntConv, result: Array, residual: Array) -> bool:
    return isinstance(op, IntConv) and residual.shape == (1, 1, result.shape[2])


def _epilogue(
    steps: StepBuilder, op: Conv | IntConv, result: Array, *residuals: Array
) -> dict[str, Any]:
    fields: dict[str, Any] = {"output": result, "output_type": type_code(result)}
    for residual in residuals:
        fields |= {"residual": residual, "residual_type": type_code(residual)}
        fields["shares_residual"] = _is_shared(op, result, residual)
    if isinstance(op, IntConv):
        fields["residual_first"] = op.stage.residual_first or not residuals
        return fields | _integer_epilogue(steps, op.stage)
    return fields | {
        "before": steps.activation(op.activation, result.shape[2]),
        "after": steps.activation(op.post_activation, result.shape[2]),
    }


def _pad_value(op: Conv | IntConv, source: Array) -> Array:
    return op.pad_value if isinstance(op, IntConv) else np.zeros(source.shape[2])


def dense(
    steps: StepBuilder,
    op: Conv | IntConv,
    result: Array,
    source: Array,
    *residuals: Array,
    is_packed_later: bool = False,
) -> Any:
    """A convolution as a matrix product."""
    return steps.dense(
        op.weight,
        op.bias if isinstance(op, Conv) else None,
        **geometry(op.window, source, result),
        **_epilogue(steps, op, result, *residuals),
        groups=op.groups,
        is_packed_later=is_packed_later,
        input=source,
        input_type=type_code(source),
        pad_value=steps.constant(_pad_value(op, source), source.dtype),
    )


def conv(
    steps: StepBuilder,
    op: Conv | IntConv,
    result: Array,
    *inputs: Array,
    region: PoolRegion | None = None,
) -> list[Any]:
    """A convolution of one frame, with its residual. A depthwise one may make only a region."""
    source, outputs = inputs[0], result.shape[2]
    if inputs[1:] and inputs[1].shape != result.shape and not _is_shared(op, result, inputs[1]):
        whole = steps.zeros(result.shape, inputs[1].dtype)
        return [_broadcast(steps, whole, inputs[1]), *conv(steps, op, result, source, whole)]
    if not op.groups == source.shape[2] == outputs:
        return [dense(steps, op, result, *inputs)]
    taps, pad_value = op.weight.reshape(outputs, -1).T, _pad_value(op, source)
    if isinstance(op, IntConv):
        weights = steps.constant(taps, np.int32)
    else:
        weights = steps.constant(np.vstack([taps, op.bias]), np.float32)
    epilogue = _epilogue(steps, op, result, *inputs[1:])
    wide = np.int16 in (source.dtype, op.weight.dtype)
    epilogue |= {"weights": weights, "weight_type": "INT16" if op.weight.itemsize == 2 else "INT8"}
    return [
        _window(
            steps,
            "MAC_WIDE" if wide else "MAC",
            op.window,
            source,
            result,
            pad_value,
            epilogue,
            region,
        )
    ]


def linear(steps: StepBuilder, op: Linear, result: Array, source: Array) -> list[Any]:
    """A fully connected layer, as a 1x1 convolution of a row of pixels."""
    return conv(steps, as_convolution(op), result[None], source[None])


def channel_scale(steps: StepBuilder, op: ChannelScale, result: Array, source: Array) -> list[Any]:
    """A scale and an offset, as a depthwise convolution."""
    depthwise = Conv(op.scale.reshape(-1, 1, 1, 1), op.offset, Window(), groups=len(op.scale))
    return conv(steps, depthwise, result, source)


def max_pool(steps: StepBuilder, op: MaxPool, result: Array, source: Array) -> list[Any]:
    """A max pool of floats or integers."""
    lowest = (np.finfo if source.dtype.kind == "f" else np.iinfo)(source.dtype).min
    pad_value = np.full(source.shape[2], lowest)
    return [_window(steps, "MAXIMUM", op.window, source, result, pad_value, {"output": result})]


def average_pool(steps: StepBuilder, op: AveragePool, result: Array, source: Array) -> list[Any]:
    """An average pool of floats."""
    divisors = steps.constant(op.divisors(*source.shape[:2]), np.float32)
    fields = {"output": result, "second": divisors}
    return [_window(steps, "MEAN", op.window, source, result, np.zeros(source.shape[2]), fields)]


def integer_pool(steps: StepBuilder, op: IntAveragePool, result: Array, source: Array) -> list[Any]:
    """A step for each region of an average pool."""
    return [conv(steps, op.as_conv(each), result, source, region=each)[0] for each in op.regions]


def convert(
    steps: StepBuilder, op: Quantize | Dequantize, result: Array, source: Array
) -> list[Any]:
    """Dequantize a map, or quantize one, whose channels may also be stored one after another."""
    (height, width, channels), spare = source.shape, (0, 8)
    step = steps.step(
        type(op).__name__.upper(),
        **row_tasks(height * width, 4 * channels),
        height=height * width,
        channels=channels,
        input=source,
        input_type=type_code(source),
        input_row=channels if source.flags.c_contiguous else 1,
        input_column=1 if source.flags.c_contiguous else height * width,
        output=result,
        output_type=type_code(result),
        scales=steps.constant(np.pad(op.scale, spare), np.float64),
        zero_points=steps.constant(np.pad(op.zero_point, spare), np.float64),
        has_clipped=steps.has_clipped,
    )
    return [step]


def interleave(steps: StepBuilder, result: Array) -> Any:
    """Fills a map from an image's planes, whose address is given in each frame."""
    pixels, channels = result.shape[0] * result.shape[1], result.shape[2]
    tasks = row_tasks(pixels, channels)
    return steps.step("INTERLEAVE", **tasks, height=pixels, channels=channels, output=result)


def elementwise(
    steps: StepBuilder, mode: str, activation: Any, result: Array, operands: Sequence[Array]
) -> Any:
    """An elementwise step on matrices. Along a row, each operand is contiguous or broadcast."""
    rows, columns = result.shape
    fields: dict[str, Any] = {}
    for name, operand in zip(("input", "second"), (operands[0], operands[-1]), strict=True):
        down, across = (stride // 4 for stride in operand.strides)
        fields |= {name: operand, f"{name}_row": down, f"{name}_column": across * (columns > 1)}
    return steps.step(
        "ELEMENTWISE",
        **fields,
        **row_tasks(rows, columns),
        mode=mode,
        height=rows,
        outputs=columns,
        output=result,
        before=steps.activation(activation, columns),
    )


def softmax(steps: StepBuilder, axis: int, log: bool, result: Array, source: Array) -> Any:
    """A softmax of contiguous floats."""
    rows, terms, width = (
        math.prod(source.shape[:axis]),
        source.shape[axis],
        math.prod(source.shape[axis + 1 :]),
    )
    sizes = {"height": rows, "channels": terms, "width": width, "mode": "SUB" if log else "DIV"}
    return steps.step(
        "SOFTMAX", **sizes, **row_tasks(rows, terms * width), input=source, output=result
    )


def _broadcast(steps: StepBuilder, result: Array, source: Array) -> Any:
    """Copies a map along the axes where it has a length of one."""
    run = source.shape[2]
    starts = np.arange(0, source.nbytes, run * source.itemsize).reshape(*source.shape[:2], 1)
    starts = np.broadcast_to(starts, (*result.shape[:2], result.shape[2] // run))
    return move(steps, result, source, starts.ravel())


def move(steps: StepBuilder, result: Array, source: Array, starts_bytes: Array) -> Any:
    """Fills the result with equal runs of the source."""
    run = result.size // len(starts_bytes)
    return steps.step(
        "MOVE",
        **row_tasks(len(starts_bytes), run),
        height=len(starts_bytes),
        run_bytes=run * source.itemsize,
        input=source,
        output=result,
        sources=steps.constant(starts_bytes, np.int64),
    )


def _window(
    steps: StepBuilder,
    mode: str,
    window: Window,
    source: Array,
    result: Array,
    pad_value: Array,
    fields: dict[str, Any],
    region: PoolRegion | None = None,
) -> Any:
    rows = region.rows if region else (0, result.shape[0])
    columns = region.columns if region else (0, result.shape[1])
    parts = steps.threads if result.shape[0] == 1 else 1
    step = steps.step(
        "WINDOW",
        **geometry(window, source, result),
        **fields,
        mode=mode,
        parts=parts,
        tasks=(rows[1] - rows[0]) * parts,
        first_row=rows[0],
        first_column=columns[0],
        last_column=columns[1],
        input=source,
        input_type=type_code(source),
        pad_value=steps.constant(pad_value, source.dtype),
    )
    return steps.planned(step)


def _integer_epilogue(steps: StepBuilder, epilogue: OutputStage) -> dict[str, Any]:
    shift = epilogue.shift.astype(np.int32) - HEADROOM_BITS
    rows = {
        "BIAS": epilogue.bias,
        "SHIFT_LEFT": np.maximum(-shift, 0),
        "SHIFT_RIGHT": np.maximum(shift, 0),
        "MULTIPLIER": epilogue.multiplier,
        "SLOPE": epilogue.slope,
        "RESIDUAL_MULTIPLIER": epilogue.residual_multiplier,
        "RESIDUAL_ZERO_POINT": epilogue.residual_zero_point.astype(np.int32) << 8,
        "ZERO_POINT": (epilogue.zero_point.astype(np.int32) << 8)
        + (128 if epilogue.bits == 8 else 0),
        "LOW": epilogue.low,
        "HIGH": epilogue.high,
    }
    fields: dict[str, Any] = {
        "coefficients": steps.constant(
            [rows[name] for name in sorted(rows, key=CODES.__getitem__)], "i4"
        ),
    }
    if epilogue.table is not None:
        function = "SCALED_TABLE" if epilogue.scaled_table else "TABLE"
        knots = epilogue.table.astype(np.int32)
        entries = knots[:-1] << 16 | np.diff(knots) & 0xFFFF
        fields["table"] = steps.constant(np.append(entries, 0), np.int32)
    elif epilogue.residual_multiplies:
        function = "PRODUCT"
    elif (epilogue.slope == UNIT_MULTIPLIER).all():
        function = "IDENTITY"
    else:
        function = "LEAKY" if epilogue.slope.any() else "CLIP"
    return fields | {"before": ActivationArgs(CODES[function])}
