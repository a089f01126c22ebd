import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from support.toys import colour_classifier, save_onnx
from threadpoolctl import threadpool_info, threadpool_limits

import convloom
from convloom.api.host_engine import HostEngine
from convloom.errors import UsageError

BATCH = np.random.default_rng(0).random((3, 3, 16, 16), np.float32)


@pytest.fixture
def file(tmp_path):
    return colour_classifier(tmp_path / "colours.onnx")


@pytest.fixture
def session(file):
    with convloom.Session(convloom.load(file)) as session:
        yield session


@pytest.mark.parametrize(
    "given",
    [
        BATCH,
        {"photo": BATCH},
        np.asfortranarray(BATCH),
        BATCH.astype(float),
        BATCH.repeat(2, 3)[..., ::2],
    ],
)
def test_a_batch_in_any_form_matches_onnx_runtime(file, session, given):
    (expected,) = onnxruntime.InferenceSession(file).run(None, {"photo": BATCH})
    outputs = session.run(given)
    assert list(outputs) == ["logits"] and outputs["logits"].dtype == np.float32
    np.testing.assert_allclose(outputs["logits"], expected, rtol=1e-5)
    assert session.report is None


def test_several_inputs_and_outputs_keep_their_names_and_order(tmp_path):
    nodes = [
        helper.make_node("Sub", ["a", "b"], ["less"]),
        helper.make_node("Identity", ["a"], ["same"]),
    ]
    shapes = ({"a": [1, 2], "b": [1, 2]}, {"same": [1, 2], "less": [1, 2]})
    session = convloom.Session(convloom.load(save_onnx(tmp_path / "m.onnx", nodes, *shapes)))
    a = np.float32([[5, 7]])
    outputs = session.run({"b": np.float32([[1, 2]]), "a": a})
    assert [(name, value.tolist()) for name, value in outputs.items()] == [
        ("same", [[5, 7]]),
        ("less", [[4, 5]]),
    ]
    assert not np.shares_memory(outputs["same"], a)
    with pytest.raises(UsageError, match="dict of arrays by name"):
        session.run(a)
    with pytest.raises(UsageError, match="equally long"):
        session.run({"a": a.repeat(2, 0), "b": a.repeat(3, 0)})


def test_trace_gives_every_layer(session):
    layers = session.trace(BATCH)
    assert layers["positive"].shape == (3, 3, 16, 16)
    np.testing.assert_allclose(layers["means"][:, :, 0, 0], layers["positive"].mean((2, 3)), 1e-5)
    np.testing.assert_array_equal(layers["logits"], session.run(BATCH)["logits"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (BATCH[0], r"float32\[1x3x16x16\].*\(3, 16, 16\)"),
        (BATCH[:0], r"\(0, 3, 16, 16\)"),
        ({"image": BATCH}, r"\['photo'\], not \['image'\]"),
        ("cat.jpg", "call predict"),
        (None, "call predict"),
    ],
)
def test_wrong_inputs_are_named(session, given, message):
    with pytest.raises(UsageError, match=message):
        session.run(given)


def test_a_tensor_that_tracks_gradients_is_refused_with_the_cure(session):
    import torch

    with pytest.raises(UsageError, match="detach"):
        session.run(torch.zeros(1, 3, 16, 16, requires_grad=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "'cuda' is not available"),
        ({"backend": "rtl"}, "convloom compile"),
        ({"threads": 0}, "from 1 up"),
        ({"stall_seed": 1}, "rtl back end"),
    ],
)
def test_there_is_no_fallback(file, options, message):
    with pytest.raises(UsageError, match=message):
        convloom.Session(convloom.load(file), **options)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_threads_caps_the_matrix_library_during_a_call_that_uses_numpy(file, backend, monkeypatch):
    def counts():
        return {pool["num_threads"] for pool in threadpool_info()}

    seen = []
    monkeypatch.setattr(HostEngine, "placement", {"node": "reference"})
    monkeypatch.setattr(HostEngine, "run", lambda self, frame: seen.append(counts()) or frame)
    with threadpool_limits(2):
        before = counts()
        convloom.Session(convloom.load(file), backend, threads=1).run(BATCH[:1])
        assert seen == [{1}] and counts() == before


def test_threads_may_share_a_session_until_it_is_closed(session):
    with ThreadPoolExecutor(3) as pool:
        rows = [outputs["logits"] for outputs in pool.map(session.run, BATCH[:, None])]
    np.testing.assert_array_equal(np.concatenate(rows), session.run(BATCH)["logits"])
    session.close()
    with pytest.raises(UsageError, match="closed"):
        session.run(BATCH)


def test_a_session_may_be_opened_after_the_main_thread_has_ended(file):
    script = """
import sys, threading, numpy, convloom
def work():
    threading.main_thread().join()
    with convloom.Session(convloom.load(sys.argv[1], std=255)) as session:
        print(session.predict(numpy.full((8, 8, 3), (0, 255, 0), "u1")).labels[0].index)
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script, file], timeout=300) == b"1\n"


def test_a_thread_may_outlive_the_main_one(file):
    script = """
import sys, threading, numpy, convloom
session = convloom.Session(convloom.load(sys.argv[1], std=255), threads=2)
def work():
    threading.main_thread().join()
    images = [numpy.full((8, 8, 3), colour, "u1") for colour in 255 * numpy.eye(3)]
    print([each.labels[0].index for each in session.predict_each(images)])
threading.Thread(target=work).start()
"""
    printed = subprocess.check_output([sys.executable, "-c", script, file], text=True, timeout=300)
    assert printed.strip() == "[0, 1, 2]"
