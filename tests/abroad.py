"""Envs for an interpreter that has only gym and NumPy. As a program, it plays one in a plain loop."""

import ctypes
import enum
import json
import os
import subprocess
import sys
import time

import gym
import numpy as np

IS_OLD = gym.__version__.startswith("0.21")


class Phase(enum.IntEnum):
    MOVING = 2


class Refused(ValueError):
    pass


class Arm(gym.Env):
    """It is written for gym 0.21. Its first action's element can be an order to misbehave."""

    metadata = {"render.modes": ["rgb_array"], "video.frames_per_second": 20}  # noqa: RUF012
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, length=5, leak=0):
        image, part = gym.spaces.Box(0, 255, (16, 16, 3), np.uint8), gym.spaces.Box(-9, 9, (2,), np.float64)
        rest = gym.spaces.Tuple([gym.spaces.Discrete(9), gym.spaces.MultiBinary(2), gym.spaces.MultiDiscrete([2, 3])])
        self.observation_space = gym.spaces.Dict({"image": image, "place": part, "rest": rest})
        self.length, self.leak, self.leaked, self.gain, self.levels = length, leak, [], 1.0, []
        self.np_random, self.simulator = np.random.RandomState(), simulator()
        self.place, self.steps = np.zeros(2), 0

    def seed(self, seed=None):
        self.np_random = np.random.RandomState(seed)

    def reset(self):
        self.place, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.observe()

    def observe(self):
        rest = self.steps % 9, np.int8(self.place > 0), np.array([1, self.steps % 3])
        return {"image": self.render(), "place": self.place, "rest": rest}

    def step(self, action):
        order = int(action[0])
        if order == 10:
            raise Refused("told to")
        if order == 11:
            ctypes.string_at(0)
        if order == 12:
            time.sleep(99)
        self.leaked.append(b"x" * self.leak)
        self.leaked = self.leaked if self.leak else []
        self.place, self.steps = self.place + self.gain * action / 4 + self.np_random.normal(size=2) / 9, self.steps + 1
        info = {"phase": Phase.MOVING, "seen": {1: (str(action.dtype), [None, b"\0"])}, "success": self.place[0] > 0}
        info.update({"deep": [self.simulator]} if order == 13 else {})
        return self.observe(), np.float32(self.place.sum()), self.steps >= self.length, info

    def render(self, mode="rgb_array"):
        assert mode == "rgb_array"
        return np.full((16, 16, 3), int(abs(self.place[0]) * 99) % 256, np.uint8)

    def harder(self, by=1):
        self.levels.append(by)
        return np.array(self.levels)

    def surroundings(self):
        return sys.version_info[:2], sys.path, dict(os.environ), sorted(sys.modules)

    def start_a_program(self):
        return subprocess.Popen(["sleep", "99"]).pid

    def close(self):
        with open("closed", "a") as file:
            file.write("x")


def simulator():
    members = {"masses": np.ones(2), "double": lambda _, value: 2 * value, "look_up": {}.__getitem__}
    return type("Simulator", (), members)()


class Saving(Arm):
    def envring_save(self):
        return self.place, self.steps

    def envring_load(self, state):
        self.place, self.steps = state


def arm(limit=None, saves=False, **keywords):
    env = (Saving if saves else Arm)(**keywords)
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def swallowing():
    return type("Swallowing", (Arm,), {"reset": lambda self, **_: Arm.reset(self)})()


def spaceless():
    return type("Bare", (), {"step": None, "reset": lambda _: 0})()


def digest(value):
    """Every bit of it, as JSON can hold it."""
    if isinstance(value, dict):
        return {str(key): digest(item) for key, item in sorted(value.items())}
    if isinstance(value, (list, tuple)):
        return [digest(item) for item in value]
    return repr(value) if isinstance(value, (bytes, str, type(None))) else np.float64(value).tobytes().hex()


def play(name, seed, actions, **keywords):
    """What a vector env with same-step autoreset gives: (observation, reward, terminated, truncated)."""
    env, steps = gym.make(name) if "-v" in name else arm(**keywords), []
    is_old = IS_OLD or "-v" not in name

    def reset(seed=None):
        if is_old and seed is not None:
            env.seed(seed)
        return env.reset() if is_old else env.reset(seed=seed)[0]

    steps.append(reset(seed))
    for action in actions:
        observation, reward, *ends, info = env.step(np.array(action, env.action_space.dtype)[()])
        if is_old:
            is_cut = info.get("TimeLimit.truncated", False)
            ends = [ends[0] and not is_cut, is_cut]
        steps.append((reset() if any(ends) else observation, reward, *ends))
    return steps


if __name__ == "__main__":
    *arguments, keywords = json.loads(sys.argv[1])
    print(json.dumps(digest(play(*arguments, **keywords))))
