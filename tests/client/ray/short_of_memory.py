"""Ray's memory monitor kills a pool's actor. test_ray.py runs this where loopback is the only network."""

import envring.ray
import numpy as np
import pytest
import ray
from ray._common.utils import get_system_memory
from ray._private.utils import get_used_memory
from toy_envs import Faulty

BALLAST = 3 << 30


@pytest.fixture(autouse=True)
def no_server_is_left():
    """The node's servers end with the namespace."""


def test_the_monitors_kill_is_a_loss():
    # Ray and the pool stay below it, and the ballast goes past it.
    threshold = (get_used_memory() + BALLAST) / get_system_memory()
    settings = {"memory_usage_threshold": threshold, "memory_monitor_refresh_ms": 100}
    ray.init("local", num_cpus=1, object_store_memory=80 << 20, include_dashboard=False, _system_config=settings)
    try:
        envs = envring.ray.make_vec(Faulty, 2, length=10**9, delay=0.01, on_failure="restart")
        envs.reset()
        envs.call("evaluate", lambda env: setattr(env, "leak", BALLAST // 64))
        with pytest.warns(RuntimeWarning, match="restarted a pool.*memory"):
            assert any(envs.step(np.zeros(2, int))[3].all() for _ in range(80))
        envs.step(np.zeros(2, int))
        assert envs.step(np.zeros(2, int))[1].tolist() == [1, 1]
        envs.close()
    finally:
        ray.shutdown()
