import os
import sys

import pytest
from helpers import ROOT, run


@pytest.mark.slow
@pytest.mark.timeout(700)
@pytest.mark.parametrize("cases", ["on_a_cluster.py", "short_of_memory.py"])
def test_in_a_network_of_its_own(cases):
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}  # for the nodes
    pytest_command = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
    run(ROOT / "scripts/isolated", *pytest_command, ROOT / "tests/client/ray" / cases, env=variables, timeout=660)
