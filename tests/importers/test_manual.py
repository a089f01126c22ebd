import re
from pathlib import Path

from convloom import zoo
from convloom.importers.onnx.convert import IMPORTERS


def test_the_manual_lists_each_onnx_operator_and_zoo_network():
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    assert {*IMPORTERS, *zoo.NAMES} - set(re.findall(r"[\w-]+", manual)) == set()
