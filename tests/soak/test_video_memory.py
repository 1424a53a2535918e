"""Recording takes constant memory. ENVRING_SOAK=full runs the full lengths."""

import os

import numpy as np
import psutil
import pytest
from envring.sb3 import VecVideoRecorder, make_vec_env
from helpers import descendants, soak_count
from video import Painted

pytestmark = pytest.mark.timeout(1800)


def usage():
    processes = [psutil.Process(), *descendants()]
    return np.sum([(process.memory_full_info().pss, process.num_fds()) for process in processes], axis=0)


def assert_flat(envs, is_done):
    """From frame 300, and between the same points of two clips, since an open clip holds a descriptor."""
    envs.reset()
    steps = episodes = 0
    peak = start = None
    while steps < 700 or not is_done(steps, episodes):
        episodes += envs.step(np.zeros(1, int))[2][0]
        steps += 1
        if steps >= 300 and len(envs.recorded_frames) % 100 == 50:
            now = usage()
            start, peak = (now, now) if start is None else (start, np.maximum(peak, now))
    memory, descriptors = peak - start
    print(f"{steps} frames, {episodes} episodes: {memory / 2**20:.1f} MiB and {descriptors} descriptors gained")
    assert memory < 30 << 20 and descriptors == 0


@pytest.mark.slow
def test_lunar_lander_with_a_trigger_that_is_always_true(own):
    envs = make_vec_env("LunarLander-v3", seed=0, vec_env_kwargs={"start_method": "fork"})
    assert_flat(own(VecVideoRecorder(envs, "clips", lambda step: True)), lambda _, episodes: episodes >= soak_count(50))
    assert len(os.listdir("clips")) >= 3


def test_one_very_long_clip(own):
    envs = make_vec_env(Painted, env_kwargs={"size": (400, 600), "fps": 50}, vec_env_kwargs={"start_method": "fork"})
    assert_flat(
        own(VecVideoRecorder(envs, "clips", lambda step: True, 20_000)), lambda steps, _: steps >= soak_count(20_000)
    )
