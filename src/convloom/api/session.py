"""`convloom.Session`."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from convloom.api.device_engines import ProgramEngine
from convloom.api.engines import DEFAULT_BACKEND, Engine, open_engine
from convloom.api.frames import Frame, Inputs, join, split
from convloom.api.heads import head_unknown
from convloom.api.host_engine import HostEngine
from convloom.api.host_timing import HostTime, time_stages
from convloom.api.input_range import InputRange
from convloom.api.inputs import PREPROCESS_UNKNOWN
from convloom.api.model import Model
from convloom.api.pipeline import one_ahead
from convloom.api.soc_engine import SocEngine
from convloom.backends import NUMPY, Options
from convloom.errors import UsageError
from convloom.files import PathLike
from convloom.heads.base import Head, Limits
from convloom.native.images import resized
from convloom.native.library import find_library
from convloom.native.lowering import takes_images
from convloom.runtime.executor import Progress
from convloom.runtime.program import Program
from convloom.runtime.report import Report
from convloom.vision.images import ImageLike, Pixels, read_image
from convloom.vision.preprocess import Placement, Preprocess
from convloom.vision.results import Prediction

_CAMERA_FRAME = 720, 1280, 3


def image_steps(network: Model | Program) -> tuple[Preprocess, Head]:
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
    as a frame goes through the accelerator. `bitstream` is the design that `board` loads first.
    `device` chooses among a back end's devices, or is an SoC's address. `tune` has a GPU back end
    time its tiles.
    """

    def __init__(
        self,
        network: Model | Program,
        backend: str | None = None,
        *,
        threads: int | None = None,
        device: str | int | None = None,
        tune: bool = False,
        bitstream: PathLike | None = None,
        stall_seed: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        if not isinstance(network, Model | Program):
            raise UsageError(
                f"a Session takes what convloom.load returns, not a {type(network).__name__}"
            )
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise UsageError(f"threads must be a whole number from 1 up, not {threads!r}")
        if not isinstance(bitstream, str | os.PathLike | None):
            raise UsageError(f"bitstream is the path of a .bit file, not {bitstream!r}")
        self.network = network
        self.backend = DEFAULT_BACKEND if backend is None else backend
        self._threads = threads
        chosen = None if device is None else str(device)
        options = Options(self.backend, threads, chosen, bool(tune), progress)
        self._engine = open_engine(network, options, stall_seed, bitstream)
        # Finding the BLAS libraries takes milliseconds, which is too long for every frame.
        self._libraries = ThreadpoolController() if threads else None
        self._is_on_host = isinstance(self._engine, HostEngine)
        self._needs_blas = self.backend != "cpu" or NUMPY in self._engine.placement.values()
        self._range = InputRange(network.graph) if isinstance(network, Program) else None
        self._lock = threading.RLock()
        self._closed = False

    @property
    def report(self) -> Report | None:
        """The last frame's cycles and counters on an accelerator, real or simulated; else None."""
        return self._engine.report

    @property
    def placement(self) -> dict[str, str]:
        """Where each node runs: the back end, `accelerator`, `native`, or `reference` for NumPy."""
        return dict(self._engine.placement)

    def run(self, inputs: Inputs) -> Frame:
        """The outputs by name, for an input array or a dict of them. A batch runs by frames."""
        # Checking an input takes a tenth of a small network's time, so a kernel may screen it.
        screen = (
            self._engine
            if isinstance(self._engine, HostEngine) and self._engine.notes_clipping
            else None
        )
        frames, results = self._frames(inputs, checked=screen is None), []
        with self._turn(self._needs_blas) as engine:
            for frame in frames:
                results.append(engine.run(frame))
                if screen is not None and screen.has_clipped:
                    self._frames(frame)
            return join(results, owned=self._is_on_host)

    def trace(self, inputs: Inputs) -> Frame:
        """Every layer's tensor by name: for a program, every integer tensor."""
        frames = self._frames(inputs)
        with self._turn() as engine:
            return join([engine.trace(frame) for frame in frames])

    def predict(
        self,
        photo: ImageLike,
        *,
        threshold: float | None = None,
        nms: float | None = None,
        top: int | None = None,
    ) -> Prediction:
        """The labels or boxes of a path, a Pillow image or an RGB array of height x width x 3."""
        image_steps(self.network)
        limits = Limits(threshold, nms, top)
        return self._predict(*self._prepared(photo), limits)

    def predict_each(
        self,
        photos: Iterable[ImageLike],
        *,
        threshold: float | None = None,
        nms: float | None = None,
        top: int | None = None,
    ) -> Generator[Prediction, None, None]:
        """`predict` for each image. Another thread takes and prepares the next one meanwhile."""
        image_steps(self.network)
        limits = Limits(threshold, nms, top)
        if isinstance(photos, str) or not isinstance(photos, Iterable):
            raise UsageError("predict_each takes a list or stream of images: for one, use predict")

        def predictions() -> Generator[Prediction, None, None]:
            with closing(one_ahead(map(self._prepared, photos))) as ready:
                for prepared in ready:
                    yield self._predict(*prepared, limits)

        return predictions()

    def profile(self, input: ImageLike | None = None) -> HostTime:
        """Run one frame for its `report`, and time the host's work on this machine.

        The host's work depends on the image, which is a grey one of 1280x720 unless given.
        """
        network, engine = self.network, self._engine
        if not isinstance(engine, ProgramEngine | SocEngine):
            raise UsageError(
                f"the back end {self.backend} counts no cycles: give rtl, sim, soc or board"
            )
        frame = {name: np.zeros(t.shape, t.dtype) for name, t in network.graph.inputs.items()}
        steps = network.preprocess if takes_images(network.graph, network.preprocess) else None
        if steps is None and input is not None:
            raise UsageError(PREPROCESS_UNKNOWN)
        image = np.full(_CAMERA_FRAME, 128, np.uint8) if input is None else read_image(input)
        if steps is not None:
            pixels, placement = self._resized(image)
            frame = dict.fromkeys(frame, steps.tensor(pixels))
        with self._turn():
            engine.run(frame)
            with engine.replaying():
                resize = None if steps is None else lambda _: self._resized(image)
                # A head may be unable to decode, as one for text is without its characters.
                with suppress(UsageError):
                    if steps is not None and network.postprocess is not None:
                        return time_stages(
                            resize, lambda _: engine.start(pixels, Limits()), lambda f: f(placement)
                        )
                return time_stages(resize, lambda _: engine.run(frame), None)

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

    def _resized(self, image: Pixels) -> tuple[Pixels, Placement]:
        steps = self.network.preprocess
        assert steps is not None
        library = None if self.backend == NUMPY else find_library()
        return steps.pixels(image) if library is None else resized(library, steps, image)

    def _prepared(self, given: ImageLike) -> tuple[str | None, Pixels, Pixels, Placement]:
        """An image's path and pixels, and what resizing makes of them."""
        image = read_image(given)
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        return path, image, *self._resized(image)

    def _predict(
        self, path: str | None, image: Pixels, pixels: Pixels, placement: Placement, limits: Limits
    ) -> Prediction:
        with self._turn() as engine:
            if isinstance(engine, SocEngine):
                found = engine.predict(image, pixels, placement, limits)
            else:
                found = engine.start(pixels, limits)(placement)
        return replace(found, input=path)

    def _frames(self, inputs: Inputs, checked: bool = True) -> list[Frame]:
        finite, integers = checked and self._range is not None, self.network.integer_inputs
        frames = split(self.network.graph, inputs, finite=finite, integers=integers)
        if checked and self._range is not None:
            for frame in frames:
                self._range.check(frame)
        return frames

    @contextmanager
    def _turn(self, needs_blas: bool = True) -> Iterator[Engine]:
        libraries = self._libraries if needs_blas else None
        with self._lock, libraries.limit(limits=self._threads) if libraries else nullcontext():
            if self._closed:
                raise UsageError("the session is closed: open a new one")
            yield self._engine
