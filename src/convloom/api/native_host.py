"""The host's share of a network's frames, on the native runtime."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from convloom.api.frames import Frame, join
from convloom.api.model import Model
from convloom.backends import NUMPY
from convloom.graph.core import Graph, Node
from convloom.heads.base import Limits
from convloom.native.codes import UnsupportedError
from convloom.native.frames import NativeFrames, Work
from convloom.native.library import find_library
from convloom.native.lowering import takes_images
from convloom.native.operators import OPERATORS
from convloom.runtime.program import Program
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement
from convloom.vision.results import Prediction

NATIVE = "native"
"""The placement of a node that the native runtime runs."""
Decode = Callable[[Placement], Prediction]
"""Gives the results of a frame that has run."""


def library_for(graph: Graph) -> ctypes.CDLL | None:
    """The library, unless it is not built or the graph takes or gives other values than floats."""
    ends = (graph.types[name] for name in (*graph.inputs, *graph.outputs))
    return find_library() if all(t.dtype == "float32" and t.size_bytes for t in ends) else None


def in_numpy(network: Model | Program, outputs: Frame, limits: Limits) -> Decode:
    """The head's own decoding of a frame's outputs."""
    assert network.postprocess is not None
    return partial(network.postprocess.predict, join([outputs]), limits=limits)


class NativeHost:
    """Lowers a network when it is first run, and with its head when it first predicts."""

    def __init__(
        self, library: ctypes.CDLL, network: Model | Program, work: Sequence[Work]
    ) -> None:
        self._network = network
        self._open = partial(NativeFrames, library, network.graph, work)
        self.takes_images = takes_images(network.graph, network.preprocess)
        nodes = (each for each in work if isinstance(each, Node))
        self.placement = {n.name: NATIVE if type(n.op) in OPERATORS else NUMPY for n in nodes}

    @cached_property
    def frames(self) -> NativeFrames:
        """For tensors."""
        return self._open()

    @cached_property
    def _predicting(self) -> tuple[NativeFrames, bool]:
        """For images, and whether it has the head. A head of the user's decodes in NumPy."""
        preprocess, head = self._network.preprocess, self._network.postprocess
        if head is not None and head.interprets:
            with suppress(UnsupportedError):
                return self._open(preprocess, head), True
        return self._open(preprocess), False

    def start(self, pixels: Pixels, limits: Limits) -> Decode:
        """Run a resized image through the network."""
        (frames, has_head), head = self._predicting, self._network.postprocess
        frames.reserve(limits)
        frames.start(pixels)
        if not (has_head and head):
            return in_numpy(self._network, frames.outputs(), limits)
        if not self._network.graph.is_quantized:
            head.check_finite(frames.outputs())
        return partial(frames.decode, limits=limits)
