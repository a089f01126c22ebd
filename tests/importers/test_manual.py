import re
import runpy
from pathlib import Path

from convloom import zoo

DOCS = Path(__file__).parents[2] / "docs"


def test_the_manual_lists_each_zoo_network():
    manual = (DOCS / "models.md").read_text("utf-8")
    assert set(zoo.NAMES) <= set(re.findall(r"[\w-]+", manual))


def test_the_table_of_operators_is_that_of_the_code():
    tables = runpy.run_path(DOCS / "operators.py")
    page = tables["PAGE"].read_text(encoding="utf-8")
    assert page == tables["current_page"](), "run python docs/operators.py"
    assert "| convolution | accelerator | yes |" in page and "| LRN | host |" in page
    rows = dict(tables["_tables"]())["formats"][1:]
    assert len(rows) >= 50 and all(any(row[1:]) for row in rows)
