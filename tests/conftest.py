import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real photos, models and suites."""
    if not os.environ.get("CONVLOOM_DATA"):
        pytest.skip("CONVLOOM_DATA does not name the folder of real data")
    return Path(os.environ["CONVLOOM_DATA"]).resolve()
