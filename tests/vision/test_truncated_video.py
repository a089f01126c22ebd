"""A video that is cut short is an error after its frames, and a whole one never is."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from convloom.errors import FileError
from convloom.vision.video import read_video

FRAMES = 20
FAST_START = {"movflags": "faststart"}
KINDS = [
    ("a.mp4", "mpeg4", FAST_START),
    ("a.mov", "libx264", FAST_START),
    ("fragments.mp4", "libx264", {"movflags": "empty_moov", "frag_duration": "200000"}),
    ("a.mkv", "libx264", {}),
    ("a.webm", "libvpx", {}),
    ("piped.webm", "libvpx", {"live": "1"}),
    ("a.avi", "mpeg4", {}),
    ("piped.avi", "mpeg4", {}),
    ("a.wmv", "wmv2", {}),
    ("a.flv", "flv", {}),
    ("a.ts", "mpeg2video", {}),
    ("a.mpg", "mpeg2video", {}),
    ("a.ogv", "libvpx", {}),
    ("a.h264", "libx264", {}),
    ("a.mjpeg", "mjpeg", {}),
    ("a.y4m", "rawvideo", {}),
]


def encode(path, codec, options, ticks=range(FRAMES)):
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        pipe = SimpleNamespace(write=file.write, name=path.name)
        with av.open(pipe if path.stem == "piped" else str(path), "w", options=options) as video:
            stream = video.add_stream(codec, rate=25)
            stream.width = stream.height = 64
            stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for tick in ticks:
                noise = random.integers(0, 256, (64, 64, 3), np.uint8)
                frame = av.VideoFrame.from_ndarray(noise, format="rgb24")
                frame.pts, frame.time_base = tick, Fraction(1, 25)
                video.mux(stream.encode(frame))
            video.mux(stream.encode())
    return path


def frames_before_the_error(path):
    frames = []
    with pytest.raises(FileError, match=f"{path.name} is truncated") as raised:
        frames.extend(frame.pixels for frame in read_video(path))
    assert f"after {len(frames)} frames" in str(raised.value)
    return frames


@pytest.mark.parametrize(("name", "codec", "options"), KINDS)
def test_a_cut_is_an_error_after_the_frames_before_it(tmp_path, name, codec, options):
    path = encode(tmp_path / name, codec, options)
    whole, content = [frame.pixels for frame in read_video(path)], path.read_bytes()
    assert len(whole) == FRAMES
    path.write_bytes(content[: len(content) * 3 // 5 | 1])
    frames = frames_before_the_error(path)
    assert 4 <= len(frames) < FRAMES
    np.testing.assert_array_equal(frames[:4], whole[:4])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_exactly_between_two_frames_is_seen(tmp_path, name):
    codec = "flv" if name == "a.flv" else "mpeg4"
    path = encode(tmp_path / name, codec, FAST_START if name == "a.mp4" else {})
    with av.open(str(path)) as video:
        starts = [packet.pos for packet in video.demux() if packet.size]
    path.write_bytes(path.read_bytes()[: starts[12]])
    assert len(frames_before_the_error(path)) == 12


def test_a_transport_stream_that_ends_with_a_packet_but_within_a_frame(tmp_path):
    path = encode(tmp_path / "a.ts", "mpeg2video", {})
    with av.open(str(path)) as video:
        starts = [packet.pos for packet in video.demux() if packet.size]
    path.write_bytes(path.read_bytes()[: starts[12] + 188])
    assert len(frames_before_the_error(path)) == 12


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.ts"])
def test_a_download_that_left_zeros_is_truncated(tmp_path, name):
    path = encode(tmp_path / name, "mpeg4", {})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert 0 < len(frames_before_the_error(path)) < FRAMES


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_variable_rate_and_a_phones_trailer_are_no_fault(tmp_path, name):
    path = encode(tmp_path / name, "mpeg4", {}, ticks=[0, 1, 2, 30, 31, 90])
    path.write_bytes(path.read_bytes() + b"Data that the camera appends")
    assert len(list(read_video(path))) == 6


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "mpeg2video"), ("a.y4m", "rawvideo")])
def test_a_trailer_after_a_stream_of_equal_packets_is_no_cut(tmp_path, name, codec):
    path = encode(tmp_path / name, codec, {})
    path.write_bytes(path.read_bytes() + b"Data that the camera appends")
    assert len(list(read_video(path))) == FRAMES


def test_an_avi_that_counts_its_header_into_its_size_is_whole(tmp_path):
    content = (path := encode(tmp_path / "a.avi", "mpeg4", {})).read_bytes()
    path.write_bytes(b"RIFF" + len(content).to_bytes(4, "little") + content[8:])
    assert len(list(read_video(path))) == FRAMES


def test_a_video_that_an_edit_list_trims_is_whole(tmp_path):
    path = encode(tmp_path / "a.mp4", "libx264", {}, ticks=range(-6, FRAMES - 6))
    frames = list(read_video(path))
    assert (len(frames), frames[0].total) == (FRAMES - 6, FRAMES)


def test_a_videos_transparency_is_shown_on_white(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as video:
        stream = video.add_stream("png", rate=25)
        stream.width, stream.height, stream.pix_fmt = 16, 16, "rgba"
        ink = np.zeros((16, 16, 4), np.uint8)
        ink[8:, :, 3] = 255
        video.mux(stream.encode(av.VideoFrame.from_ndarray(ink, format="rgba")))
        video.mux(stream.encode())
    (frame,) = read_video(tmp_path / "a.mov")
    assert frame.pixels[:8].min() == 255 and frame.pixels[8:].max() == 0
