"""Runs these tests in processes of their own, since their imports register envs and set MuJoCo's callbacks."""

import pytest
from helpers import ROOT, finish, start


@pytest.mark.venv_only
@pytest.mark.parametrize("path", ["families/on_minigrid.py", "sharing/on_dm_control.py"])
def test_the_library(path):
    finish(start(["-m", "pytest", "-q", ROOT / "tests/envs" / path], ROOT), timeout=280)
