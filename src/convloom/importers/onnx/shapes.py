"""ONNX's operators that move values, or tell a shape."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_shape
from convloom.graph.ops.elementwise import Mul
from convloom.graph.ops.layout import Concat, Gather, Pad, PadMode, Slice, SpaceToDepth, Transpose
from convloom.importers.onnx.call import Call, Importer, Value


def _shape(call: Call) -> Value:
    shape = call.shape()
    return np.array(shape[call.get("start", 0) : call.get("end", len(shape))], np.int64)


def _size(call: Call) -> Value:
    return np.array(math.prod(call.shape()), np.int64)


def _reshape(call: Call) -> Value:
    source, target = call.shape(), call.sizes(1)
    if not call.get("allowzero", 0):
        target = [size or source[axis] for axis, size in enumerate(target)]
    known = math.prod(size for size in target if size != -1)
    if target.count(-1) == 1 and known and math.prod(source) % known == 0:
        target[target.index(-1)] = math.prod(source) // known
    return call.reshape(call.input(), target)


def _flatten(call: Call) -> Value:
    shape, axis = call.shape(), call.get("axis", 1)
    return call.reshape(call.input(), (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(call: Call) -> Value:
    shape = call.shape()
    listed = call.integers(1, "axes") or [axis for axis, size in enumerate(shape) if size == 1]
    axes = {call.axis(axis) for axis in listed}
    return call.reshape(call.input(), [size for at, size in enumerate(shape) if at not in axes])


def _unsqueeze(call: Call) -> Value:
    shape, listed = list(call.shape()), call.integers(1, "axes") or []
    for axis in sorted(call.axis(axis, len(shape) + len(listed)) for axis in listed):
        shape.insert(axis, 1)
    return call.reshape(call.input(), shape)


def _transpose(call: Call) -> Value:
    order = call.get("perm", list(reversed(range(len(call.shape())))))
    return call.emit(Transpose(tuple(call.axis(axis) for axis in order)), call.input())


def _concat(call: Call) -> Value:
    parts = [call.input(index) for index in range(len(call.inputs))]
    axis = call.axis(call.need("axis"))
    return parts[0] if len(parts) == 1 else call.emit(Concat(axis), *parts)


def _split(call: Call) -> list[Value]:
    axis, count = call.axis(call.get("axis", 0)), call.get("num_outputs", len(call.node.outputs))
    length, sizes = call.shape()[axis], call.integers(1, "split")
    if count != len(call.node.outputs):
        raise ModelError(f"num_outputs={count} is not the number of its outputs")
    if sizes is None:
        share = math.ceil(length / count)
        sizes = [*[share] * (count - 1), length - share * (count - 1)]
    if sum(sizes) != length:
        raise ModelError(f"parts of {sizes} do not make up an axis of {length}")
    return [call.crop(call.input(), axis, *part) for part in pairwise(accumulate(sizes, initial=0))]


def _slice(call: Call) -> Value:
    starts, ends = call.integers(1, "starts") or [], call.integers(2, "ends") or []
    axes = call.integers(3, "axes") or list(range(len(starts)))
    steps, x = call.integers(4) or [1] * len(starts), call.input()
    for axis, start, end, step in zip(map(call.axis, axes), starts, ends, steps, strict=True):
        taken = range(call.shape()[axis])[start:end:step]
        if step < 0:
            call.reserve([len(taken)], np.int64)
            x = call.emit(Gather(axis, np.arange(taken.start, taken.stop, step, dtype=np.int64)), x)
        elif len(taken) < call.shape()[axis]:
            x = call.emit(Slice(axis, taken.start, max(taken.stop, taken.start), step), x)
    return x


def _gather(call: Call) -> Value:
    shape, axis, indices = call.shape(), call.axis(call.get("axis", 0)), call.constant(1)
    result = (*shape[:axis], *indices.shape, *shape[axis + 1 :])
    check_shape(result)
    flat = np.where(indices < 0, indices + shape[axis], indices).reshape(-1).astype(np.int64)
    if len(flat) and (np.diff(flat) == 1).all():
        taken = call.crop(call.input(), axis, int(flat[0]), int(flat[-1]) + 1)
    else:
        taken = call.emit(Gather(axis, flat), call.input())
    return call.reshape(taken, result)


def _tile(call: Call) -> Value:
    x, axes = call.input(), list(zip(call.shape(), call.sizes(1), strict=True))
    check_shape([size * repeats for size, repeats in axes])
    for axis, (size, repeats) in enumerate(axes):
        if repeats != 1:
            call.reserve([size * repeats], np.int64)
            x = call.emit(Gather(axis, np.tile(np.arange(size), repeats)), x)
    return x


def _expand(call: Call) -> Value:
    check_shape(call.sizes(1))
    shape = np.broadcast_shapes(call.shape(), tuple(call.sizes(1)))
    if math.prod(shape) == math.prod(call.shape()):
        return call.reshape(call.input(), shape)
    call.reserve(shape)
    return call.emit(Mul(), call.input(), np.broadcast_to(np.float32(1), shape))


def _pad(call: Call) -> Value:
    x, shape, amounts = call.input(), call.shape(), call.integers(1, "pads") or []
    axes = [call.axis(axis) for axis in call.integers(3) or range(len(shape))]
    value = float(call.constant(2).item()) if call.has(2) else call.get("value", 0.0)
    mode, pads = PadMode(call.get("mode", "constant")), [(0, 0)] * len(shape)
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        x = call.crop(x, axis, max(-before, 0), shape[axis] + min(after, 0))
        pads[axis] = max(before, 0), max(after, 0)
    return call.emit(Pad(tuple(pads), mode, value), x) if any(map(any, pads)) else x


def _space_to_depth(call: Call) -> Value:
    return call.emit(SpaceToDepth(call.need("blocksize")), call.input())


def _depth_to_space(call: Call) -> Value:
    (batch, channels, height, width), block = call.shape(), call.need("blocksize")
    channels //= block * block
    if call.get("mode", "DCR") == "DCR":
        depth, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    moved = call.emit(Transpose(order), call.reshape(call.input(), (batch, *depth, height, width)))
    return call.reshape(moved, (batch, channels, height * block, width * block))


IMPORTERS: dict[str, Importer] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
