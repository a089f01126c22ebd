"""Every head on the native runtime, against the NumPy of the `reference` back end."""

from dataclasses import replace

import numpy as np
import pytest
from support.head_networks import NETWORKS, image, network
from support.predictions import assert_same_json

import convloom
from convloom.errors import ModelError
from convloom.graph.ops.conv import Conv
from convloom.heads import HEADS, head_class
from convloom.native import heads, library

LIMITS = {}, {"threshold": 0.0, "nms": 0.9, "top": 5000}, {"threshold": 0.6, "nms": 0.1, "top": 2}


def test_every_head_has_a_lowering_and_a_network_here():
    tried = {type(network(name).postprocess) for name in NETWORKS}
    assert set(map(head_class, HEADS)) == set(heads.LOWERINGS) == tried


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_programs_results_are_numpys(name, precision):
    program, found = network(name, precision), 0
    reference, *others = (convloom.Session(program, each) for each in ("reference", "cpu", "sim"))
    for seed, limits in enumerate(LIMITS * 2):
        pixels = image(seed, (20 + 17 * seed, 90 - 11 * seed))
        expected = reference.predict(pixels, **limits)
        on_cpu, on_sim = (session.predict(pixels, **limits) for session in others)
        assert on_cpu == on_sim
        assert_same_json(on_cpu.to_json(), expected.to_json())
        found += expected.boxes != []
    assert found >= 3
    x = program.preprocess.tensor(program.preprocess.pixels(image(9))[0])
    assert set(others[1].placement.values()) == {"accelerator", "native"}
    for session in others:
        np.testing.assert_equal(session.run(x), reference.run(x))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_models_results_are_its_heads_own(name):
    model = network(name)
    session = convloom.Session(model)
    for seed, limits in enumerate(LIMITS):
        pixels, placement = model.preprocess.pixels(image(seed))
        outputs = session.run(model.preprocess.tensor(pixels))
        expected = model.postprocess.predict(
            outputs, placement, convloom.heads.base.Limits(**limits)
        )
        assert_same_json(session.predict(image(seed), **limits).to_json(), expected.to_json())


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize(
    "name", ["region", "yolo", "yolov5", "yolov8", "points", "yolox", "mediapipe"]
)
def test_scores_are_compared_as_integers_and_none_that_passes_is_lost(name, precision, monkeypatch):
    gates, find = [], heads.find_gates
    monkeypatch.setattr(heads, "find_gates", lambda scores: gates.append(find(scores)) or gates[-1])
    session = convloom.Session(network(name, precision), "sim")
    scores = [box.score for box in session.predict(image(1), threshold=0, nms=1).boxes]
    assert gates and all(any(g.scanned and g.values.kind == "INT8" for g in own) for own in gates)
    frames, _ = session._engine._native._predicting
    before_the_head = frames._lowering.steps[: frames._lowering.head_steps]
    assert before_the_head[-1].kernel == "OUTSIDE"
    for threshold in (t for score in scores[::3] for t in (score, np.nextafter(score, 0))):
        boxes = session.predict(image(1), threshold=threshold, nms=1).boxes
        assert [box.score for box in boxes] == [score for score in scores if score > threshold]


@pytest.mark.parametrize("name", ["logits", "yolov8", "foreground", "text"])
def test_an_output_that_is_not_finite_is_named(name):
    model = network(name)
    nodes = tuple(
        replace(n, op=replace(n.op, bias=n.op.bias * np.nan)) if isinstance(n.op, Conv) else n
        for n in model.graph.nodes
    )
    with pytest.raises(ModelError, match=r"the output 'node.*' is not finite"):
        convloom.Session(replace(model, graph=replace(model.graph, nodes=nodes))).predict(image(0))


def test_without_a_compiler_numpy_does_the_work_and_says_so(monkeypatch, caplog):
    program = network("masks", "int8")
    expected = convloom.Session(program, "sim").predict(image(1))
    monkeypatch.setattr(library, "sources_digest", lambda: 1)
    monkeypatch.setenv("CC", "no-such-compiler")
    library.find_library.cache_clear()
    try:
        session = convloom.Session(program, "sim")
        assert_same_json(session.predict(image(1)).to_json(), expected.to_json())
        assert session.profile(image(1)).operators > 0
    finally:
        library.find_library.cache_clear()
    assert set(session.placement.values()) == {"accelerator", "reference"}
    assert caplog.text.count("runs in NumPy") == 1
