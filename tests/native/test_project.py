"""An export as its user builds it: convloom-run, the installed library, C++, Java, a camera."""

import json
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.head_networks import image, network
from support.native_builds import FOLDER, STRICT, call, opencv_headers
from support.predictions import assert_same_json

import convloom
from convloom.export.network import cpu_network

HERE = Path(__file__).parent
KINDS = "raw", "logits", "masks", "rotated", "points", "classes", "text"


def lines(pixels, start=""):
    boxes = convloom.Session(network("yolo", "int8")).predict(pixels).boxes
    assert boxes
    return "".join(
        f"{start}{b.label} {b.score:.2f} {' '.join(f'{x:.0f}' for x in b.xyxy)}\n" for b in boxes
    )


def package(project):
    path = next(project.glob("installed/lib*/pkgconfig"))
    return shlex.split(
        call("pkg-config", "--cflags", "--libs", "convloom", PKG_CONFIG_PATH=str(path))
    )


@pytest.mark.parametrize(
    ("ours", "pythons"),
    [
        ([], ["net.loom"]),
        (["--threads", "2"], ["net.loom"]),
        (["--network", f"{FOLDER}/masks.network", "--rtl"], ["masks.loom", "--backend", "rtl"]),
    ],
)
def test_convloom_run_prints_what_python_does(project, command, monkeypatch, ours, pythons):
    monkeypatch.chdir(project)
    words = "a.ppm", "a.ppm", "--threshold", "0.3", "--nms", "0.6"
    found = json.loads(call(project / FOLDER / "build/convloom-run", *words, *ours))
    expected = json.loads(command("run", *pythons, *words, "--json"))
    for theirs, own in zip(expected["results"], found["results"], strict=True):
        # Where the regions lie decides which bursts are cut.
        assert (
            own.pop("cycles", 0) == pytest.approx(theirs.pop("cycles", 0), rel=0.02)
            and own["boxes"]
        )
    assert_same_json(found, expected)


def test_the_examples_build_by_find_package_and_run(project, tmp_path):
    examples, net = project / FOLDER / "examples", project / FOLDER / "net.network"
    flags = [f"-DCMAKE_{language}_FLAGS={STRICT}" for language in ("C", "CXX")]
    call(
        "cmake",
        "-S",
        examples,
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={project / 'installed'}",
        *flags,
    )
    call("cmake", "--build", tmp_path)
    for name in ("detect-c", "detect-cpp"):
        assert call(tmp_path / name, net, project / "a.ppm") == lines(image(1))
        assert "No such file" in call(tmp_path / name, "absent", project / "a.ppm", fails=True)
    assert "setting the format" in call(tmp_path / "camera", net, project / "a.ppm", fails=True)


def test_the_camera_example_builds_by_pkg_config_and_reads_a_mock(project, tmp_path):
    frames = [cv2.cvtColor(image(seed, (46, 70)), cv2.COLOR_RGB2YUV_YUYV) for seed in range(3)]
    rows = (np.pad(frame, ((0, 0), (0, 10), (0, 0))) for frame in frames)
    (tmp_path / "video").write_bytes(b"".join(each.tobytes().ljust(8192) for each in rows))
    call("gcc", "-c", HERE / "v4l2_mock.c", cwd=tmp_path)
    source = project / FOLDER / "examples/camera.cpp"
    call(
        "g++",
        "-std=c++11",
        source,
        "v4l2_mock.o",
        "-Wl,--wrap=ioctl",
        *package(project),
        cwd=tmp_path,
    )
    seen = (cv2.cvtColor(frames[at], cv2.COLOR_YUV2RGB_YUYV) for at in (0, 2, 0, 1))
    expected = "".join(lines(rgb, f"{at}: ") for at, rgb in enumerate(seen))
    assert call("./a.out", project / FOLDER / "net.network", "video", 4, cwd=tmp_path) == expected


def sums(folder):
    """Writes a network of each kind, and gives the sum of each one's results."""
    totals = []
    for name in KINDS:
        net = network(name, "int8")
        (folder / name).write_bytes(cpu_network(net.graph, net.preprocess, net.postprocess))
        found = convloom.Session(net, "reference").predict(image(1), threshold=0.3, top=4)
        parts = [found.classes, len((found.text or "").encode())]
        for each in found.labels or found.boxes or ():
            parts += [each.score * each.index, len(each.label.encode())]
            parts += [
                getattr(each, field, None) for field in ("xyxy", "mask", "keypoints", "corners")
            ]
        parts += [part for each in (found.outputs or {}).values() for part in (each, each.shape)]
        totals.append(sum(np.sum(part, dtype=float) for part in parts if part is not None))
    assert all(totals)
    return pytest.approx(totals, rel=1e-9)


def test_cpp_takes_a_mat_and_gives_every_kind_of_result(project, tmp_path):
    expected, tools = sums(tmp_path), project / FOLDER
    Image.fromarray(np.pad(image(1)[..., ::-1], ((2, 1), (3, 4), (0, 0)))).save(
        tmp_path / "bgr.ppm"
    )
    call("gcc", "-c", tools / "tools/ppm.c", f"-I{tools}", cwd=tmp_path)
    line = (
        HERE / "sums.cpp",
        "ppm.o",
        f"-I{tools}",
        f"-I{opencv_headers()}",
        *package(project),
        "-lopencv_core",
    )
    call("g++", "-std=c++11", *line, cwd=tmp_path)
    assert list(map(float, call("./a.out", "bgr.ppm", *KINDS, cwd=tmp_path).split())) == expected


def test_java_runs_its_example_and_gives_every_kind_of_result(project, tmp_path):
    built, expected = project / FOLDER / "build/java", sums(tmp_path)
    java = "java", "-Xcheck:jni", "-Dfile.encoding=UTF-8", f"-Djava.library.path={built}"
    java, settings = (*java, "-cp", built / "convloom.jar"), {"cwd": tmp_path, "LC_ALL": "C.UTF-8"}
    words = (
        project / FOLDER / each for each in ("examples/Detect.java", "net.network", "../a.png")
    )
    assert call(*java, *words, **settings) == lines(image(1))
    printed = call(*java, HERE / "Sums.java", project / "a.png", *KINDS, **settings)
    assert list(map(float, printed.split())) == expected
