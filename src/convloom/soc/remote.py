"""A network that the SoC's firmware runs, from pixels to results."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple
from typing import Any

import numpy as np

from convloom.contract.registers import COUNTERS
from convloom.errors import DeviceError
from convloom.heads.base import Head, Limits
from convloom.heads.detection.detector import DEFAULT_TOP
from convloom.native.codes import CODES
from convloom.runtime.program import Program
from convloom.runtime.report import Report, logged_stages, make_report, measurement
from convloom.soc import memory_map
from convloom.soc.link import Link
from convloom.soc.memory_map import Action, Operation
from convloom.vision.images import Pixels
from convloom.vision.preprocess import Placement
from convloom.vision.results import Box, Label, Prediction

_MOST_TOP = 1 << 20
_TEXT_CHUNK_BYTES = 256


def _struct(*fields: tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype(list(fields), align=True)


def _words(names: str) -> list[tuple[str, str]]:
    return [(name, "<u4") for name in names.split()]


# Those of convloom_network.h and firmware.c, with 32-bit pointers.
_FOUND = _struct(
    *_words("index label"),
    *(("score", "<f8"), ("xyxy", "<f8", 4), ("window", "<i4", 4)),
    *_words("keypoints corners"),
)
_JOB = _struct(
    *_words("action network data bytes width height counters log_entries"),
    *(("threshold", "<f8"), ("nms", "<f8"), ("top", "<u4"), ("placement", "<i8", (4, 2))),
    *_words("kind count found keypoint_count has_masks text image_width image_height"),
    ("cycles", "<u8"),
)


class RemoteNetwork:
    """`data` is the program's `.network`. Its head gives no mask and no class for each pixel."""

    def __init__(self, link: Link, program: Program, data: bytes) -> None:
        assert program.postprocess is not None
        self._link, self._program, self._head = link, program, program.postprocess
        self._data, self._most_results = np.frombuffer(data, np.uint8), 0
        self._job: Any = np.zeros((), _JOB)
        self._job["log_entries"] = entries = max(map(logged_stages, program.segments))
        self._counters = len(program.segments), 1 + entries, len(COUNTERS)
        sizes = _JOB.itemsize, len(data), 4 * int(np.prod(self._counters))
        with ExitStack() as stack:
            addresses = [self._allocate(stack, size) for size in sizes]
            self._address, self._data_address, self._job["counters"] = addresses
            link.put(self._data_address, self._data)
            self._memory, self._attached = stack.pop_all(), ExitStack()
        self.cycles = 0
        """The processor's, for the last frame, with the wait for the accelerator."""

    def predict(
        self,
        pixels: Pixels,
        placement: Placement | None,
        limits: Limits,
        on_poll: Callable[[], None] | None = None,
    ) -> tuple[Prediction, Report]:
        """The results for an RGB image or, with a `placement`, for one that has been resized."""
        job, top = self._job, min(limits.top or 0, _MOST_TOP)
        if max(top, DEFAULT_TOP) > self._most_results:
            self._open(max(top, DEFAULT_TOP), on_poll)
        fractions = (-1 if each is None else each for each in (limits.threshold, limits.nms))
        (job["threshold"], job["nms"]), job["top"] = fractions, top
        job["height"], job["width"] = pixels.shape[:2]
        job["placement"] = 0 if placement is None else astuple(placement)
        with ExitStack() as stack:
            job["data"] = address = self._allocate(stack, pixels.size)
            self._link.put(address, pixels.reshape(-1))
            self._call(Action.PREDICT if placement is None else Action.PREDICT_RESIZED, on_poll)
        self.cycles = self._link.cycles
        return self._prediction(self._head), self._report()

    def close(self) -> None:
        """Free its memory on the SoC."""
        with self._memory:
            self._close_network()

    def _close_network(self) -> None:
        with self._attached:
            if self._job["network"]:
                self._call(Action.CLOSE, None)
            self._job["network"] = self._most_results = 0

    def _allocate(self, stack: ExitStack, size_bytes: int) -> int:
        address = self._link.allocate(size_bytes)
        stack.callback(self._link.free, address)
        return address

    def _open(self, most_results: int, on_poll: Callable[[], None] | None) -> None:
        job = self._job
        self._close_network()
        job["data"], job["bytes"], job["top"] = self._data_address, self._data.size, most_results
        self._call(Action.OPEN, on_poll)
        job["data"] = self._allocate(self._attached, int(job["bytes"]))
        self._call(Action.ATTACH, on_poll)
        self._most_results = most_results

    def _call(self, action: Action, on_poll: Callable[[], None] | None) -> None:
        self._job["action"] = action
        self._link.put(self._address, np.frombuffer(self._job.tobytes(), np.uint8))
        wrong = self._link.operate(Operation.CALL, memory_map.FIRMWARE, self._address, on_poll)
        self._job[...] = self._array(self._address, _JOB, 1)[0]
        if wrong:
            raise DeviceError(f"on {self._link.name}, {self._text(wrong)}")

    def _array(self, address: Any, dtype: Any, count: Any) -> Any:
        size_bytes = np.dtype(dtype).itemsize * int(count)
        return self._link.get(int(address), size_bytes).view(dtype)

    def _text(self, address: int) -> str:
        text = b""
        while b"\0" not in text:
            text += self._link.get(address + len(text), _TEXT_CHUNK_BYTES).tobytes()
        return text.partition(b"\0")[0].decode(errors="replace")

    def _prediction(self, head: Head) -> Prediction:
        job = self._job
        if job["kind"] == CODES["TEXT"]:
            return Prediction(text=self._text(int(job["text"])))
        rows = self._array(job["found"], _FOUND, job["count"]) if job["count"] else []
        named = [
            (int(row["index"]), head.label(int(row["index"])), float(row["score"])) for row in rows
        ]
        if job["kind"] == CODES["CLASSIFY"]:
            return Prediction(labels=[Label(*each) for each in named])
        boxes = []
        for each, row in zip(named, rows, strict=True):
            keypoints = self._points(row["keypoints"], job["keypoint_count"], 3)
            corners = self._points(row["corners"], 4, 2)
            boxes.append(Box(*each, tuple(row["xyxy"].tolist()), None, keypoints, corners))
        return Prediction(boxes=boxes)

    def _points(self, address: int, count: int, values: int) -> Any:
        return self._array(address, "<f8", count * values).reshape(-1, values) if address else None

    def _report(self) -> Report:
        program = self._program
        rows = self._array(self._job["counters"], "<u4", np.prod(self._counters))
        tables = zip(program.segments, rows.reshape(self._counters).tolist(), strict=True)
        runs = [(segment, measurement(segment, table)) for segment, table in tables]
        return make_report(program.board, runs, program.host_nodes)
