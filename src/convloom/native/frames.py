"""Runs frames in Python's process: the host's steps and the head in C, the rest by callbacks."""

from __future__ import annotations

import ctypes
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, cast

import numpy as np

from convloom.contract.layout import Bytes
from convloom.contract.segment import Segment
from convloom.errors import ModelError
from convloom.graph.core import Array, Graph, Node
from convloom.heads.base import Head, Limits
from convloom.heads.detection.detector import DEFAULT_TOP
from convloom.native.codes import CODES, UnsupportedError
from convloom.native.library import CLimits, Found, Results
from convloom.native.lowering import CHANNELS_LAST, Lowering
from convloom.native.views import View
from convloom.vision.images import Pixels
from convloom.vision.packed_masks import PackedMask
from convloom.vision.preprocess import Placement, Preprocess
from convloom.vision.results import Box, Label, Prediction


@dataclass(frozen=True)
class Accelerated:
    """A segment, with the host's view of its input and output regions."""

    segment: Segment
    regions: tuple[Bytes, Bytes]
    run: Callable[[], None]


@dataclass(frozen=True)
class Delegated:
    """Nodes that a back end runs. It takes and gives tensors by name."""

    reads: Sequence[str]
    writes: Sequence[str]
    run: Callable[[Mapping[str, Array]], Mapping[str, Array]]
    takes_channels_last: bool = False
    gives_channels_last: bool = False
    """Whether it keeps those maps so, which saves a copy."""


Work = Node | Accelerated | Delegated


