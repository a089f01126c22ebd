"""Operators that move values, or tell a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_shape
from convloom.graph.core import Array
from convloom.graph.ops.layout import Concat, Gather, Pad, PadMode, SpaceToDepth
from convloom.importers.channels_last.call import Call
from convloom.importers.channels_last.flow import NHWC, Tensor, Value, inverse
from convloom.limits import AXES, LIST_LENGTH


def identity(call: Call) -> Value:
    """The first input."""
    return call.input()


def shape(call: Call) -> Value:
    """The first input's shape."""
    return np.array(call.shape(), np.int32)


def rank(call: Call) -> Value:
    """How many axes the first input has."""
    return np.array(len(call.shape()), np.int32)


def _filled(call: Call, sizes: Sequence[int], value: Array) -> Value:
    check_shape(sizes)
    call.flow.allowance.spend(math.prod(sizes))
    return np.full(sizes, value.reshape(()))


def fill(call: Call) -> Value:
    """A constant of one value."""
    return _filled(call, call.integers(0), call.constant(1))


def zeros_like(call: Call) -> Value:
    """Zeros, in the first input's shape."""
    x = call.input()
    return _filled(call, call.shape(), np.zeros((), "f4" if isinstance(x, Tensor) else x.dtype))


def count_up(call: Call) -> Value:
    """A range of numbers."""
    start, stop, step = map(call.number, range(3))
    call.flow.allowance.spend(math.ceil((stop - start) / step))
    return np.arange(start, stop, step).astype(call.constant(0).dtype)


def reshaped(call: Call, sizes: Sequence[int]) -> Value:
    """The first input in a shape that may hold one -1."""
    target, total = list(sizes), math.prod(call.shape())
    known = math.prod(size for size in target if size != -1)
    if target.count(-1) == 1 and known > 0 and total % known == 0:
        target[target.index(-1)] = total // known
    result = call.flow.reshaped(call.input(), target)
    # After a shuffle or a squeeze, what follows should work on a map again.
    if isinstance(result, Tensor) and len(target) == 4 and tuple(target[:3]) in call.flow.grids:
        return call.flow.arranged(result, NHWC)
    return result


def squeeze(call: Call) -> Value:
    """Drops axes of length one."""
    sizes, listed = call.shape(), call.get("squeeze_dims", list[int]())
    axes = {call.axis(axis) for axis in listed} or {at for at, n in enumerate(sizes) if n == 1}
    return call.flow.reshaped(call.input(), [n for at, n in enumerate(sizes) if at not in axes])


def _with_axis(call: Call, value: Value, axis: int) -> Value:
    sizes = call.shape(value)
    return call.flow.reshaped(value, (*sizes[:axis], 1, *sizes[axis:]))


def expand_dims(call: Call) -> Value:
    """Adds an axis of length one."""
    return _with_axis(call, call.input(), call.axis(int(call.number(1)), len(call.shape()) + 1))


def transpose(call: Call) -> Value:
    """Reorders the axes."""
    return call.flow.transposed(call.input(), [call.axis(axis) for axis in call.integers(1)])


def joined(call: Call, indices: Sequence[int], axis: int) -> Value:
    """Some of the inputs, end to end."""
    return _joined(call, [call.input(index) for index in indices], axis)


def _joined(call: Call, parts: Sequence[Value], axis: int) -> Value:
    shapes = [call.shape(part) for part in parts]
    axis = call.axis(axis, len(shapes[0]))
    if len({(len(sizes), sizes[:axis], sizes[axis + 1 :]) for sizes in shapes}) != 1:
        raise ModelError(f"cannot join {', '.join(map(str, shapes))} along axis {axis}")
    parts = [part for part in parts if call.shape(part)[axis]] or parts[:1]
    order = call.flow.order(*parts)
    return call.flow.emit(Concat(order[axis]), *parts, order=order) if parts[1:] else parts[0]


