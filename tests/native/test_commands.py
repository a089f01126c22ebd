"""`convloom export` and `convloom profile`, for the native runtime."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from support.head_networks import image, network
from support.programs import two_segments
from support.toys import colour_classifier, save_image, save_onnx

import convloom
from convloom.errors import UsageError
from convloom.export.network import cpu_network
from convloom.graph.ops import custom
from convloom.heads.classify import Classify


def test_a_float_model_is_exported_with_the_flags_of_load(command, sanitized):
    colour_classifier("colours.onnx", channels_last=True)
    save_image(Path("a.ppm"), "green")
    Path("names.txt").write_text("red\ngreen\nblue\n")
    flags = "--std", "255", "--labels", "names.txt"
    assert "or give --backend cpu" in command("export", "colours.onnx", "-o", "c", fails=True)
    printed = json.loads(
        command("export", "colours.onnx", *flags, "--backend", "cpu", "-o", "c", "--json")
    )
    assert {"CMakeLists.txt", "convloom.hpp", "java/convloom/Network.java"} < set(printed["files"])
    (found,) = sanitized.results("a.ppm", "--network", f"c/{printed['network']}")["results"]
    (expected,) = json.loads(command("run", "colours.onnx", "a.ppm", *flags, "--json"))["results"]
    assert [each["label"] for each in found["labels"]] == [
        each["label"] for each in expected["labels"]
    ]
    assert found["labels"][0]["score"] == pytest.approx(expected["labels"][0]["score"], abs=1e-5)


def test_the_library_is_the_same_for_every_network(command):
    network("yolo", "int8").save("first.loom")
    network("text", "int16", board="kv260").save("second.loom")
    command("export", "first.loom", "-o", "a")
    command("export", "second.loom", "--backend", "cpu", "-o", "b")
    a, b = ({str(p.relative_to(f)): p.read_bytes() for p in Path(f).rglob("[!.]*.*")} for f in "ab")
    different = {name for name in a | b if a.get(name) != b.get(name)}
    own = {"first.network", "first_program.h", "first.bin", "first.coe", "second.network"}
    assert different == own | {"cmake/network.cmake"}


def test_one_back_end_replaces_the_other_but_not_another_networks_file(command):
    network("yolo", "int8").save("net.loom")
    command("export", "net.loom", "-o", "c")
    command("export", "net.loom", "--backend", "cpu", "-o", "c")
    assert [path.name for path in Path("c").glob("net*")] == ["net.network"]
    kept = Path("c/net.network").read_bytes()
    colour_classifier("net.onnx")
    refusal = command(
        "export", "net.onnx", "--std", "255", "--backend", "cpu", "-o", "c", fails=True
    )
    assert "would share a C name" in refusal and Path("c/net.network").read_bytes() == kept
    command("export", "net.loom", "-o", "c")
    assert Path("c/net_program.h").exists() and Path("c/net.network").read_bytes() != kept


def test_an_operator_that_the_runtime_lacks_is_refused_by_name(command, monkeypatch):
    monkeypatch.setitem(custom.FUNCTIONS, "Twice", lambda inputs, attributes: 2 * inputs[0])
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Twice", ["a"], ["y"], "mine"),
    ]
    shape = [1, 3, 4, 4]
    model = convloom.load(
        save_onnx("net.onnx", nodes, {"x": shape}, {"y": shape}, {"w": np.ones((3, 3, 1, 1))})
    )
    samples = list(np.random.default_rng(0).random((4, *shape), np.float32))
    convloom.compile(model, "pynq-z2", samples).save("net.loom")
    for words in (["net.loom"], ["net.onnx", "--backend", "cpu"]):
        assert "lacks Twice, in node 'mine'" in command("export", *words, "-o", "c", fails=True)
    assert not Path("c").exists()
    session = convloom.Session(convloom.load("net.loom"), "sim")
    assert session.placement["mine"] == "reference"
    np.testing.assert_allclose(
        session.run(samples[0])["y"][0, 0], 2 * samples[0][0].sum(0), atol=0.1
    )


def test_a_head_of_the_users_decodes_in_numpy_and_is_not_exported():
    class Contrary(Classify):
        def decode(self, outputs, placement, limits):
            return super().decode({name: -x for name, x in outputs.items()}, placement, limits)

    model = network("logits")
    contrary = replace(model, postprocess=Contrary(3))
    usual, turned = (convloom.Session(each).predict(image(0)).labels for each in (model, contrary))
    assert [each.index for each in usual] == [each.index for each in turned[::-1]]
    with pytest.raises(UsageError, match="lacks the head"):
        cpu_network(contrary.graph, contrary.preprocess, contrary.postprocess)


def test_profile_times_the_host_and_says_who_sets_the_pace(command):
    program = network("yolov8", "int8")
    Image.fromarray(image(0)).save("a.png")
    for clock_mhz, pace in ((0.1, "accelerator"), (10000, "host")):
        replace(program, board=replace(program.board, clock_mhz=clock_mhz)).save("net.loom")
        words = "profile", "net.loom", "--backend", "sim"
        printed = json.loads(command(*words, "--json"))
        assert list(printed["host_ms"]) == ["preprocess", "operators", "postprocess"]
        assert min(printed["host_ms"].values()) > 0 and printed["pace"] == pace
    assert "for a.png: preprocess" in command(*words, "--input", "a.png")
    assert "absent.png" in command(*words, "--input", "absent.png", fails=True)


def test_profile_without_a_head_or_without_images():
    program = two_segments()
    with convloom.Session(program, "sim") as session:
        taken = session.profile()
        assert taken.postprocess == 0 < min(taken.preprocess, taken.operators)
        assert session.report.segments == 2
    session = convloom.Session(replace(program, preprocess=None), "sim")
    assert session.profile().preprocess == 0
    with pytest.raises(UsageError, match="--mean"):
        session.profile(image(0))
    with pytest.raises(UsageError, match="counts no cycles"):
        convloom.Session(program).profile()
