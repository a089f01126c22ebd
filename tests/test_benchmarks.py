"""The benchmarks' measuring helper, their scaling jobs at small sizes, and their tables."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from support import filling, manual


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return import_module


def test_only_the_work_is_measured(benchmark, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    growth = benchmark("growth")
    cost = growth.cost(growth.Case("filling", "bytes", 0, filling.prepare), 50_000_000)
    assert 45e6 < cost["bytes"] < 60e6 and cost["seconds"] > 0


def test_each_job_runs(benchmark, tmp_path_factory):
    scaling = benchmark("scaling")
    for name, case in scaling.CASES.items():
        assert case.prepare(scaling.SMALL, tmp_path_factory.mktemp(name))() is not None, name


def test_each_table_has_a_writer(benchmark):
    for page, writers in benchmark("tables").PAGES.items():
        marked = re.findall(r"<!-- (\w+) -->", manual.source(page))
        assert marked == [table.__name__[1:] for table in writers]


def test_speed_ups_use_the_time_in_the_table_of_frames(benchmark, tmp_path):
    results = {"timed.backends.resnet50": {"1": {"ONNX Runtime": {"milliseconds": 60}}}}
    for board, milliseconds in {"pynq-z2": 40, "zcu102": 20, "kv260": 5}.items():
        results[f"cycles.resnet50.{board}.int8"] = {"milliseconds": milliseconds}
    page = tmp_path / "page.md"
    page.write_text("<!-- speedups -->\n\n| old |\n\n<!-- scaling -->\n\n| kept |\n")
    tables = benchmark("tables")
    tables.rewrite(page, tables.PAGES["docs/benchmarks.md"], results)
    assert page.read_text().endswith("| 1.5x | 3x | 12x |\n\n<!-- scaling -->\n\n| kept |\n")
