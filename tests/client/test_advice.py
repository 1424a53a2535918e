"""explain() and `envring bench` advise fewer workers for the same envs."""

import pytest
from envring import _core
from envring._pool.advice import on_workers

CORES = _core.usable_cores()


@pytest.mark.parametrize(
    ("workers", "computing", "step", "advised"),
    [(4, 25e-6, 30e-6, CORES), (1, 25e-6, 30e-6, None), (4, 25e-6, 0.004, None), (4, 0.01, 0.01, None)],
    ids=["cheap", "a core each", "waiting", "slow"],
)
def test_only_cheap_envs_that_outnumber_the_cores_gain(workers, computing, step, advised):
    stats = {"workers": [{}] * workers * CORES, "steps_per_second": 500, "window_seconds": 2}
    count, text = on_workers(stats | {"env_cpu_seconds": 1000 * computing, "slowest_env_seconds": step})
    assert count == advised and (f"workers={CORES}" in text) == bool(advised)
