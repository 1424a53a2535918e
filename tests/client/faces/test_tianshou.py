"""envring.tianshou.SubprocVectorEnv beside Tianshou's own."""

import contextlib
import functools
import multiprocessing
import runpy

import gymnasium as gym
import numpy as np
import own_envs
import pytest
import teams
import tianshou.env
import torch
from compare import assert_same
from envring.tianshou import SubprocVectorEnv
from helpers import ROOT


@pytest.fixture
def pair():
    """pair(env_fns) gives ours and Tianshou's."""
    with contextlib.ExitStack() as stack:
        classes = (SubprocVectorEnv, tianshou.env.SubprocVectorEnv)
        yield lambda *given, **keywords: [
            stack.enter_context(contextlib.closing(cls(*given, **keywords))) for cls in classes
        ]


def turn_based():
    return tianshou.env.PettingZooEnv(teams.simple_spread_v4.env(max_cycles=3))


class Bare(gym.Env):
    """It has no spaces, a reward that is a list, and a keyword of its own in reset()."""

    def reset(self, seed=None, options=None, size=1):
        self.size = size
        return np.ones(size), {}

    def step(self, action):
        self.size += int(action)
        return np.ones(self.size), [self.size, 0.5], self.size > 4, False, {}


@pytest.mark.parametrize(
    ("make", "backend"),
    [
        (functools.partial(gym.make, "HalfCheetah-v5", max_episode_steps=9), "native"),
        (functools.partial(gym.make, "InvertedPendulum-v5"), "native"),
        (functools.partial(gym.make, "FrozenLake-v1"), "native"),
        (functools.partial(gym.make, "LunarLander-v3", max_episode_steps=9), "native"),
        (own_envs.Speller, "python"),
        (turn_based, "python"),
    ],
)
def test_steps_and_resets_by_ids_are_the_same(pair, make, backend):
    ours, theirs = both = pair([make] * 4)
    assert ours.backend == backend and len(ours) == 4 and not ours.is_async
    assert_same(*(envs.seed(3) for envs in both))
    spaces = theirs.action_space
    if make is not turn_based:  # whose own seed() leaves its spaces unseeded
        assert_same(*([space.sample() for space in envs.action_space] for envs in both))
    assert_same(*(envs.reset() for envs in both))
    rng = np.random.default_rng(0)
    for number in range(60):
        ids = rng.permutation(4)[: rng.integers(1, 5)].tolist() if number % 2 else None
        actions = np.array([spaces[env].sample() for env in ids or range(4)])
        assert_same(ours.step(actions, ids), expected := theirs.step(actions, ids), f"step {number}")
        if ended := [info["env_id"] for info in expected[4][expected[2] | expected[3]]]:
            assert_same(*(envs.reset(ended, **({"seed": number} if number % 3 else {})) for envs in both))


def test_an_env_with_no_spaces_is_taken(pair):
    both = pair([Bare] * 2)
    assert_same(*(envs.reset(size=2) for envs in both))
    assert_same(*(envs.step([1, 3]) for envs in both))
    assert both[0].observation_space == [None, None]


def test_attributes_are_the_same_and_the_envs_stay_native(pair):
    ours, _ = both = pair([lambda: gym.make("CartPole-v1")] * 3, share_memory=True)
    for envs in both:
        envs.reset(seed=1)
        envs.set_env_attr("force_mag", 2.0, [2, 0])
    for name in ("force_mag", "missing", "metadata", "observation_space"):
        assert_same(*(envs.get_env_attr(name, [1, -1]) for envs in both))
    assert_same(*(envs.step(np.ones(3, int)) for envs in both))
    assert "threads of one Python worker" in ours.explain() and ours.backend == "native"
    with pytest.raises(TypeError, match="unexpected keyword argument 'size'"):
        ours.reset(size=2)


class Gated(gym.Wrapper):
    def __init__(self, gate):
        super().__init__(gym.make("CartPole-v1"))
        self.gate = gate

    def step(self, action):
        assert self.gate is None or self.gate.wait(60)
        return super().step(action)


@pytest.mark.parametrize("keywords", [{"wait_num": 2}, {"timeout": 0.01}])
def test_a_slow_env_holds_up_no_step_and_no_reset(keywords):
    gate = multiprocessing.Event()
    with contextlib.closing(SubprocVectorEnv([lambda: Gated(gate), *[lambda: Gated(None)] * 2], **keywords)) as envs:
        envs.reset(seed=0)
        arrived = [info["env_id"] for info in envs.step([0, 0, 0])[4]]
        while len(arrived) < 2:
            arrived += [info["env_id"] for info in envs.step(None)[4]]
        assert (sorted(arrived), envs.waiting_id, envs.ready_id) == ([1, 2], [0], [1, 2])
        assert len(envs.reset([2])[0]) == 1 and envs.get_env_attr("gate", 1) == [None]
        with pytest.raises(AssertionError, match="stepping"):
            envs.step([0], [0])
        gate.set()
        assert [info["env_id"] for info in envs.step(None, envs.waiting_id)[4]] == [0]


def test_a_call_that_moves_native_envs_loses_no_step_that_is_under_way(pair):
    ours, theirs = pair([lambda: gym.make("Ant-v5")] * 2, wait_num=1)
    ours.reset(seed=0), theirs.reset(seed=0)
    expected = theirs.step(np.ones((1, 8)), [1])
    ours._pool.send_actions(np.ones((1, 8)), [1], iter)
    ours._note_who_waits()
    ours.set_env_attr("label", own_envs.Level.HARD, 0)
    assert_same(ours.step(None), expected)


def test_a_pettingzoo_env_is_shown_the_way():
    with pytest.raises(TypeError, match="ParallelVectorEnv"):
        SubprocVectorEnv([teams.spread])


@pytest.mark.slow
def test_ppo_ends_with_the_same_weights():
    train = runpy.run_path(ROOT / "examples/trainers/tianshou_ppo.py")["train"]
    ours, theirs = (train(cls, 4096).state_dict() for cls in (SubprocVectorEnv, tianshou.env.SubprocVectorEnv))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert any(
        not torch.equal(ours[name], weights) for name, weights in train(SubprocVectorEnv, 2048).state_dict().items()
    )
