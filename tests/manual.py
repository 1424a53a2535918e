"""Finds and runs the code blocks of a manual: today's, or a release's."""

import re

from helpers import ROOT, envring_command, run, run_script

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    """All but those that a comment hands to another test."""
    return re.findall(rf"(?<!-->\n)```{language}\n(.*?)```", text, re.DOTALL)


def runnable(pages):
    """(id, language, code) for the blocks of {name: text}. Ray's need a network of their own."""
    return [
        (f"{page}-{language}-{i}", language, code)
        for page, text in pages.items()
        for language in ("python", "sh", "toml")
        for i, code in enumerate(blocks(text, language))
        if page != "ray"
    ]


TODAYS_BLOCKS = runnable({page.stem: page.read_text() for page in PAGES})


def run_block(language, code, folder, examples, serve):
    if language == "sh":
        (folder / "examples").symlink_to(examples)
        run("bash", "-ec", code)
    elif language == "toml":
        (folder / "config.toml").write_text(code)
        assert "pool " in envring_command("serve", "--check", "config.toml", cwd=folder)[0]
    else:
        if "name=" in code:
            serve()
        assert "Traceback" not in run_script(folder, code)[1]
