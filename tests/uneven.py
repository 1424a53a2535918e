"""Envs that go at uneven speeds, and a pace that runs them ahead whatever the times say."""

import contextlib
import copy
import random
import time
import zlib
from unittest import mock

import envring
import gymnasium as gym
import numpy as np
from compare import assert_same
from envring._rollouts.ahead import Ahead
from envring._rollouts.pace import Pace
from gymnasium.spaces import flatten
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from toy_envs import Sampled


class Jittery(gym.Wrapper):
    """Its delays follow no seed."""

    def __init__(self, env, most=0.001):
        super().__init__(env)
        self.most, self.chance = most, random.Random()

    def reset(self, **keywords):
        time.sleep(5 * self.most * self.chance.random())
        return self.env.reset(**keywords)

    def step(self, action):
        time.sleep(self.most * self.chance.random() ** 3)
        return self.env.step(action)


class Paid(gym.Wrapper):
    """Makes the rewards depend on the actions, and offers masks."""

    bonus = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, type(reward)(reward + self.bonus + flatten(self.action_space, action).sum()), *rest

    def action_masks(self):
        space = self.action_space
        size = 2 * space.n if isinstance(space, gym.spaces.MultiBinary) else gym.spaces.flatdim(space)
        return (self.np_random.random(size) < 0.7) | (np.arange(size) % 2 == 0)


def uneven_env():
    box = gym.spaces.Box(-1, 1, (3,))
    return Jittery(Paid(Sampled(box, gym.spaces.Discrete(4), (np.float32(0.1),) * 4 + (0.3,))), 0.005)


@contextlib.contextmanager
def hurried(ways=((1000, 0.0),), seed=0):
    """Each stretch is one of `ways`. Gives a list with how far apart the envs were at each step that ran ahead."""
    chance, leads, receive_all = random.Random(seed), [], Ahead.receive_all

    def noting(self, *args):
        results = receive_all(self, *args)
        leads.extend([max(self._at) - min(self._at)] * (self.steps > 1))
        return results

    with (
        mock.patch.object(Pace, "_choose", lambda *_: chance.choice(ways)),
        mock.patch.object(Ahead, "receive_all", noting),
    ):
        yield leads


MIXED = ((1000, 0.0), (7, 0.0), (5, 0.5), (2, None))


def collected_in_lockstep(envs, policy, observations, steps):
    """For each step: the observations, the policy's answer, step()'s other results, and the final observations."""
    mode, rows = envs.metadata["autoreset_mode"].value, []
    for step in range(steps):
        answer = policy(observations, np.full(envs.num_envs, step))
        new, *outcome, infos = envs.step(answer[0])
        ended = outcome[1] | outcome[2]
        each = infos.get("final_obs") if mode == "SameStep" else list(iterate(envs.observation_space, new))
        rows.append(
            (observations, answer, outcome, infos, {(step, int(env)): each[env] for env in np.flatnonzero(ended)})
        )
        observations = envs.reset(options={"reset_mask": ended})[0] if mode == "Disabled" and ended.any() else new
    return rows, observations


def policy_for(envs):
    """Each action is drawn from a seed that its row and its step give."""
    space = copy.deepcopy(envs.single_action_space)

    def policy(observations, steps):
        rows = zip(iterate(envs.observation_space, observations), steps.tolist(), strict=True)
        seeds = np.array([zlib.crc32(repr(row).encode()) for row in rows])
        actions = [(space.seed(int(seed)), space.sample())[1] for seed in seeds]
        return concatenate(space, actions, create_empty_array(space, len(seeds))), {"seeds": seeds}

    return policy


def at(table, step):
    if isinstance(table, dict):
        return {key: at(part, step) for key, part in table.items()}
    if isinstance(table, tuple):
        return tuple(at(part, step) for part in table)
    return tuple(table[step]) if table.dtype == object else table[step]


def assert_collects_as_a_loop(ours, theirs, steps=25):
    observations, expected, policy = ours.reset(seed=1)[0], theirs.reset(seed=1)[0], policy_for(theirs)
    for _ in range(2):
        rollout = envring.collect(ours, policy, observations, steps)
        rows, expected = collected_in_lockstep(theirs, policy, expected, steps)
        for step, row in enumerate(rows):
            outcome = [at(part, step) for part in (rollout.rewards, rollout.terminated, rollout.truncated)]
            answer = at(rollout.actions, step), at(rollout.extras, step)
            assert_same((at(rollout.observations, step), answer, outcome, rollout.infos[step]), row[:4])
        finals = {place: final for row in rows for place, final in row[4].items()}
        assert_same(rollout.final_observations, finals, exact_types=False)
        assert_same((at(rollout.observations, steps), observations := rollout.last_observations), (expected,) * 2)
    assert_same(ours.step(actions := policy(expected, np.zeros(ours.num_envs))[0]), theirs.step(actions))
