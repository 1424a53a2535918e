"""Runs under_jit.py in processes of their own, since JAX's threads would be in every later fork of this one."""

import pytest
from helpers import ROOT, finish, run_script, slow, start


@pytest.mark.timeout(600)
@pytest.mark.parametrize("folder", ["", slow("build/old-jax")], ids=["newest", "oldest"])
def test_under_jit(folder):
    variables = {"PYTHONPATH": str(ROOT / folder), "EXPECTED_JAX": "0.6.2"} if folder else {}
    finish(start(["-m", "pytest", "-q", ROOT / "tests/client/compiled/under_jit.py"], ROOT, variables), timeout=580)


def test_envring_needs_neither_jax_nor_torch(tmp_path):
    script = """
        import sys
        sys.modules.update(jax=None, torch=None)
        import envring
        envring.make_vec("CartPole-v1", 2).reset()
        """
    run_script(tmp_path, script)
