"""Every link, anchor and named file of the manual exists."""

import os
import re

import pytest
from support import manual
from support.manual import EXAMPLE_PAGES, PAGES, ROOT

FOLDERS = "api|backends|compiler|contract|graph|importers|quantize|runtime|simulation|training"


@pytest.mark.parametrize("page", PAGES + EXAMPLE_PAGES)
def test_links_and_anchors_resolve(page):
    broken = []
    for link in manual.links(page):
        name, _, anchor = link.partition("#")
        target = os.path.relpath((ROOT / page).parent / name, ROOT) if name else page
        if not link.startswith("https://") and not (
            (ROOT / target).exists() and (not anchor or anchor in manual.anchors(target))
        ):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_the_projects_files_that_a_page_names_exist(page):
    words = [word for span in manual.code_spans(page) for word in span.split()]
    named = [
        *(word for word in words if re.match(r"(\.ci|benchmarks|docs|examples|src|tests)/", word)),
        *(f"src/convloom/{word}" for word in words if re.match(f"({FOLDERS})/.", word)),
    ]
    assert [path for path in named if not list(ROOT.glob(path.rstrip("/")))] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[^)#]+)\)", manual.section("README.md", "Manual"))
    assert sorted(listed) == PAGES[1:]


def test_every_picture_is_shown():
    shown = {(ROOT / page).parent / link for page in PAGES for link in manual.links(page)}
    assert set(ROOT.glob("docs/images/*")) <= shown
