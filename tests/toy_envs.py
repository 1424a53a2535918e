"""Small Python envs that do the odd things that users' envs do."""

import copy
import ctypes
import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# The actions of Faulty.
NOTHING, RAISE, SEGFAULT, ABORT, HANG, EXIT, DAWDLE = range(7)


class Faulty(gym.Env):
    """Observes (steps, a draw made at reset, steps). The steps are there twice so that a torn row shows."""

    observation_space = spaces.Box(0, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(7)

    def __init__(self, length=5, error=None, closed_file=None, leak=0, delay=0):
        self.length, self.error, self.closed_file = length, error, closed_file
        self.leak, self.leaked, self.delay = leak, [], delay
        self.steps, self.draw, self.bonus = 0, 0.0, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.draw = 0, self.np_random.random()
        return self.observe(), {}

    def observe(self):
        return np.array([self.steps, self.draw, self.steps])

    def step(self, action):
        self.misbehave(action)
        self.steps += 1
        return self.observe(), self.steps + self.bonus, self.steps >= self.length, False, {}

    def misbehave(self, action):
        if self.leak:
            self.leaked.append(b"x" * self.leak)
        if action == RAISE:
            raise self.error() if self.error else ZeroDivisionError("told to raise")
        if action == SEGFAULT:
            ctypes.string_at(0)
        if action == ABORT:
            os.abort()
        if action == EXIT:
            sys.exit(3)
        if action == HANG:
            Path("hanging").touch()
        if action in (HANG, DAWDLE) or self.delay:
            time.sleep({HANG: 1000, DAWDLE: 0.3}.get(int(action), self.delay))

    def evaluate(self, function):
        return function(self)

    def close(self):
        if self.closed_file:
            Path(self.closed_file).touch()


class Sampled(gym.Env):
    """Samples its observations, plays back rewards and infos, and reports the action that it got."""

    def __init__(self, observation_space, action_space=None, rewards=(0.0,), infos=({},), transform=None):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space or spaces.Discrete(2)
        self.rewards, self.infos, self.transform = rewards, infos, transform or (lambda obs: obs)
        self.echoes = action_space is not None
        self.observation_space.seed(0)
        self.np_random = np.random.default_rng(0)

    def pick(self, values):
        return copy.deepcopy(values[self.np_random.integers(len(values))])

    def observe(self):
        return self.transform(self.observation_space.sample())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observe(), {**self.pick(self.infos), **({"options": repr(options)} if options else {})}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.2
        info = self.pick(self.infos)
        if self.echoes:
            info["action"] = f"{type(action)} {action!r}"
        return self.observe(), self.pick(self.rewards), bool(terminated), truncated, info


class BitFlip(gym.Env):
    """A goal env, for HER."""

    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (3,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 3)).astype(np.float32)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved, desired, info):
        return -(achieved != desired).any(axis=-1).astype(np.float32)

    def step(self, action):
        self.bits = np.where(action > 0, 1 - self.bits, self.bits)
        self.steps += 1
        reward = float(self.compute_reward(self.bits, self.goal, None))
        return self.observe(), reward, reward == 0, self.steps >= 5, {"is_success": reward == 0}


class Noting(gym.Wrapper):
    def __init__(self, env, note):
        super().__init__(env)
        self.note = note
