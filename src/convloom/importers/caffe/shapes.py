"""Caffe's layers that move, cut and resize blobs."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from convloom.errors import ModelError
from convloom.graph.bounds import check_count
from convloom.graph.ops.layout import Concat, Gather, Reorg, Slice, Transpose, map_shape
from convloom.graph.ops.ranking import Unpool
from convloom.importers.caffe.call import Call, Importer, Mask
from convloom.limits import LAYER_SIZE, TENSOR_VALUES


def _concat(call: Call) -> str:
    axis = call.axis(1, "concat_dim" if "concat_dim" in call.keys else "axis")
    return call.net.emit(Concat(axis), *call.inputs())


def _slice(call: Call) -> list[str]:
    axis = call.axis(1, "slice_dim" if "slice_dim" in call.keys else "axis")
    size, parts = call.shape()[axis], max(call.top_count, 1)
    points = call.keys.integers("slice_point", most=size - 1)
    if not points and size % parts:
        raise ModelError(f"an axis of {size} does not divide among {parts} tops: give slice_point")
    points = points or [size // parts * part for part in range(1, parts)]
    bounds = pairwise((0, *points, size))
    return [call.net.emit(Slice(axis, start, stop), call.input()) for start, stop in bounds]


def _crop(call: Call) -> str:
    x, axis, target = call.input(), call.axis(2), call.shape(1)
    if len(target) != len(call.shape()):
        raise ModelError(f"its bottoms, {call.shape()} and {target}, differ in their axes")
    offsets = call.keys.integers("offset", least=0) or [0]
    if len(offsets) not in (1, len(target) - axis):
        raise call.keys.fault("offset", f"must be given once, or for each axis from {axis} on")
    for at in range(axis, len(target)):
        start = offsets[(at - axis) % len(offsets)]
        x = call.net.crop(x, at, start, start + target[at])
    return x


def _flatten(call: Call) -> str:
    shape, first, last = call.shape(), call.axis(1), call.axis(-1, "end_axis")
    if last < first:
        raise call.keys.fault("end_axis", "must not come before axis")
    return call.net.reshape(call.input(), (*shape[:first], -1, *shape[last + 1 :]))


def _reshape(call: Call) -> str:
    keys, shape = call.keys, call.shape()
    axis, count = keys.integer("axis", 0, least=-len(shape) - 1), keys.integer("num_axes", -1, -1)
    start = axis if axis >= 0 else len(shape) + axis + 1
    stop = len(shape) if count == -1 else start + count
    if max(start, stop) > len(shape):
        raise keys.fault("axis", f"and num_axes reach past the last axis of {shape}")
    sizes = keys.block("shape").integers("dim", least=-1, most=TENSOR_VALUES)
    if 0 in sizes[len(shape) - start :]:
        raise keys.fault("shape", f"has a 0, which copies an axis, past the last axis of {shape}")
    sizes = [size or shape[start + at] for at, size in enumerate(sizes)]
    return call.net.reshape(call.input(), (*shape[:start], *sizes, *shape[stop:]) or (1,))


def _permute(call: Call) -> str:
    order = call.keys.integers("order", least=0)
    order += [axis for axis in range(len(call.shape())) if axis not in order]
    return call.net.emit(Transpose(tuple(order)), call.input())


def _listed_axis(size: int) -> int:
    check_count(size, LAYER_SIZE, "it makes an axis of {}")
    return size


def _shuffle(call: Call) -> str:
    channels, groups = _listed_axis(call.shape()[call.axis(1)]), call.keys.integer("group", 1)
    if channels % groups:
        raise call.keys.fault("group", f"must divide its {channels} channels")
    order = np.arange(channels).reshape(groups, -1).T.ravel()
    return call.net.emit(Gather(call.axis(1), order), call.input())


def _tile(call: Call) -> str:
    axis = call.axis(1)
    size = call.shape()[axis]
    indices = np.arange(_listed_axis(size * call.keys.integer("tiles"))) % size
    return call.net.emit(Gather(axis, indices), call.input())


def _size(call: Call, index: int = 0) -> tuple[int, ...]:
    return map_shape(call.net.type(call.input(index)))[2:]


def _stated_size(call: Call) -> tuple[int, ...] | None:
    if len(call.bottoms) > 1:
        return _size(call, 1)
    if "height" in call.keys or "width" in call.keys:
        return call.keys.integer("height"), call.keys.integer("width")
    return None


def _interp(call: Call) -> str:
    """DeepLab's and PSPNet's resize, which keeps the corners and scales the gaps between pixels."""
    keys, x = call.keys, call.input()
    before, after = (keys.integer(key, 0, -LAYER_SIZE) for key in ("pad_beg", "pad_end"))
    if max(before, after) > 0:
        raise keys.fault(
            "pad_beg" if before > 0 else "pad_end", "must be zero, or negative to crop"
        )
    for axis, side in enumerate(_size(call), 2):
        x = call.net.crop(x, axis, -before, side + after)
    size = _stated_size(call)
    if size is None:
        shrink, zoom = keys.integer("shrink_factor", 1), keys.integer("zoom_factor", 1)
        size = tuple((side - 1) // shrink * zoom + 1 for side in call.net.shape(x)[2:])
    return call.net.resize(x, size, bilinear=True, corners=True)


def _resize(call: Call) -> str:
    keys, size = call.keys, _stated_size(call)
    if size is None:
        zoom, (height, width) = keys.number("zoom_factor", 1), _size(call)
        factors = (min(keys.number(f"zoom_factor_{axis}", zoom), LAYER_SIZE) for axis in "yx")
        size = tuple(
            int(max(f, 0) * side) for f, side in zip(factors, (height, width), strict=True)
        )
    bilinear = keys.choice("interpolation", "NEAREST", "BILINEAR") == "BILINEAR"
    corners = bilinear and keys.flag("align_corners", False)
    return call.net.resize(call.input(), size, bilinear=bilinear, corners=corners)


def _unpool(call: Call, size: tuple[int, ...]) -> str:
    mask = call.bottom(1)
    if not isinstance(mask, Mask):
        raise ModelError("its second bottom must be the second top of a max pool")
    return call.net.emit(Unpool(mask.window, (size[0], size[1])), call.input(), mask.pooled)


def _upsample(call: Call) -> str:
    """Nearest neighbours in the forks that run YOLO, and with a mask SegNet's unpooling."""
    keys, (height, width) = call.keys, _size(call)
    scale = keys.integer("scale", 2)
    size = height * keys.integer("scale_h", scale), width * keys.integer("scale_w", scale)
    if len(call.bottoms) == 1:
        return call.net.resize(call.input(), size, bilinear=False)
    rows = keys.integer("upsample_h", size[0] - keys.flag("pad_out_h", False))
    columns = keys.integer("upsample_w", size[1] - keys.flag("pad_out_w", False))
    return _unpool(call, (rows, columns))


def _max_unpool(call: Call) -> str:
    keys = call.keys
    size = tuple(
        (side - 1) * keys.integer(f"pool_stride_{axis}")
        + keys.integer(f"pool_k_{axis}")
        - 2 * keys.integer(f"pool_pad_{axis}", 0, least=0)
        for axis, side in zip("hw", _size(call), strict=True)
    )
    return _unpool(call, size)


def _reorg(call: Call) -> str:
    stride = call.keys.integer("reorg_stride" if "reorg_stride" in call.keys else "stride", 2)
    return call.net.emit(Reorg(stride), call.input())


IMPORTERS: dict[str, Importer] = {
    "Concat": _concat,
    "Crop": _crop,
    "Flatten": _flatten,
    "Identity": Call.inputs,
    "Interp": _interp,
    "MaxUnpool": _max_unpool,
    "Permute": _permute,
    "Reorg": _reorg,
    "Reshape": _reshape,
    "Resize": _resize,
    "ShuffleChannel": _shuffle,
    "Slice": _slice,
    "Split": lambda call: [call.input()] * call.top_count,
    "Tile": _tile,
    "Upsample": _upsample,
}
