"""The tables that scripts write are those of the code."""

import re
import runpy

from support import manual
from support.manual import ROOT

from convloom import zoo


def test_the_generated_tables_are_current():
    for path, text in runpy.run_path(ROOT / "docs/tables.py")["current_pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/tables.py"


def test_the_tables_of_operators_are_filled():
    rows = dict(re.findall(r"^\| (.+?) \| (.+) \|$", manual.source("docs/operators.md"), re.M))
    assert "Conv" in rows["the accelerator"] and "TopK" not in rows["the accelerator"]
    assert "CONV_2D" in rows["TFLite"] and len(rows["ONNX, PyTorch"].split()) >= 50


def test_each_zoo_network_is_listed():
    assert set(zoo.NAMES) <= set(re.findall(r"[\w-]+", manual.source("docs/models.md")))
