"""`convloom.Session`."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from threadpoolctl import threadpool_limits

from convloom.api.engines import DEFAULT_BACKEND, Engine, open_engine
from convloom.api.frames import Frame, Inputs, join, split
from convloom.api.heads import head_unknown
from convloom.api.inputs import PREPROCESS_UNKNOWN
from convloom.api.model import Model
from convloom.errors import UsageError
from convloom.runtime.executor import Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.photos import Photo
from convloom.vision.postprocess import Postprocess, check_limits
from convloom.vision.preprocess import Preprocess
from convloom.vision.results import Prediction


def photo_steps(network: Model | Program) -> tuple[Preprocess, Postprocess]:
    """The pre- and post-processing, or an error that names the flags which supply them."""
    if network.preprocess is None:
        also = "" if network.postprocess else f". Also, {head_unknown(network.graph)}"
        raise UsageError(PREPROCESS_UNKNOWN + also)
    if network.postprocess is None:
        raise head_unknown(network.graph)
    return network.preprocess, network.postprocess


class Session:
    """A model or a program, ready to run on one back end. Calls from several threads take turns.

    `threads` caps the threads of the host's arithmetic. `stall_seed` makes the `rtl` back end's
    memory stall at random. `progress` is told a step's name, how much is done and the total,
    as a frame goes through `sim` or `rtl`.
    """

    def __init__(
        self,
        network: Model | Program,
        backend: str | None = None,
        *,
        threads: int | None = None,
        stall_seed: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        if not isinstance(network, Model | Program):
            raise UsageError(
                f"a Session takes what convloom.load returns, not a {type(network).__name__}"
            )
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise UsageError(f"threads must be a whole number from 1 up, not {threads!r}")
        self.network = network
        self.backend = DEFAULT_BACKEND if backend is None else backend
        self._threads = threads
        self._engine = open_engine(network, self.backend, stall_seed, progress)
        self._lock = threading.RLock()
        self._closed = False

    @property
    def report(self) -> Report | None:
        """The cycles and counters of the last frame on `sim` or `rtl`; otherwise None."""
        return self._engine.report

    def run(self, inputs: Inputs) -> Frame:
        """The outputs by name, for an input array or a dict of them. A batch runs by frames."""
        frames = self._frames(inputs)
        with self._turn() as engine:
            return join([engine.run(frame) for frame in frames])

    def trace(self, inputs: Inputs) -> Frame:
        """Every layer's tensor by name: for a program, every integer tensor."""
        frames = self._frames(inputs)
        with self._turn() as engine:
            return join([engine.trace(frame) for frame in frames])

    def predict(
        self,
        photo: Photo,
        *,
        threshold: float | None = None,
        nms: float | None = None,
        top: int | None = None,
    ) -> Prediction:
        """The labels or boxes of a path, a Pillow image or an RGB array of height x width x 3."""
        preprocess, postprocess = photo_steps(self.network)
        check_limits(threshold, nms, top)
        pixels, placement = preprocess.pixels(photo)
        with self._turn() as engine:
            outputs = join([engine.run_pixels(pixels)])
        found = postprocess.decode(outputs, placement, threshold=threshold, nms=nms, top=top)
        path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
        return replace(found, input=path)

    def close(self) -> None:
        """Release the back end. The last `report` stays."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._engine.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _frames(self, inputs: Inputs) -> list[Frame]:
        return split(self.network.graph, inputs, finite=isinstance(self.network, Program))

    @contextmanager
    def _turn(self) -> Iterator[Engine]:
        with self._lock, threadpool_limits(self._threads) if self._threads else nullcontext():
            if self._closed:
                raise UsageError("the session is closed: open a new one")
            yield self._engine
