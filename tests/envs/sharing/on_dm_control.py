"""The tasks of dm_control's suite share workers, and anything of the user's in one keeps them apart."""

import functools

import envring
import gymnasium as gym
import numpy as np
import pytest
import shimmy
from compare import assert_same, play_gymnasium
from dm_control import suite
from dm_control.suite.wrappers import action_noise
from helpers import worker_pids

pytestmark = pytest.mark.filterwarnings("ignore:envring has run some env functions")
N = 2 * envring._core.usable_cores() + 1


def task(domain="walker", name="walk", change=lambda env: env, **task_kwargs):
    return shimmy.DmControlCompatibilityV0(change(suite.load(domain, name, {"time_limit": 0.2, **task_kwargs})))


def test_shared_workers_give_the_bits_of_a_process_each(own):
    ours, theirs = own(envring.AsyncVectorEnv([task] * N, context="fork")), own(gym.vector.AsyncVectorEnv([task] * N))
    assert len(worker_pids(ours)) < N and play_gymnasium(ours, theirs, 20, seed=1)


def test_they_may_hold_one_dict_of_settings_for_drawing(own):
    envs = own(envring.make_vec("dm_control/reacher-easy-v0", N, render_kwargs={"height": 32, "width": 32}))
    assert len(worker_pids(envs)) < N


def with_its_own_reward(env):
    env.task.get_reward = lambda physics: np.random.random()
    return env


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(task, change=with_its_own_reward),
        functools.partial(task, change=action_noise.Wrapper),
        functools.partial(task, random=np.random.RandomState(0)),
    ],
)
def test_these_get_a_process_each(own, make):
    assert len(worker_pids(own(envring.AsyncVectorEnv([make] * N, context="fork")))) == N


def test_no_task_draws_from_the_global_stream():
    before = np.random.get_state()
    for domain, name in suite.ALL_TASKS:
        if name != "escape":  # it needs OpenGL, and draws its terrain as the others do
            with task(domain, name) as env:
                env.reset(seed=0)
                env.step(env.action_space.sample())
    assert_same(np.random.get_state(), before)
