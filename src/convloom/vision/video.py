"""Frames from a video file or a camera, and into a video file, one at a time."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from convloom.errors import FileError
from convloom.extras import require
from convloom.files import checked_size, writing
from convloom.limits import PHOTO_PIXELS
from convloom.vision.photos import Pixels, check_photo_size
from convloom.vision.resize import resize_bilinear

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv"}
    | {".flv", ".ogv", ".3gp", ".h264", ".mjpeg", ".y4m"}
)
_LIMITS = {"max_pixels": str(PHOTO_PIXELS)}
"""For FFmpeg's decoders, since any frame may be larger than the header says."""
_USUAL_RATE = Fraction(25)
_TICK = Fraction(1, 60000)
"""Whole for every usual frame rate, and within what MPEG-4 can state."""


@dataclass(frozen=True)
class VideoFrame:
    """An upright RGB frame."""

    pixels: Pixels
    seconds: float
    rate: Fraction
    """The source's nominal frames a second."""
    total: int = 0
    """How many frames the source says it has, or 0."""


Frames = Generator[VideoFrame, None, None]


def read_video(path: Path) -> Frames:
    """The frames of a file's first video stream. There is at least one."""
    av = require("av")
    checked_size(path, None)
    count = 0
    try:
        # An absolute path, since FFmpeg takes a name like "a:b.mp4" for a protocol.
        with av.open(str(path.absolute()), options=_LIMITS, metadata_errors="replace") as container:
            for count, frame in enumerate(_decode(container, path), start=1):  # noqa: B007
                yield frame
    except (av.FFmpegError, OSError) as error:
        where = f" after frame {count - 1}" if count else ""
        raise FileError(
            f"cannot read the video {path}{where} ({error.strerror}): check that it is whole, "
            f"and that its frames are within the limit of {PHOTO_PIXELS:,} pixels"
        ) from error
    if not count:
        raise FileError(f"{path} holds no video frames: name a video file")


def read_camera(number: int) -> Frames:
    """A camera's frames, until it stops: by OpenCV, which boards ship, or else by Video4Linux."""
    source = _opencv_camera if importlib.util.find_spec("cv2") else _linux_camera
    started = False
    for frame in source(number):
        started = True
        yield frame
    if not started:
        raise FileError(
            f"camera {number} gives no picture: check that it is plugged in and not in use"
        )


def _opencv_camera(number: int) -> Frames:
    cv2 = require("cv2")
    camera, start = cv2.VideoCapture(number), time.monotonic()
    try:
        while camera.isOpened():
            delivered, bgr = camera.read()
            if not delivered:
                return
            yield VideoFrame(bgr[:, :, ::-1].copy(), time.monotonic() - start, _USUAL_RATE)
    finally:
        camera.release()


def _linux_camera(number: int) -> Frames:
    av = require("av")
    try:
        with av.open(f"/dev/video{number}", format="v4l2") as container:
            yield from _decode(container, f"camera {number}")
    except (av.FFmpegError, OSError) as error:
        raise FileError(
            f"cannot read camera {number} ({error.strerror}): check that it is plugged in"
        ) from error


def _decode(container: Any, name: object) -> Iterator[VideoFrame]:
    for stream in container.streams.video[:1]:
        if decoder := stream.codec_context:
            check_photo_size(f"a frame of {name}", decoder.height, decoder.width)
            decoder.options = dict(_LIMITS)
        rate = Fraction(stream.average_rate or _USUAL_RATE)
        for index, frame in enumerate(container.decode(stream)):
            # Phones record sideways, and note the turn.
            pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            seconds = index / rate if frame.time is None else frame.time
            yield VideoFrame(np.ascontiguousarray(pixels), float(seconds), rate, stream.frames)


class VideoWriter:
    """Encodes frames as they come, at their own times. Get one from `write_video`."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._stream: Any = None
        self._start_seconds = 0.0
        self._last_tick = -1

    def write(self, frame: VideoFrame) -> None:
        """Append a frame. The first one sets the size."""
        av = require("av")
        # Players want colour at half resolution, which needs even sides.
        height, width = frame.pixels.shape[:2]
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._stream is None:
            self._stream, self._start_seconds = self._open(frame.rate, pixels), frame.seconds
        size = (self._stream.height, self._stream.width)
        if pixels.shape[:2] != size:
            pixels = resize_bilinear(pixels, size, range(size[0]), range(size[1]))
        picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        tick = round((frame.seconds - self._start_seconds) / _TICK)
        self._last_tick = max(tick, self._last_tick + 1)
        picture.pts, picture.time_base = self._last_tick, _TICK
        self._container.mux(self._stream.encode(picture))

    def finish(self) -> None:
        """Write the frames that the encoder still holds."""
        if self._stream is not None:
            self._container.mux(self._stream.encode())

    def _open(self, rate: Fraction, pixels: Pixels) -> Any:
        h264 = "libx264" in require("av").codecs_available
        stream = self._container.add_stream(
            "libx264" if h264 else "mpeg4",
            rate=rate.limit_denominator(1001),
            options={"preset": "veryfast", "crf": "20"} if h264 else {"qmax": "4"},
        )
        stream.height, stream.width = pixels.shape[:2]
        stream.pix_fmt = "yuv420p"
        stream.codec_context.time_base = _TICK
        return stream


@contextmanager
def write_video(path: Path) -> Iterator[VideoWriter]:
    """An MP4 file that appears, whole, when the block ends without an error."""
    av = require("av")
    with writing(path) as file:
        container = av.open(file, "w", format="mp4")
        try:
            writer = VideoWriter(container)
            yield writer
            writer.finish()
            container.close()
        except av.FFmpegError as error:
            raise FileError(f"cannot write {path}: {error.strerror}") from error
        finally:
            with suppress(av.FFmpegError):
                container.close()
