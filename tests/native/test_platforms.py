"""The exported library under the sanitizers, on both kinds of ARM, on Windows, and for macOS."""

import importlib.util
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import cpu_cases
from support.head_networks import NETWORKS, image, network
from support.native_builds import STRICT, call, need, write_files
from support.predictions import assert_same_json
from support.resize_cases import as_rgb, resize_case

import convloom
from convloom.export.network import cpu_network
from convloom.export.project import project_files
from convloom.graph.execute import execute
from convloom.native.images import FORMATS
from convloom.native.lowering import preprocess_words
from convloom.native.sources import PROJECT

HERE = Path(__file__).parent


def test_pixels_are_equal(build, tmp_path):
    cases, expected = [], []
    for steps, kind, pixels in map(resize_case, range(300)):
        (height, width, depth), stride = pixels.shape, pixels.strides[0]
        content = pixels.base.tobytes()[: (height - 1) * stride + width * depth]
        sizes = width, height, stride, FORMATS.index(kind), len(content)
        cases += [np.uint32([*preprocess_words(steps), *sizes]).tobytes(), content]
        resized, placement = steps.pixels(as_rgb(pixels, kind))
        expected.append(np.int64(astuple(placement)).tobytes() + resized.tobytes())
    (tmp_path / "cases").write_bytes(b"".join(cases))
    build.run(build.link(HERE / "resize_images.c"), "cases", "results", cwd=tmp_path)
    with (tmp_path / "results").open("rb") as found:
        assert [seed for seed, each in enumerate(expected) if found.read(len(each)) != each] == []


@pytest.mark.parametrize("precision", [None, "int8", "int16"])
def test_every_heads_results_are_pythons(build, precision, tmp_path):
    images = {f"{seed}.ppm": image(seed, (30 + 20 * seed, 80 - 9 * seed)) for seed in range(3)}
    for file, pixels in images.items():
        Image.fromarray(pixels).save(tmp_path / file)
    for name in NETWORKS:
        net = network(name, precision)
        (tmp_path / "net").write_bytes(cpu_network(net.graph, net.preprocess, net.postprocess))
        found = build.results("--network", "net", *images, cwd=tmp_path)
        session = convloom.Session(net, "reference")
        results = [
            session.predict(pixels).to_json() | {"input": file} for file, pixels in images.items()
        ]
        assert_same_json(found, {"backend": "cpu", "results": results}, 1e-9 if precision else 2e-4)


def test_random_networks_run_whole_on_the_kernels(build, tmp_path):
    program = build.link(HERE / "forward.c")
    threads = "1" if build.platform == "windows" else "2"
    for seed in range(12):
        integers = cpu_cases.with_float_ends(*cpu_cases.integer_network(seed))
        for graph, inputs in (cpu_cases.float_network(seed), integers):
            (tmp_path / "net").write_bytes(cpu_network(graph, None, None))
            next(iter(inputs.values())).tofile(tmp_path / "input")
            build.run(program, "net", "input", "outputs", threads, cwd=tmp_path)
            expected = np.concatenate([each.ravel() for each in execute(graph, inputs).values()])
            slack = 0 if graph.is_quantized else 2e-5 * max(abs(expected).max(), 1)
            assert abs(np.fromfile(tmp_path / "outputs", "f4") - expected).max() <= slack, seed


@pytest.mark.parametrize(
    "compiler", ["gcc", "arm-linux-gnueabihf-gcc -mfpu=neon", "aarch64-linux-gnu-gcc"]
)
def test_the_library_is_strict_c99(compiler, tmp_path):
    need(compiler.split()[0])
    write_files(tmp_path, project_files("net", "0"))
    sources = [*tmp_path.glob("*.c"), *tmp_path.glob("runtime/*.c"), tmp_path / "cpu/plan.c"]
    call(
        *compiler.split(),
        "-std=c99",
        "-pedantic",
        "-Wshadow",
        *STRICT.split(),
        "-fsyntax-only",
        *sources,
    )
    listed = (PROJECT / "CMakeLists.txt").read_text()
    assert all(path.stem in listed for path in PROJECT.glob("runtime/*.c"))


def test_it_builds_for_macos(tmp_path):
    need("cmake")
    if importlib.util.find_spec("ziglang") is None:
        pytest.skip("needs the package ziglang")
    write_files(tmp_path, project_files("net", "0"))
    for tool, words in {"cc": "cc -target aarch64-macos", "ar": "ar", "ranlib": "ranlib"}.items():
        (tmp_path / tool).write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -m ziglang {words} "$@"\n'
        )
        (tmp_path / tool).chmod(0o755)
    tools = {"C_COMPILER": "cc", "AR": "ar", "RANLIB": "ranlib", "INSTALL_NAME_TOOL": "ar"}
    options = [f"-DCMAKE_{name}={tmp_path / tool}" for name, tool in tools.items()]
    call("cmake", "-S", ".", "-B", "build", "-DCMAKE_SYSTEM_NAME=Darwin", *options, cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)
    assert (tmp_path / "build/convloom-run").read_bytes()[:8] == bytes.fromhex("cffaedfe0c000001")