class NativeFrames:
    """A network's frames. With a head it predicts, and decodes only the rows that may pass.

    A node that the library lacks, such as a layer of the user's, runs in NumPy.
    """

    def __init__(
        self,
        library: ctypes.CDLL,
        graph: Graph,
        work: Sequence[Work],
        preprocess: Preprocess | None = None,
        head: Head | None = None,
    ) -> None:
        self._library, self._head, self._lowering = library, head, Lowering(graph)
        self._outside: list[Callable[[], None]] = []
        self._bound: dict[int, Array] = {}
        self.seconds: dict[str, float] = {}
        """Of the last frame: each node's time here, if `run` ran it."""
        for each in work:
            self._add(each)
        self._content = self._lowering.finish(preprocess, head).finish()
        self._open(DEFAULT_TOP)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, as views that the next frame overwrites."""
        for name, view in self._lowering.inputs.items():
            self._array(view)[...] = inputs[name]
        self._start("FROM_TENSORS")
        for stop, step in enumerate(self._lowering.steps, start=1):
            self.seconds[step.node] = self.seconds.get(step.node, 0) + self._advance(stop)
        return self.outputs()

    def start(self, pixels: Pixels) -> None:
        """Run a resized image as far as the head needs."""
        assert self._lowering.pixels is not None
        self._array(self._lowering.pixels)[0] = pixels
        self._start("FROM_IMAGE")
        self._advance(self._lowering.head_steps)

    def outputs(self) -> dict[str, Array]:
        """The last frame's outputs, as `run` gives them."""
        self._advance(len(self._lowering.steps))
        return {name: self._array(view) for name, view in self._lowering.outputs.items()}

    def reserve(self, limits: Limits) -> None:
        """Before a frame: make room for as many results as it may give."""
        if (top := _top(limits)) > self._most_results:
            self._open(top)

    def decode(self, placement: Placement, limits: Limits) -> Prediction:
        """The results of the frame that was started."""
        head, results, where = self._head, Results(), np.array(astuple(placement), np.int64)
        assert head is not None
        head.check_placement(placement)
        fractions = (-1 if each is None else each for each in (limits.threshold, limits.nms))
        given = CLimits(*fractions, _top(limits))
        if wrong := self._library.binding_decode(self._handle, where.ctypes.data, given, results):
            head.check_finite(self.outputs())  # It names the output.
            raise ModelError(wrong.decode())
        found = results.found[: results.count] if results.count else []
        if results.kind == CODES["CLASSIFY"]:
            return Prediction(labels=[Label(x.index, head.label(x.index), x.score) for x in found])
        if results.kind == CODES["DETECT"]:
            return Prediction(boxes=[self._box(head, results, at, x) for at, x in enumerate(found)])
        if results.kind == CODES["TEXT"]:
            return Prediction(text=results.text.decode())
        classes = np.empty(placement.image, np.int32)
        self._library.binding_classes(self._handle, classes.ctypes.data)
        return Prediction(classes=classes, class_names=tuple(map(head.label, range(head.classes))))

    def _box(self, head: Head, results: Results, at: int, found: Found) -> Box:
        mask = keypoints = corners = None
        if results.has_masks:
            left, top, right, bottom = found.window
            inside = np.empty((bottom - top, right - left), np.uint8)
            self._library.binding_mask(self._handle, at, inside.ctypes.data, right - left)
            window, size = np.s_[top:bottom, left:right], (results.height, results.width)
            mask = cast(Any, PackedMask(size, window, np.packbits(inside, axis=1)))
        if found.keypoints:
            keypoints = np.array(found.keypoints[: 3 * results.keypoint_count]).reshape(-1, 3)
        if found.corners:
            corners = np.array(found.corners[:8]).reshape(4, 2)
        label = head.label(found.index)
        return Box(found.index, label, found.score, tuple(found.xyxy), mask, keypoints, corners)

    def _add(self, work: Work) -> None:
        lowering, graph = self._lowering, self._lowering.graph
        if isinstance(work, Accelerated):
            lowering.segment(work.segment)
            self._bound |= zip((b.space for b in lowering.spaces[-2:]), work.regions, strict=True)
            self._outside.append(work.run)
        elif isinstance(work, Delegated):
            self._delegate(work)
        else:
            try:
                lowering.node(work)
            except UnsupportedError:

                def run(given: Mapping[str, Array]) -> dict[str, Array]:
                    return {work.output: graph.run(work, *(given[name] for name in work.inputs))}

                self._delegate(Delegated(work.inputs, [work.output], run))

    def _delegate(self, work: Delegated) -> None:
        lowering, types = self._lowering, self._lowering.graph.types

        def order(name: str) -> Sequence[int]:
            rank = len(types[name].shape)
            is_last = work.takes_channels_last if name in work.reads else work.gives_channels_last
            return CHANNELS_LAST if is_last and rank == 4 else range(rank)

        reads = {name: lowering.values[name].dense(order(name)) for name in work.reads}
        writes = {name: lowering.dense(name, order(name)) for name in work.writes}
        for view in writes.values():
            lowering.space(view.buffer)
        lowering.outside(list(writes.values()), list(reads.values()))

        def run() -> None:
            given = {n: self._array(v).astype(types[n].dtype, copy=False) for n, v in reads.items()}
            made = work.run(given)
            for name, view in writes.items():
                laid_out = made[name].transpose(order(name))
                self._bind(view.buffer.space, np.ascontiguousarray(laid_out, view.kind.lower()))

        self._outside.append(run)

    def _open(self, most_results: int) -> None:
        library, wrong = self._library, ctypes.c_char_p()
        handle = library.binding_open(self._content, len(self._content), most_results, wrong)
        if not handle or wrong.value:
            if handle:
                library.binding_close(handle)
            raise ModelError((wrong.value or b"there is not enough memory").decode())
        self._handle, self._most_results = handle, most_results
        self._memory = library.binding_memory(handle)
        # Arrays that view its memory keep this alive.
        self._owner = _Owner()
        weakref.finalize(self._owner, library.binding_close, handle)
        for space, array in self._bound.items():
            self._bind(space, array)

    def _bind(self, space: int, array: Array) -> None:
        self._bound[space], self._memory[space] = array, array.ctypes.data

    def _array(self, view: View) -> Array:
        """A dense view's memory."""
        buffer, space = view.buffer, view.buffer.space
        memory = (ctypes.c_uint8 * buffer.size_bytes).from_address(
            self._memory[space] + buffer.offset_bytes
        )
        memory.owner = self._owner, self._bound.get(space)  # type: ignore[attr-defined]
        strides = [stride or 0 for stride in view.strides]
        content = memoryview(memory)
        return np.ndarray(view.shape, view.kind.lower(), content, view.start_bytes, strides)

    def _start(self, entry: str) -> None:
        self.seconds = {}
        self._library.binding_start(self._handle, CODES[entry])

    def _advance(self, stop: int) -> float:
        """Returns the time that the library took."""
        outside, seconds = ctypes.c_int32(), 0.0
        while True:
            start = time.perf_counter()
            if wrong := self._library.binding_advance(self._handle, stop, outside):
                raise ModelError(wrong.decode())
            seconds += time.perf_counter() - start
            if outside.value < 0:
                return seconds
            self._outside[outside.value]()


class _Owner:
    """Frees a network's memory when nothing refers to it any more."""


def _top(limits: Limits) -> int:
    return min(limits.top or 0, (1 << 32) - 1)
