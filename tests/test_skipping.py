"""conftest.py's rule on tests that lack a package."""

from pathlib import Path

import pytest

TESTS = """
def test_lacks_an_extra():
    import absent_extra

def test_lacks_something_else():
    import absent_module
"""


@pytest.mark.parametrize(
    ("flags", "outcomes"),
    [([], {"skipped": 1, "failed": 1}), (["--no-skips"], {"failed": 2})],
)
def test_only_a_missing_extra_skips(pytester, flags, outcomes):
    rules = Path(__file__).with_name("conftest.py").read_text("utf-8")
    pytester.makeconftest(rules + '\nEXTRAS["absent_extra"] = "absent"\n')
    pytester.makepyfile(TESTS)
    pytester.runpytest_subprocess(*flags).assert_outcomes(**outcomes)
