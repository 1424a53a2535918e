"""The manual's snippets run, and its links lead somewhere."""

import re

import pytest
from helpers import ROOT, envring_command, run, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LENGTHY = re.compile(r"stable_baselines3|envring.sb3|rl_zoo3|tianshou|shimmy|envring (bench|doctor)")


def snippets(language):
    """All but those that a comment hands to another test. tests/ray runs Ray's, and tests/install those in C++."""
    return [
        pytest.param(code, id=f"{page.stem}-{i}", marks=[pytest.mark.slow] * bool(LENGTHY.search(code)))
        for page in PAGES
        for i, code in enumerate(re.findall(rf"(?<!-->\n)```{language}\n(.*?)```", page.read_text(), re.DOTALL))
        if page.stem != "ray"
    ]


@pytest.mark.parametrize("code", snippets("sh"))
def test_a_shell_snippet_runs(code, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run("bash", "-ec", code)


@pytest.mark.parametrize("code", snippets("python"))
def test_a_python_snippet_runs(code, tmp_path, serve):
    if "name=" in code:
        serve()
    assert "Traceback" not in run_script(tmp_path, code)[1]


@pytest.mark.parametrize("code", snippets("toml"))
def test_a_config_snippet_is_understood(code, tmp_path):
    (tmp_path / "config.toml").write_text(code)
    assert "pool " in envring_command("serve", "--check", "config.toml", cwd=tmp_path)[0]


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
