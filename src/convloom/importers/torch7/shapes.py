"""Torch7's modules that move, pad and resize tensors, or rearrange tables."""

from __future__ import annotations

from convloom.errors import ModelError
from convloom.graph.ops.layout import Concat, Pad, PadMode, Slice, Transpose, map_shape
from convloom.importers.torch7.call import Call, Importer, Value
from convloom.importers.torch7.reader import Tensor
from convloom.limits import AXES, LIST_LENGTH


def _map(call: Call) -> tuple[int, ...]:
    return map_shape(call.net.type(call.input()))


def _view(call: Call) -> str:
    size = call.module.fields.get("size")
    if not isinstance(size, Tensor) or size.storage.dtype.kind != "i" or len(size.shape) != 1:
        raise ModelError("its size must be a storage of integers")
    sizes = [int(side) for side in size.array()[: AXES + 1]]
    # A leading -1 is the usual way to keep the batch without saying how many axes a frame has.
    whole = len(sizes) > 1 and sizes[0] == -1 and not call.has("numInputDims")
    if whole or not call.flag("batchMode", True):
        return call.net.reshape(call.input(), sizes or [1])
    return call.net.reshape(call.input(), (call.shape()[0], *sizes))


def _padding(call: Call) -> str:
    net, x, shape, count = call.net, call.input(), call.shape(), call.signed("pad")
    if call.integer("index", 1) != 1:
        raise ModelError("padding within an axis, at an index other than 1, is not supported")
    axis, sides = call.axis("dim", len(shape), "nInputDim"), (max(-count, 0), max(count, 0))
    pads = tuple(sides if at == axis else (0, 0) for at in range(len(shape)))
    return net.emit(Pad(pads, value=call.number("value", 0)), x)


def _border(mode: PadMode) -> Importer:
    """A negative width crops."""

    def add(call: Call) -> str:
        x, pads = call.input(), [(0, 0), (0, 0)]
        for axis, keys in ((2, ("pad_t", "pad_b")), (3, ("pad_l", "pad_r"))):
            before, after = map(call.signed, keys)
            x = call.net.crop(x, axis, max(-before, 0), _map(call)[axis] + min(after, 0))
            pads.append((max(before, 0), max(after, 0)))
        return call.net.emit(Pad(tuple(pads), mode), x) if any(map(any, pads)) else x

    return add


def _shave(call: Call) -> str:
    x, size = call.input(), call.integer("size", least=0)
    for axis in (2, 3):
        x = call.net.crop(x, axis, size, _map(call)[axis] - size)
    return x


def _narrow(call: Call) -> str:
    axis = call.axis("dimension", len(call.shape()), "numInputDims")
    size, index, length = call.shape()[axis], call.signed("index"), call.signed("length", 1)
    if index < 0:
        raise ModelError("a negative index is not supported")
    stop = index - 1 + length if length > 0 else size + length + 1
    return call.net.emit(Slice(axis, index - 1, stop), call.input())


def _nearest(call: Call) -> str:
    size = [side * call.integer("scale_factor") for side in _map(call)[2:]]
    return call.net.resize(call.input(), size, bilinear=False)


def _bilinear(call: Call) -> str:
    if call.has("scale_factor"):
        size = [side * call.integer("scale_factor") for side in _map(call)[2:]]
    else:
        size = [call.integer("oheight"), call.integer("owidth")]
    return call.net.resize(call.input(), size, bilinear=True, corners=True)


def _pixel_shuffle(call: Call) -> str:
    net, block, (batch, _, height, width) = call.net, call.integer("upscaleFactor"), _map(call)
    x = net.reshape(call.input(), (batch, -1, block, block, height, width))
    x = net.emit(Transpose((0, 1, 4, 2, 5, 3)), x)
    return net.reshape(x, (batch, -1, height * block, width * block))


def _join(call: Call) -> str:
    axis = call.axis("dimension", len(call.net.shape(call.inputs()[0])), "nInputDims")
    return call.net.emit(Concat(axis), *call.inputs())


def _select(call: Call) -> Value:
    table, index = call.table(), call.signed("index")
    if not 0 < abs(index) <= len(table):
        raise ModelError(f"a table of {len(table)} has no element {index}")
    return table[index - 1 if index > 0 else index]


def flattened(value: Value) -> list[str]:
    """The tensors in a table and its inner tables, in order."""
    tensors, waiting = [], [value]
    for _ in range(LIST_LENGTH):
        value = waiting.pop()
        if isinstance(value, str):
            tensors.append(value)
        else:
            waiting += value[::-1]
        if not waiting:
            return tensors
    raise ModelError(f"a table has more elements than the limit of {LIST_LENGTH:,}")


IMPORTERS: dict[str, tuple[str, Importer]] = {
    "Contiguous": ("Identity", lambda call: call.value),
    "Copy": ("Identity", lambda call: call.value),
    "FlattenTable": ("FlattenTable", lambda call: tuple(flattened(call.table()))),
    "Identity": ("Identity", lambda call: call.value),
    "JoinTable": ("torchMerge", _join),
    "Narrow": ("Narrow", _narrow),
    "Padding": ("Padding", _padding),
    "PixelShuffle": ("PixelShuffle", _pixel_shuffle),
    "Reshape": ("Reshape", _view),
    "SelectTable": ("SelectTable", _select),
    "ShaveImage": ("Slice", _shave),
    "SpatialReflectionPadding": ("Padding", _border(PadMode.REFLECT)),
    "SpatialReplicationPadding": ("Padding", _border(PadMode.EDGE)),
    "SpatialUpSamplingBilinear": ("Resize", _bilinear),
    "SpatialUpSamplingNearest": ("Resize", _nearest),
    "SpatialZeroPadding": ("Padding", _border(PadMode.CONSTANT)),
    "TotalVariation": ("Identity", lambda call: call.value),
    "View": ("Reshape", _view),
}
