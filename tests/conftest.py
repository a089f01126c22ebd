import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real photos, models and suites."""
    if not os.environ.get("CONVLOOM_DATA"):
        pytest.skip("CONVLOOM_DATA does not name the folder of real data")
    return Path(os.environ["CONVLOOM_DATA"]).expanduser().resolve()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def _refuse_skip(config, report):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (and --no-skips is set)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _refuse_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _refuse_skip(collector.config, (yield))
