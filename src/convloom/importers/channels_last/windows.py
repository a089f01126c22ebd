"""Convolutions, pools and resizes, and the blocks with which older graphs dilate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_count, check_resize, check_shape
from convloom.graph.core import Array
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.layout import Gather, Pad, Upsample
from convloom.graph.ops.pool import AveragePool, Interpolate, MaxPool
from convloom.graph.window import Window
from convloom.importers.channels_last.call import Call
from convloom.importers.channels_last.flow import NCHW, NHWC, Order, Tensor, Value
from convloom.importers.deconvolution import deconvolution
from convloom.limits import LAYER_SIZE


def _padded_window(window: Window, size: Sequence[int], padding: str) -> Window:
    """The window with the padding that a mode implies. SAME puts the odd cell after."""
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise ModelError(f"padding={padding} is not supported")
    longest = max(*window.extent, *window.stride, *window.pads)
    check_count(longest, LAYER_SIZE, "its window, stride or padding is {} cells")
    if padding != "SAME":
        return window
    down, across = (
        max((side - 1) // step * step + extent - side, 0)
        for side, step, extent in zip(size, window.stride, window.extent, strict=True)
    )
    return replace(window, pads=(down // 2, across // 2, down - down // 2, across - across // 2))


def convolved(
    call: Call, x: Value, weight: Array, bias: Array | None, window: Window, padding: str
) -> Value:
    """A convolution whose filters are (outputs, inputs / groups, rows, columns)."""
    if window.stride != (1, 1):
        x = call.flow.dealt(x)
    _, channels, *size = call.map_shape(x)
    if channels % weight.shape[1]:
        raise ModelError(f"its filters take {weight.shape[1]} channels, and its map has {channels}")
    window = _padded_window(window, size, padding)
    rows, columns = x.block if isinstance(x, Tensor) else (1, 1)
    top, left, bottom, right = window.pads
    window = replace(
        window,
        dilation=(window.dilation[0] * rows, window.dilation[1] * columns),
        pads=(top * rows, left * columns, bottom * rows, right * columns),
    )
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    conv = Conv(np.ascontiguousarray(weight), bias, window, channels // weight.shape[1])
    return call.on_map(conv, x)


def deconvolved(
    call: Call, weight: Array, bias: Array | None, window: Window, padding: str
) -> Value:
    """The gradient of a convolution: input 0 is the result's shape, and input 2 the map."""
    x, wanted = call.input(2), call.integers(0)
    if len(wanted) != 4:
        raise ModelError(f"its result needs four axes, not {wanted}")
    size, given = [wanted[call.layout.index(axis)] for axis in (2, 3)], call.map_shape(x)[2:]
    window = _padded_window(window, size, padding)
    if window.output_size(*size) != given:
        raise ModelError(f"a map of {given} cannot grow to {tuple(size)} with its stride")
    if weight.shape[1] != call.map_shape(x)[1]:
        raise ModelError(f"its filters take {weight.shape[1]} channels, not {call.shape(x)}")
    whole = [(given[at] - 1) * window.stride[at] + window.extent[at] for at in (0, 1)]
    crops = *window.pads[:2], *(whole[at] - window.pads[at] - size[at] for at in (0, 1))
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    for op in deconvolution(given, weight.swapaxes(0, 1), bias, window, 1, crops):
        x = call.on_map(op, x)
    return x


def pooled(call: Call, kind: type[AveragePool | MaxPool], window: Window) -> Value:
    """A pool of the first input, padded as the node says."""
    size, padding = call.map_shape(call.input())[2:], call.need("padding", str)
    return call.on_map(kind(_padded_window(window, size, padding)), call.input())


def _blocks(call: Call) -> tuple[Order, tuple[int, int], list[int]]:
    """The layout, the block, and the (top, bottom, left, right) of padding or cropping."""
    block, edges = call.integers(1), call.integers(2)
    layout = NHWC
    if len(block) == 3 and block[0] == 1 and edges[:2] == [0, 0]:
        layout, block, edges = NCHW, block[1:], edges[2:]
    if len(call.shape()) != 4 or len(block) != 2 or len(edges) != 4:
        raise ModelError("only blocks of a map's rows and columns are supported")
    if min(block) < 1 or min(edges) < 0:
        raise ModelError(f"it needs a positive block and no negative edges, not {block}, {edges}")
    return layout, (block[0], block[1]), edges


