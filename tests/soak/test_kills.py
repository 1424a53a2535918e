"""Workers and trainers are killed at random moments: no hang, and no torn or stale row."""

import os
import random
import signal
import threading
import time

import envring
import numpy as np
import pytest
from helpers import PROBE_ENV, SEED, resources, soak_count, wait_until, worker_pids
from toy_envs import Faulty

pytestmark = [pytest.mark.timeout(1800), pytest.mark.filterwarnings("ignore:restarted a worker")]
# Both observe (steps, a draw made at reset, steps), and pay `steps`.
ENVS = pytest.mark.parametrize("env", [Faulty, PROBE_ENV])


def step_and_check(envs, last):
    """Returns the observations, and which episodes a restart has cut."""
    obs, rewards, terminated, truncated, info = envs.step(np.zeros(envs.num_envs, int))
    for env in range(envs.num_envs):
        ended = terminated[env] or truncated[env]
        steps = last[env, 0] + (not truncated[env])
        assert list(info["final_obs"][env] if ended else obs[env]) == [steps, last[env, 1], steps]
        assert rewards[env] == (0 if truncated[env] else steps)
        assert not ended or (obs[env, 0] == obs[env, 2] == 0 and obs[env, 1] != last[env, 1])
        assert not truncated[env] or "SIGKILL" in info["final_info"]["envring.failure"][env]
    return obs, truncated


@ENVS
def test_kills_of_workers(own, env):
    chance = random.Random(SEED)
    envs = own(envring.make_vec(env, 6, autoreset_mode="SameStep", workers=3, on_failure="restart"))
    obs, _ = envs.reset(seed=0)
    kills = soak_count(1000)
    for _ in range(kills):
        obs, _ = step_and_check(envs, obs)
        victim = chance.choice(envs.stats()["workers"])
        killer = threading.Timer(chance.random() * 0.003, os.kill, (victim["pid"], signal.SIGKILL))
        killer.start()
        cut = np.zeros(6, bool)
        while not cut.any():
            obs, cut = step_and_check(envs, obs)
        killer.join()
        assert list(np.flatnonzero(cut)) == victim["envs"]
    assert sum(worker["restarts"] for worker in envs.stats()["workers"]) == kills


@ENVS
def test_kills_of_the_trainer_of_a_named_pool(serve, env):
    chance = random.Random(SEED)
    daemon = serve()
    envs = envring.make_vec(env, 6, workers=3, name="kept")
    pids, before = worker_pids(envs), resources(daemon.process.pid)
    envs.close()

    def train(steps):
        envs = envring.attach("kept", autoreset_mode="SameStep")
        obs, _ = envs.reset()
        for _ in range(steps):
            obs, cut = step_and_check(envs, obs)
            assert not cut.any()
        return envs

    for _ in range(soak_count(1000)):
        if (trainer := os.fork()) == 0:
            try:
                train(10**9)
            finally:
                os._exit(1)
        time.sleep(chance.random() * 0.04)
        os.kill(trainer, signal.SIGKILL)
        assert os.waitpid(trainer, 0)[1] == signal.SIGKILL
        train(7).close()
    envs = train(7)
    assert worker_pids(envs) == pids
    wait_until(lambda: resources(daemon.process.pid) == before)
    envs.close()
