"""The manual's examples give what it says, and its reference is complete."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import ordcheck as oc

DOCS = Path(__file__).parents[1] / "docs"
FIRST_PAGE = "getting-started.md"
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def run(page, names):
    """Run a page's examples among some names, and return the names that they leave."""
    return run_text(re.sub(r"(?m)^```.*$", "", read(page)), page, names)  # a fence ends the output


def run_text(text, page, names):
    examples, failures = doctest.DocTestParser().get_doctest(text, names, page, page, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
    outcome = runner.run(examples, out=failures.append, clear_globs=False)
    assert outcome.attempted
    assert not outcome.failed, "".join(failures)
    return examples.globs


@pytest.fixture(scope="module")
def first_page():
    plt.switch_backend("agg")
    yield run(FIRST_PAGE, {})
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    sorted(p.name for p in DOCS.glob("*.md") if p.name != FIRST_PAGE and "\n>>> " in read(p.name)),
)
def test_examples_continue_from_the_first_page(page, first_page):
    run(page, first_page)


@pytest.mark.parametrize("name", [n for n in oc.__all__ if ">>> " in getattr(oc, n).__doc__])
def test_docstring_examples_continue_from_the_first_page(name, first_page):
    run_text(getattr(oc, name).__doc__, name, first_page)


def test_reference_lists_every_public_name():
    listed = re.findall(r"^\.\. auto\w+:: (\w+)", read("api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(oc.__all__)
