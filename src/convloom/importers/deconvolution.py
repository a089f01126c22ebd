"""A transposed convolution, as a plain one of the input spread out by the stride."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convloom.graph.core import Array, Operator
from convloom.graph.ops.conv import Conv
from convloom.graph.ops.layout import Slice, Spread
from convloom.graph.window import Window


def deconvolution(
    size: tuple[int, ...],
    weight: Array,
    bias: Array,
    window: Window,
    groups: int,
    crops: tuple[int, ...],
) -> Iterator[Operator]:
    """The operators, in order, for a map of `size` and weights of (inputs, outputs / groups, ...).

    `crops` is cut from the top, left, bottom and right of the result. A negative one adds cells.
    """
    mirrored = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
    weight = np.ascontiguousarray(mirrored.reshape(-1, *mirrored.shape[2:]))
    pads = [window.extent[at % 2] - 1 - crops[at] for at in range(4)]
    top, left, bottom, right = (max(pad, 0) for pad in pads)
    plain = Window(window.kernel, (1, 1), window.dilation, (top, left, bottom, right))
    if window.stride != (1, 1):
        yield Spread(window.stride)
    yield Conv(weight, bias, plain, groups)
    spread = ((side - 1) * step + 1 for side, step in zip(size, window.stride, strict=True))
    for at, length in enumerate(plain.output_size(*spread)):
        if min(pads[at], pads[at + 2]) < 0:
            yield Slice(at + 2, max(-pads[at], 0), length + min(pads[at + 2], 0))