def space_to_batch(call: Call) -> Value:
    """Only pads. The convolution that follows is dilated by the block instead."""
    layout, block, (top, bottom, left, right) = _blocks(call)
    x = call.input()
    if top + bottom + left + right:
        x = call.flow.emit(Pad(((0, 0), (0, 0), (top, bottom), (left, right))), x, order=layout)
    if not isinstance(x, Tensor):
        raise ModelError("its map is a constant: fold the graph's constants first")
    x = call.flow.arranged(x, layout)
    height, width = call.flow.builder.shape(x.name)[2:]
    if height % block[0] or width % block[1]:
        raise ModelError(f"a padded map of {height}x{width} does not divide into blocks of {block}")
    return replace(x, block=block)


def batch_to_space(call: Call) -> Value:
    """Only crops, if its map is still whole."""
    layout, block, (top, bottom, left, right) = _blocks(call)
    x, flow = call.input(), call.flow
    if isinstance(x, Tensor) and x.block == block and x.order == layout:
        x = Tensor(x.name, layout)
    else:
        x = flow.transposed(flow.dealt(x), [layout.index(axis) for axis in range(4)])
        batch, channels, height, width = call.shape(x)
        batch //= block[0] * block[1]
        x = flow.transposed(
            flow.reshaped(x, (*block, batch, channels, height, width)), (2, 3, 4, 0, 5, 1)
        )
        x = flow.reshaped(x, (batch, channels, height * block[0], width * block[1]))
        x = flow.transposed(x, layout)
    for held, before, after in ((2, top, bottom), (3, left, right)):
        axis = layout.index(held)
        x = flow.cropped(x, axis, before, call.shape(x)[axis] - after)
    return x


def _target(call: Call) -> list[int]:
    """The result's height and width. OpenCV's text graphs may give two factors instead."""
    batch, channels, height, width = call.map_shape(call.input())
    size = call.integers(1)
    if call.has(2):
        size = [height * size[0], width * call.integers(2)[0]]
    if len(size) != 2:
        raise ModelError(f"it needs a height and a width, not {size}")
    check_resize(size)
    check_shape((batch, channels, *size))
    call.flow.allowance.spend(4 * sum(size) + height + width)
    return size


def _positions(call: Call, source: int, target: int) -> Array:
    """Where in the source each output's centre or corner lies, in the kernels' own float32."""
    corners = call.get("align_corners", False) and target > 1
    scale = np.float32(source - corners) / np.float32(target - corners)
    offset = np.float32(0.5 if call.get("half_pixel_centers", False) else 0)
    positions: Array = (np.arange(target, dtype=np.float32) + offset) * scale
    return positions


def resize_nearest(call: Call) -> Value:
    """Whole multiples become an `Upsample`, which the accelerator has."""
    x, repeats = call.input(), [1, 1]
    for at, (source, target) in enumerate(zip(call.map_shape(x)[2:], _target(call), strict=True)):
        positions = _positions(call, source, target).astype(np.float64)
        positions += 0.5 if call.get("align_corners", False) else 0
        indices = np.minimum(positions.astype(np.int64), source - 1)
        if np.array_equal(indices, np.arange(source).repeat(target // source)):
            repeats[at] = target // source
        else:
            x = call.on_map(Gather(at + 2, indices), x)
    return call.on_map(Upsample((repeats[0], repeats[1])), x) if max(repeats) > 1 else x


def resize_bilinear(call: Call) -> Value:
    """An axis of one cell, such as a global pool leaves, is only repeated."""
    x, repeats = call.input(), [1, 1]
    for at, (source, target) in enumerate(zip(call.map_shape(x)[2:], _target(call), strict=True)):
        if source in (1, target):
            repeats[at] = target // source
            continue
        positions = _positions(call, source, target)
        positions -= np.float32(0.5 if call.get("half_pixel_centers", False) else 0)
        below = np.floor(positions)
        indices = np.clip(below.astype(np.int64)[:, None] + (0, 1), 0, source - 1)
        weights = np.stack([1 - (positions - below), positions - below], axis=1)
        x = call.on_map(Interpolate(at + 2, indices, weights), x)
    return call.on_map(Upsample((repeats[0], repeats[1])), x) if max(repeats) > 1 else x