def pack(call: Call) -> Value:
    """Stacks the inputs along a new axis."""
    axis = call.axis(call.get("axis", 0), len(call.shape()) + 1)
    # One node for a tensor that is stacked on itself, so that a pass can see an upsampling.
    places = {name: index for index, name in enumerate(call.node.inputs)}
    parts = {name: _with_axis(call, call.input(index), axis) for name, index in places.items()}
    return _joined(call, [parts[name] for name in call.node.inputs], axis)


def _parts(call: Call, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != call.shape(x)[axis] or len(sizes) != len(call.node.outputs):
        raise ModelError(f"axis {axis} of {call.shape(x)} does not split into its outputs")
    return [call.flow.cropped(x, axis, *part) for part in pairwise(accumulate(sizes, initial=0))]


def unpack(call: Call) -> list[Value]:
    """Each position of an axis."""
    axis, sizes = call.axis(call.get("axis", 0)), call.shape()
    parts = _parts(call, call.input(), axis, [1] * len(call.node.outputs))
    return [call.flow.reshaped(part, (*sizes[:axis], *sizes[axis + 1 :])) for part in parts]


def split(call: Call) -> list[Value]:
    """Equal parts. The axis is the first input."""
    x, count = call.input(1), len(call.node.outputs)
    axis = call.axis(int(call.number(0)), len(call.shape(x)))
    return _parts(call, x, axis, [call.shape(x)[axis] // count] * count)


def split_sizes(call: Call) -> list[Value]:
    """Parts of given sizes, one of which may be -1."""
    sizes, axis = call.integers(1), call.axis(int(call.number(2)))
    if -1 in sizes:
        sizes[sizes.index(-1)] = call.shape()[axis] - sum(sizes) - 1
    return _parts(call, call.input(), axis, sizes)


def _gathered(call: Call, x: Value, axis: int, indices: Array) -> Value:
    order = call.flow.order(x)
    return call.flow.emit(Gather(order[axis], indices.astype(np.int64)), x, order=order)


def _taken(call: Call, x: Value, axis: int, taken: range) -> Value:
    if taken.step > 0 or len(taken) < 2:
        start, step = (taken[0], taken.step) if len(taken) > 1 else (max(taken.start, 0), 1)
        return call.flow.cropped(x, axis, start, taken[-1] + 1 if taken else start, step)
    call.flow.allowance.spend(len(taken))
    return _gathered(call, x, axis, np.arange(taken.start, taken.stop, taken.step))


def slice_sizes(call: Call) -> Value:
    """A start and a size for each axis. A size of -1 takes the rest."""
    x, axes = call.input(), zip(call.integers(1), call.integers(2), call.shape(), strict=True)
    for axis, (start, size, length) in enumerate(axes):
        x = call.flow.cropped(x, axis, start, length if size == -1 else start + size)
    return x


def strided_slice(call: Call) -> Value:
    """NumPy's indexing, with masks for its open ends, `...`, `None` and plain indices."""
    x, sizes = call.input(), call.shape()
    entries = list(zip(call.integers(1), call.integers(2), call.integers(3), strict=True))
    no_start, no_stop, ellipsis, new, single = (
        [bool(call.get(f"{name}_mask", 0) >> at & 1) for at in range(len(entries))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    skipped = len(sizes) - sum(not (ellipsis[at] or new[at]) for at in range(len(entries)))
    if skipped < 0 or sum(ellipsis) > 1:
        raise ModelError(f"its indices do not fit a tensor of {sizes}")
    result: list[int] = []
    axis = 0
    for at, (start, stop, step) in enumerate(entries):
        if ellipsis[at]:
            result += sizes[axis : axis + skipped]
            axis += skipped
        elif new[at]:
            result.append(1)
        else:
            positions = range(sizes[axis])
            if single[at]:
                index = positions[0 if no_start[at] else start]
                taken = range(index, index + 1)
            else:
                stop += start if call.get("offset", False) else 0
                taken = positions[
                    None if no_start[at] else start : None if no_stop[at] else stop : step
                ]
                result.append(len(taken))
            x = _taken(call, x, axis, taken)
            axis += 1
    return call.flow.reshaped(x, (*result, *sizes[axis:]))


def gathered(call: Call, axis: int) -> Value:
    """The positions of an axis that a constant lists."""
    call.only("batch_dims", 0)
    sizes, axis, indices = call.shape(), call.axis(axis), call.constant(1)
    call.flow.allowance.spend(indices.size)
    taken = _gathered(call, call.input(), axis, indices.reshape(-1))
    return call.flow.reshaped(taken, (*sizes[:axis], *indices.shape, *sizes[axis + 1 :]))


def reverse(call: Call) -> Value:
    """Mirrors some axes, as a graph does to swap RGB for BGR."""
    x = call.input()
    for axis in {call.axis(axis) for axis in call.integers(1)}:
        x = _taken(call, x, axis, range(call.shape()[axis])[::-1])
    return x


def _tiled(call: Call, x: Value, repeats: Sequence[int]) -> Value:
    for axis, (size, count) in enumerate(zip(call.shape(x), repeats, strict=True)):
        if count != 1:
            call.flow.allowance.spend(max(size, 1) * count)
            x = _gathered(call, x, axis, np.tile(np.arange(size), count))
    return x


def tile(call: Call) -> Value:
    """Repeats each axis."""
    return _tiled(call, call.input(), call.integers(1))


def broadcast(call: Call) -> Value:
    """Repeats axes of length one."""
    target = call.integers(1)
    check_shape(target)
    sizes = (*[1] * (len(target) - len(call.shape())), *call.shape())
    if np.broadcast_shapes(sizes, tuple(target)) != tuple(target):
        raise ModelError(f"cannot broadcast {call.shape()} to {target}")
    repeats = [wanted if size == 1 else 1 for size, wanted in zip(sizes, target, strict=True)]
    return _tiled(call, call.flow.reshaped(call.input(), sizes), repeats)


def _pairs(call: Call) -> list[tuple[int, int]]:
    amounts = call.integers(1)
    if len(amounts) != 2 * len(call.shape()) or min(amounts, default=0) < 0:
        raise ModelError(f"padding of {amounts[: 2 * AXES]} does not fit {call.shape()}")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def pad(call: Call) -> Value:
    """A border of zeros, or of the third input."""
    x, pairs, order = call.input(), _pairs(call), call.flow.order(call.input())
    held = tuple(pairs[axis] for axis in inverse(order))
    op = Pad(held, PadMode.CONSTANT, call.number(2) if call.has(2) else 0.0)
    return call.flow.emit(op, x, order=order) if any(map(any, pairs)) else x


def mirror_pad(call: Call, *, symmetric: bool) -> Value:
    """A border that mirrors the tensor. A symmetric one repeats the edge."""
    x = call.input()
    for axis, (size, pair) in enumerate(zip(call.shape(), _pairs(call), strict=True)):
        if max(pair) > size - (not symmetric) and any(pair):
            raise ModelError(f"an axis of {size} is too short to mirror {max(pair)} cells")
        if any(pair):
            call.flow.allowance.spend(size + sum(pair))
            indices = np.pad(np.arange(size), pair, "symmetric" if symmetric else "reflect")
            x = _gathered(call, x, axis, indices)
    return x


def _block(call: Call) -> int:
    block = call.need("block_size", int)
    if not 1 <= block <= LIST_LENGTH:
        raise ModelError(f"block_size={block} is outside 1 to {LIST_LENGTH}")
    return block


def space_to_depth(call: Call) -> Value:
    """Moves each block of pixels into the channels."""
    return call.on_map(SpaceToDepth(_block(call)), call.input())


def depth_to_space(call: Call) -> Value:
    """Moves channels out into blocks of pixels."""
    (batch, channels, height, width), block = call.map_shape(call.input()), _block(call)
    flow, channels = call.flow, channels // block**2
    x = flow.transposed(call.input(), inverse(call.layout))
    x = flow.reshaped(x, (batch, block, block, channels, height, width))
    x = flow.transposed(x, (0, 3, 4, 1, 5, 2))
    x = flow.reshaped(x, (batch, channels, height * block, width * block))
    return flow.transposed(x, call.layout)
