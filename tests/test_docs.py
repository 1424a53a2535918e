"""The manual's snippets run, and its links lead somewhere."""

import re

import pytest
from helpers import ROOT
from manual import PAGES, TODAYS_BLOCKS, run_block

LENGTHY = re.compile(r"stable_baselines3|envring.sb3|rl_zoo3|tianshou|shimmy|envring (bench|doctor)")


# tests/ray runs Ray's, and tests/install those in C++.
BLOCKS = [
    pytest.param(language, code, id=name, marks=[pytest.mark.slow] * bool(LENGTHY.search(code)))
    for name, language, code in TODAYS_BLOCKS
]


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_snippet_runs(language, code, tmp_path, serve):
    run_block(language, code, tmp_path, ROOT / "examples", serve)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert all((ROOT / path).exists() for path in re.findall(r"<!-- run by (\S+) -->", page.read_text()))
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        if path.startswith("https://"):
            continue
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
