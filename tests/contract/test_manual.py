import runpy
from pathlib import Path


def test_the_manuals_tables_are_those_of_the_contract():
    tables = runpy.run_path(Path(__file__).parents[2] / "docs/tables.py")
    page = tables["PAGE"].read_text(encoding="utf-8")
    assert "| 0x000 | `identity` |" in page
    assert page == tables["current_page"](), "run python docs/tables.py"
