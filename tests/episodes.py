"""Envs for lists of episodes, and the serial loop that evaluate() must equal."""

import copy
import ctypes
import os
import time
import zlib
from pathlib import Path

import envring
import gymnasium as gym
import numpy as np
from compare import assert_same
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from uneven import Jittery


class Errand(gym.Env):
    """Its options give its length, and a mishap: what happens, at which step, and a file that makes it happen once."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, task=0, diary=None, delay=0):
        time.sleep(delay)
        self.task, self.diary, self.steps_taken = task, diary, 0
        self.write("made")

    def write(self, event):
        if self.diary:
            with open(self.diary, "a") as file:
                print(event, self.task, file=file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.options, self.steps = options or {}, 0
        self.length = self.options.get("length", self.np_random.integers(1, 9))
        return self.observe(), {"task": self.task}

    def observe(self):
        what, step, once = self.options.get("mishap", (None, None, None))
        if step == self.steps and not (once and os.path.exists(once)):
            if once:
                Path(once).touch()
            {"raise": lambda: 1 / 0, "segfault": lambda: ctypes.string_at(0), "hang": lambda: time.sleep(99)}[what]()
        return np.array([self.task, self.steps, self.np_random.random()])

    def step(self, action):
        time.sleep(self.options.get("delay", 0))
        self.steps, self.steps_taken = self.steps + 1, self.steps_taken + 1
        reward = self.task + self.np_random.random() + float(action.sum())
        return self.observe(), reward, self.steps >= self.length, False, {"success": self.steps == 4}

    def skip(self):
        self.steps_taken += 100

    def describe(self, *args, **kwargs):
        return self.task, args, kwargs

    def close(self):
        self.write("closed")


def chunked_errand(task=0, chunking=envring.ActionChunks):
    return chunking(Jittery(Errand(task)), 2, 2)


def action_for(space, observation, index, step):
    space.seed(zlib.crc32(repr((observation, index, step)).encode()))
    return space.sample()


def policy_for(envs):
    """Each action is drawn from a seed that its observation, its episode and its step give."""
    space = copy.deepcopy(envs.single_action_space)

    def policy(observations, episodes):
        rows = iterate(batch_space(envs.single_observation_space, len(episodes)), observations)
        actions = [action_for(space, row, one.index, one.step) for row, one in zip(rows, episodes, strict=True)]
        return concatenate(space, actions, create_empty_array(space, len(actions)))

    return policy


def as_a_row(space, observation):
    return next(iter(iterate(batch_space(space, 1), concatenate(space, [observation], create_empty_array(space, 1)))))


def assert_as_in_a_loop(episodes, env_fns, seeds, options=None, most=np.inf):
    """`episodes` were kept, and played by policy_for(). Each gets a new env here."""
    assert [(one.index, one.seed, one.error) for one in episodes] == [(*pair, None) for pair in enumerate(seeds)]
    for index, (episode, env_fn) in enumerate(zip(episodes, env_fns, strict=True)):
        env = env_fn()
        space, actions, rewards, total, ends = copy.deepcopy(env.action_space), [], [], 0.0, [False, False]
        observation, info = env.reset(seed=seeds[index], options=options and options[index])
        observations, infos = [as_a_row(env.observation_space, observation)], [info]
        while not any(ends):
            actions.append(as_a_row(space, action_for(space, observations[-1], index, len(actions))))
            observation, reward, *ends, info = env.step(actions[-1])
            observations.append(as_a_row(env.observation_space, observation))
            rewards, total, infos = [*rewards, float(reward)], total + float(reward), [*infos, info]
            ends[1] = ends[1] or len(actions) == most
        for kept, values, space in (
            (episode.observations, observations, env.observation_space),
            (episode.actions, actions, env.action_space),
        ):
            assert_same(list(iterate(batch_space(space, len(values)), kept)), values, exact_types=False)
        assert_same((episode.rewards, episode.infos, episode.info), (np.array(rewards), infos, info))
        assert (episode.total_reward, episode.length, [episode.terminated, episode.truncated]) == (
            total,
            len(actions),
            ends,
        )
        env.close()


class PlainChunks(gym.Wrapper):
    """What ActionChunks must equal, with every observation made."""

    def __init__(self, env, size, history=None):
        super().__init__(env)
        self.size, self.history, self.action_space = size, history, batch_space(env.action_space, size)
        if history:
            self.observation_space = batch_space(env.observation_space, history)

    def observe(self):
        if not self.history:
            return self.seen[-1]
        space = self.env.observation_space
        return concatenate(space, self.seen[-self.history :], create_empty_array(space, self.history))

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        self.seen = [copy.deepcopy(observation)] * (self.history or 1)
        return self.observe(), info

    def step(self, chunk):
        rewards, total, infos = np.zeros(self.size), 0, []
        for count, action in enumerate(iterate(self.action_space, chunk), 1):
            observation, reward, *ends, info = self.env.step(action)
            self.seen = [*self.seen[1:], copy.deepcopy(observation)]
            rewards[count - 1], total, infos = reward, total + reward, [*infos, info]
            if any(ends):
                break
        more = {"chunk_success": any(one["success"] for one in infos)} if "success" in info else {}
        return self.observe(), total, *ends, {**info, "chunk_steps": count, "chunk_rewards": rewards, **more}
