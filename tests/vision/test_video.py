import importlib.util
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from convloom.errors import FileError
from convloom.vision.video import VideoFrame, read_camera, read_video, write_video


def record(path, times, shape=(32, 48)):
    with write_video(path) as writer:
        for index, seconds in enumerate(times):
            pixels = np.full((*shape, 3), (200, 20 * index, 0), np.uint8)
            pixels[:16, :16] = 255
            writer.write(VideoFrame(pixels, seconds, Fraction(10)))
    return path


def test_opencv_reads_what_is_written_even_at_an_odd_size(tmp_path):
    capture = cv2.VideoCapture(str(record(tmp_path / "a.mp4", np.arange(8) / 10, (33, 47))))
    frames = [capture.read()[1] for _ in range(9)]
    assert frames.pop() is None and capture.get(cv2.CAP_PROP_FPS) == pytest.approx(10)
    for index, frame in enumerate(frames):
        assert frame.shape == (34, 48, 3)
        np.testing.assert_allclose(frame[28, 40], (0, 20 * index, 200), atol=8)


def test_frames_keep_their_own_times(tmp_path):
    frames = list(read_video(record(tmp_path / "take: 1.mp4", [5.0, 5.1, 5.7, 5.75])))
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.7, 0.75])
    np.testing.assert_allclose(frames[3].pixels[28, 40], (200, 60, 0), atol=8)


def test_a_phones_sideways_video_is_turned_as_opencv_turns_it(tmp_path):
    path = record(tmp_path / "phone.mp4", [0, 0.1])
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    pixels, expected = next(read_video(path)).pixels, cv2.VideoCapture(str(path)).read()[1]
    assert pixels.shape == (48, 32, 3)
    np.testing.assert_allclose(pixels, expected[:, :, ::-1], atol=4)


def test_an_error_while_writing_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        record(tmp_path / "a.mp4", (1 / (3 - index) for index in range(4)))
    assert not list(tmp_path.iterdir())


def test_bad_videos_are_named(tmp_path):
    (tmp_path / "cut.mp4").write_bytes(record(tmp_path / "a.mp4", [0, 1]).read_bytes()[:300])
    for name in ("cut.mp4", "gone.mp4"):
        with pytest.raises(FileError, match=name):
            next(read_video(tmp_path / name))


def test_a_camera_is_read_by_video4linux_where_there_is_no_opencv(tmp_path, monkeypatch):
    clip, open_file, asked = record(tmp_path / "a.mp4", [0, 0.1]), av.open, []

    def open_camera(name, format):
        asked.append((name, format))
        return open_file(str(clip))

    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(av, "open", open_camera)
    assert [frame.pixels.shape for frame in read_camera(2)] == [(32, 48, 3)] * 2
    assert asked == [("/dev/video2", "v4l2")]
