"""Damaged networks and images give one clear error, and never a crash."""

import os
import struct
from dataclasses import asdict
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from PIL import Image
from support.head_networks import NETWORKS, image, network

from convloom.contract.isa import ISA_VERSION
from convloom.contract.registers import IDENTITY, REGISTERS
from convloom.export.network import board_network, cpu_network
from convloom.vision.images import read_image


def for_cpu(net):
    return cpu_network(net.graph, net.preprocess, net.postprocess)


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_the_loader_under_a_fuzzer(sanitized, rounds, tmp_path):
    for at, name in enumerate(NETWORKS):
        precision = ("int8", "int16")[at % 2]
        (tmp_path / f"{name}.board.net").write_bytes(board_network(network(name, precision)))
        (tmp_path / f"{name}.cpu.net").write_bytes(
            for_cpu(network(name, precision if at % 3 else None))
        )
    registers = asdict(network("raw", "int8").board.accelerator)
    registers |= {"identity": IDENTITY, "isa_version": ISA_VERSION}
    np.uint32([registers.get(name, 0) for name in REGISTERS]).tofile(tmp_path / "registers")
    program, files = (
        sanitized.link(Path(__file__).with_name("fuzz_loader.c")),
        sorted(tmp_path.glob("*.net")),
    )
    memory = "allocator_may_return_null=1:max_allocation_size_mb=16"
    opened = int(sanitized.run(program, rounds, *files, cwd=tmp_path, ASAN_OPTIONS=memory))
    assert 0.1 < opened / rounds / len(files) < 0.7


DAMAGE = {
    "cut short: copy it again": lambda data: data[:-1],
    "no .network file": lambda data: b"",
    "no .network file: convloom export writes one": lambda data: b"PK" + data,
    "checksum": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "as a binary file": lambda data: data[:32] + data[32:].replace(b"\n", b"\r\n"),
    "another version": lambda data: data[:16] + struct.pack("<I", 2) + data[20:],
}


@pytest.fixture
def run(sanitized, tmp_path):
    (tmp_path / "net").write_bytes(for_cpu(network("yolov8", "int8")))
    Image.fromarray(image(0)).save(tmp_path / "a.ppm")

    def call(*words, fails=False):
        line = "--network", "net", *words
        if fails:
            return sanitized.run(
                sanitized.folder / "build/convloom-run", *line, cwd=tmp_path, fails=True
            )
        return sanitized.results(*line, cwd=tmp_path)["results"]

    return call


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_names_its_cause(run, cause, tmp_path):
    (tmp_path / "net").write_bytes(DAMAGE[cause]((tmp_path / "net").read_bytes()))
    (line,) = run("a.ppm", fails=True).splitlines()
    assert line.startswith("error: net: ") and cause in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name an image"),
        ("a.ppm b.ppm", "b.ppm: No such file"),
        (".", "Is a directory"),
        ("net", "no PPM or PGM image"),
        ("a.ppm --network .", "Is a directory"),
        ("a.ppm --threshold 25", "--threshold: it is a fraction"),
        ("a.ppm --nms=0,5", "--nms: it is a fraction"),
        ("a.ppm --top 0", "--top: it is a whole number"),
        ("a.ppm --nms", "needs a value"),
        ("a.ppm --iou 0.5", "no such flag"),
        ("a.ppm --rtl", "export the program with --rtl"),
    ],
)
def test_bad_arguments(run, words, cause):
    assert cause in run(*words.split(), fails=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"P6 2 2 255\n" + bytes(11), "cut short"),
        (b"P6 1 1 65535\n" + bytes(5), "cut short"),
        (b"P6 0 2 255\n", "header"),
        (b"P6 99999999999999999999 2 255\n", "header"),
        (b"P6 900000 900000 255\n", "250 million"),
        (b"P3 1 1 9 1 2 10", "greatest value"),
    ],
)
def test_bad_images(run, content, cause, tmp_path):
    (tmp_path / "b.ppm").write_bytes(content)
    assert cause in run("a.ppm", "b.ppm", fails=True)


def test_images_as_programs_save_them(run, tmp_path):
    grey = image(0)[..., 0]
    rgb, size = np.dstack([grey] * 3), b"%d %d" % grey.shape[::-1]
    files = {
        "plain": b"P6\n" + size + b"\n255\n" + rgb.tobytes(),
        "commented": b"P6\n# Created by GIMP\n" + size + b" # sides\n255\n" + rgb.tobytes(),
        "deep": b"P6 " + size + b" 65535 " + (257 * rgb.astype(int)).astype(">u2").tobytes(),
        "text": b"P3\r\n" + size + b"\r\n255\r\n" + " ".join(map(str, rgb.flat)).encode(),
        'grey "猫🐈"\\': b"P5 " + size + b" 255\n" + grey.tobytes(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    results = run(*files)
    assert [each["input"] for each in results] == list(files)
    assert all(each["boxes"] == results[0]["boxes"] != [] for each in results)


@pytest.mark.parametrize(("most", "gain"), [(4095, 16), (65535, 1), (65535, 200)])
def test_a_deep_grey_image_has_pythons_pixels(run, most, gain, tmp_path):
    levels = gain * image(0)[..., 0].astype(int)
    header = b"P5 %d %d %d\n" % (*levels.shape[::-1], most)
    (tmp_path / "deep").write_bytes(header + levels.astype(">u2").tobytes())
    pixels = read_image(tmp_path / "deep")
    assert np.abs(pixels[..., 0] - levels / most * 255).max() <= 1
    Image.fromarray(pixels).save(tmp_path / "b.ppm")
    deep, plain = run("deep", "b.ppm", "--threshold", "0")
    assert deep["boxes"] == plain["boxes"] != []


def test_an_image_from_a_pipe(run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_bytes, args=[(tmp_path / "a.ppm").read_bytes()], daemon=True).start()
    piped, plain = run("pipe", "a.ppm")
    assert piped["boxes"] == plain["boxes"] != []
