"""A rollout needs its own size and a constant, and leaves nothing behind."""

import gc
import tracemalloc

import envring
import numpy as np
import psutil
import pytest
from envring._rollouts import ahead
from envring.sb3 import A2C, SubprocVecEnv
from gymnasium import spaces
from helpers import resources, soak_count
from stable_baselines3.common.logger import Logger
from toy_envs import Sampled
from uneven import Jittery, hurried

BOX = spaces.Box(-1, 1, (2000,))


def test_a_slow_env_does_not_double_the_memory(own, monkeypatch):
    monkeypatch.setattr(ahead, "_MOST_BYTES", most := 1 << 20)
    envs = own(envring.AsyncVectorEnv([lambda most=most: Jittery(Sampled(BOX), most) for most in (0, 0, 0, 0.002)]))
    observations = envs.reset(seed=0)[0]
    with hurried() as leads:
        tracemalloc.start()
        rollout = envring.collect(envs, lambda _, steps: steps % 2, observations, 500)
        size, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert max(leads) > 20 and size > rollout.observations.nbytes > 15 * most and peak < size + 2 * most


def collecting(own):
    envs = own(envring.AsyncVectorEnv([lambda: Sampled(BOX, infos=({"seen": np.zeros(9)},))] * 4))
    observations = envs.reset(seed=0)[0]
    return lambda: envring.collect(envs, lambda _, steps: (steps % 2, steps), observations, 16)


def learning(own):
    model = A2C("MlpPolicy", own(SubprocVecEnv([lambda: Sampled(BOX)] * 4)), n_steps=16)
    model.set_logger(Logger(None, []))
    return lambda: model.learn(64, reset_num_timesteps=False)


@pytest.mark.parametrize("make", [collecting, learning])
def test_memory_is_flat(own, make):
    def measure(rollouts):
        for _ in range(rollouts):
            roll()
        gc.collect()
        return psutil.Process().memory_info().rss, len(gc.get_objects()), resources()["fds"]

    roll = make(own)
    with hurried() as leads:
        before, after = measure(30), measure(max(100, soak_count(1000)))
    print(f"grew by {after[0] - before[0]} bytes and {after[1] - before[1]} objects")
    assert leads and after[0] - before[0] < 8 << 20 and after[1] - before[1] < 50 and after[2] == before[2]
