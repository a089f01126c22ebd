"""The scaling benchmark's measuring helper and its jobs, at sizes that take no time."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module


def test_only_the_work_is_measured(benchmark):
    def prepare(size, folder):
        np.ones(4 * size, np.uint8)
        return lambda: np.ones(size, np.uint8)

    growth = benchmark("growth")
    cost = growth._cost(growth.Case("filling", "bytes", 0, prepare), 50_000_000)
    assert 45e6 < cost["bytes"] < 60e6 and cost["seconds"] > 0


def test_each_job_runs(benchmark, tmp_path):
    for name, case in benchmark("scaling").CASES.items():
        assert case.prepare(4, tmp_path)(), name
