"""Envs that go at uneven speeds, and a pace that runs them ahead whatever the times say."""

import contextlib
import random
import time
from unittest import mock

import gymnasium as gym
import numpy as np
from envring._rollouts.ahead import Ahead
from envring._rollouts.pace import Pace
from gymnasium.spaces import flatten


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
        each = (
            infos.get("final_obs")
            if mode == "SameStep"
            else list(gym.vector.utils.iterate(envs.observation_space, new))
        )
        rows.append(
            (observations, answer, outcome, infos, {(step, int(env)): each[env] for env in np.flatnonzero(ended)})
        )
        observations = envs.reset(options={"reset_mask": ended})[0] if mode == "Disabled" and ended.any() else new
    return rows, observations
