import sys

import pytest
from helpers import ROOT, run


@pytest.mark.timeout(700)
def test_a_cluster_of_two_nodes():
    cases = ROOT / "tests/ray/on_a_cluster.py"
    run(
        ROOT / "scripts/isolated",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        cases,
        timeout=660,
    )
