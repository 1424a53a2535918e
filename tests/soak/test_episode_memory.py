"""Episodes, their clips and rebuilds leave nothing behind, in the trainer or in a worker."""

import functools
import gc

import envring
import gymnasium as gym
import numpy as np
import psutil
import pytest
from episodes import Errand
from helpers import resources, soak_count, worker_pids
from video import Painted


def hopper():
    env = gym.make("Hopper-v5", render_mode="rgb_array", width=32, height=32, max_episode_steps=3)
    return envring.ActionChunks(gym.wrappers.AddRenderObservation(env), 4, 2)


def run(envs, count, **keywords):
    def policy(_, episodes):
        return np.zeros((len(episodes), *envs.single_action_space.shape), envs.single_action_space.dtype)

    episodes = envring.evaluate(envs, policy, range(count), min_envs=1, progress=False, **keywords)
    assert not any(episode.error for episode in episodes)


def rebuild(envs, count):
    for task in range(count):
        envs.rebuild(functools.partial(gym.make, "Hopper-v5", ctrl_cost_weight=task / 100), task % 2)
        run(envs, 2, max_steps=3)


@pytest.mark.parametrize(
    ("env", "work", "count"),
    [
        (Errand, run, 10_000),
        (hopper, functools.partial(run, env_fns=hopper), 500),
        ("Hopper-v5", rebuild, 500),
        (Painted, functools.partial(run, video_folder="clips", video_when=lambda _: False), 500),
    ],
    ids=["episodes", "tasks", "rebuilds", "clips"],
)
def test_memory_and_descriptors_are_flat(own, env, work, count):
    def measure(count):
        work(envs, count)
        gc.collect()
        return [(psutil.Process(pid).memory_info().rss, resources(pid)["fds"]) for pid in (None, *worker_pids(envs))]

    envs = own(envring.make_vec(env, 2, on_failure="restart"))
    grown = -np.subtract(measure(12), measure(soak_count(count)))
    print(f"the trainer and the workers grew by these bytes and descriptors: {grown.tolist()}")
    assert max(grown[:, 0]) < 16 << 20 and not grown[:, 1].any()
