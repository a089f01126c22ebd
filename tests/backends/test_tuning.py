"""The tuner and its cache. Jobs here advance a clock of their own, so nothing is really timed."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from types import SimpleNamespace

import pytest
from support.backend_cases import CASES
from support.compare import random_inputs, relative_error

import convloom
from convloom.backends import tuning
from convloom.backends.tuning import Tuner, fastest
from convloom.errors import FileError
from convloom.graph.execute import execute

CHOICES = ["default", "slow", "fast"]


@pytest.fixture
def costs(monkeypatch):
    """Makes a `prepare` from the times that each choice takes, by turns."""
    clock = [0.0]
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def make(**seconds):
        def prepare(choice):
            if seconds[choice] is None:
                return None
            times = cycle(seconds[choice])
            return lambda: clock.__setitem__(0, clock[0] + next(times))

        return prepare

    return make


def never(choice):
    raise AssertionError("nothing should be timed")


@pytest.mark.parametrize(
    ("fast", "winner"),
    [([5], "fast"), ([9.7], "default"), ([5, 5, 5, 5, *[11] * 9], "default"), (None, "default")],
    ids=["clear gain", "gain within noise", "lucky at first", "cannot run"],
)
def test_the_default_stays_unless_it_is_beaten_clearly(costs, fast, winner):
    assert fastest(CHOICES, costs(default=[10], slow=[30], fast=fast)) == winner


def test_a_winner_is_kept_for_its_layer_and_device_alone(costs, tuning_folder):
    prepare = costs(default=[10], slow=[30], fast=[5])
    assert Tuner("gpu", tune=False).choose("layer", CHOICES, never) == "default"
    assert not list(tuning_folder.iterdir())
    assert Tuner("gpu", tune=True).choose("layer", CHOICES, prepare) == "fast"
    for tune in (False, True):
        assert Tuner("gpu", tune=tune).choose("layer", CHOICES, never) == "fast"
    assert Tuner("gpu", tune=False).choose("another", CHOICES, never) == "default"
    assert Tuner("another", tune=False).choose("layer", CHOICES, never) == "default"


@pytest.mark.parametrize("tune", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:-9],
        lambda entry: bytes(range(256)),
        lambda entry: b"[" * 100_000,
        lambda entry: entry.replace(b'"winner": "fast"', b'"winner": "9999"'),
    ],
)
def test_a_damaged_entry_is_rebuilt(costs, tuning_folder, damage, tune):
    prepare = costs(default=[10], slow=[30], fast=[5])
    Tuner("gpu", tune=True).choose("layer", CHOICES, prepare)
    (path,) = tuning_folder.iterdir()
    entry = path.read_bytes()
    path.write_bytes(damage(entry))
    assert Tuner("gpu", tune=tune).choose("layer", CHOICES, prepare) == "fast"
    assert path.read_bytes() == entry


def test_runs_side_by_side_lose_no_entry(tuning_folder):
    def tune(at):
        return Tuner("gpu", tune=True).choose(
            f"layer {at % 5}", CHOICES, lambda _: lambda: sum(b"x")
        )

    with ThreadPoolExecutor(4) as workers:
        assert set(workers.map(tune, range(20))) <= set(CHOICES)
    layers = sorted(json.loads(path.read_text())["layer"] for path in tuning_folder.iterdir())
    assert layers == [f"layer {at}" for at in range(5)]


def test_only_tuning_needs_a_cache_folder(tuning_folder):
    tuning_folder.parent.write_text("a file")
    assert Tuner("gpu", tune=False).choose("layer", CHOICES, never) == "default"
    with pytest.raises(FileError, match="Set CONVLOOM_CACHE"):
        Tuner("gpu", tune=True)


@pytest.mark.parametrize("backend", ["opencl", "vulkan"])
def test_a_session_tunes_once_and_keeps_the_result(backend, tuning_folder, monkeypatch):
    graph, told = CASES["residual then activation"], []
    model, x = convloom.Model(graph), random_inputs(graph)
    with convloom.Session(model, backend, tune=True, progress=lambda *a: told.append(a)) as session:
        assert relative_error(session.run(x)["node"], execute(graph, x)["node"]) < 1e-5
    assert told[-1] == ("tuning convolutions", 1, 1)
    (entry,) = (json.loads(path.read_text()) for path in tuning_folder.iterdir())
    assert entry["device"].startswith(backend) and entry["winner"] in entry["choices"]
    monkeypatch.setattr(tuning, "fastest", never)
    convloom.Session(model, backend, tune=True).close()
