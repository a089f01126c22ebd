"""docs/architecture.md describes the tree as it is."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/convloom"
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


def listed(heading, column):
    """The names in one column of the tables under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n#")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("|")]
    return sorted(name for row in rows for name in re.findall("`(.+?)`", row[1 + column]))


def members(folder):
    packages = [path.parent.name for path in folder.glob("*/__init__.py")]
    return sorted(packages + [path.name for path in folder.glob("[a-z]*.py")])


def test_every_package_and_module_has_one_row():
    assert listed("Packages", 0) == members(PACKAGE)


def test_every_step_of_the_compiler_has_one_row():
    assert listed("The compiler", 1) == members(PACKAGE / "compiler")


def test_every_path_exists_and_holds_the_name_that_it_is_said_to():
    mentions = re.findall(r"(?:`(\w+)`\s+(?:in|of)\s+)?`([\w.]+/[\w./-]*)`", PAGE)
    assert len(mentions) > 20
    for name, path in mentions:
        found = [each for each in (PACKAGE / path, ROOT / path) if each.exists()]
        assert found, path
        assert not name or re.search(rf"\b{name}\b", found[0].read_text(encoding="utf-8")), name
