"""Envs and wrappers as users write them, each with state in another kind of place."""

import collections
import dataclasses
import enum
import random
import socket

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.box2d.lunar_lander import LunarLander
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

START = np.zeros(3)
NOISE = np.random.default_rng()
resets = 0


class Level(enum.Enum):
    EASY = 1
    HARD = 3


@dataclasses.dataclass(slots=True)
class Purse:
    coins: int = 0


class Wanderer(gym.Env, gym.utils.EzPickle):
    made = 0

    def __init__(self, reach=1.0, settings=None):
        gym.utils.EzPickle.__init__(self)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.action_space = gym.spaces.Discrete(3)
        self.reach, self.settings = reach, settings or {"wind": 0.1}
        self.maze = np.random.default_rng().random((4, 3))  # another one each time that it is made
        self.place, self.level, self.purse = START, Level.EASY, Purse()
        self.trail = collections.deque([0.0], 4)
        total = 0.0

        def tally(more):
            nonlocal total
            total += more
            return total

        self.tally = tally

    def set_level(self, level):
        self.level = level

    def observe(self):
        """Not of its space's dtype."""
        return np.array([*self.place, sum(self.trail), self.maze.sum(), self.made + resets])

    def reset(self, *, seed=None, options=None):
        global resets
        super().reset(seed=seed)
        resets += 1
        type(self).made += 1
        self.place, self.steps = START + self.np_random.random(3), 0
        self.row = self.maze[self.np_random.integers(4)]
        return self.observe(), {}

    def pay(self):
        return self.purse.coins * (2 if self.level is Level.HARD else 1)

    def step(self, action):
        self.steps += 1
        self.row[action] += self.settings["wind"] * self.reach
        self.place[action] += np.random.random() - random.random() + NOISE.random() * self.action_space.sample().sum()
        self.trail.append(self.tally(self.place[0]))
        self.purse.coins += self.level.value
        return self.observe(), self.pay(), self.np_random.random() < 0.1, False, {"steps": self.steps}


class Speller(gym.Env):
    observation_space = gym.spaces.Dict(word=gym.spaces.Text(9, charset="abc"), size=gym.spaces.Discrete(10))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.word, self.pay = "a", lambda: len(self.word)
        return {"word": self.word, "size": 1}, {}

    def step(self, action):
        self.word += "abc"[action]
        return {"word": self.word, "size": len(self.word)}, self.pay(), len(self.word) == 9, False, {}


class Rough(gym.Wrapper):
    """Changes MuJoCo's model at each reset, pushes the robot, and looks at the contacts before a step."""

    def reset(self, **kwargs):
        core = self.unwrapped
        self.env.reset(**kwargs)
        core.model.geom_size[-1, 0] = self.np_random.uniform(0.05, 0.07)
        core.model.body_mass[1] *= self.np_random.uniform(0.95, 1.05)
        core.model.opt.timestep = self.np_random.uniform(0.001, 0.002)
        self.height = core.data.qpos[1:2]
        core.data.xfrc_applied[1, 0] = 0
        result = self.env.reset(**kwargs)
        core.data.xfrc_applied[1, 0] = self.np_random.normal()
        return result

    def step(self, action):
        before = self.unwrapped.data.contact.dist.sum() + self.unwrapped.data.efc_force.sum()
        observation, reward, *rest = self.env.step(action)
        return observation, reward + before + self.height[0], *rest


class Sprinter(HopperEnv):
    def step(self, action):
        self.best = max(getattr(self, "best", 0), self.data.qvel[0])
        observation, reward, *rest = super().step(action)
        return observation, reward + self.best, *rest


class Raw(gym.Env):
    """Uses MuJoCo with none of Gymnasium's help."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float64)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, size="0.1"):
        ball = f'<body pos="0 0 0.2"><freejoint/><geom size="{size}"/></body><geom type="plane" size="9 9 1"/>'
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{ball}</worldbody></mujoco>")
        self.data = mujoco.MjData(self.model)
        self.ball = self.data.body(1)

    def reset(self, *, seed=None, options=None):
        return self.data.qpos.copy(), {}

    def step(self, action):
        self.data.qfrc_applied[0] += action - 1
        mujoco.mj_step(self.model, self.data, 5)
        return self.data.qpos.copy(), self.ball.xpos[0], False, False, {}


class Thrifty(LunarLander):
    fuel = 0

    def step(self, action):
        self.fuel += int(action != 0)
        observation, reward, *rest = super().step(action)
        return observation, reward - self.fuel, *rest


class Gusty(gym.Wrapper):
    """Draws from the env's own stream between its steps, and changes the wind."""

    def step(self, action):
        if self.np_random.integers(5) == 0:
            self.unwrapped.wind_power = self.np_random.uniform(0, 20)
        return self.env.step([action, action][self.np_random.integers(2)])


class Shover(gym.Wrapper):
    def step(self, action):
        self.unwrapped.lander.ApplyForceToCenter((30, 0), True)
        return self.env.step(action)


class Link:
    """To a simulator, which here is the other end of a socket."""

    def __init__(self):
        self.ours, self.theirs = socket.socketpair()
        self.write(0)

    def write(self, number):
        self.theirs.send(bytes([number % 256]))

    def read(self):
        return self.ours.recv(1)[0]


class SavingLink(Link):
    def envring_save(self):
        self.write(number := self.read())
        return number

    def envring_load(self, state):
        self.read()
        self.write(state)


class Remote(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(256), gym.spaces.Discrete(3)

    def __init__(self, link=Link):
        self.link = link()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.link.write(number := (self.link.read() + int(action) + 1) % 256)
        return number, self.np_random.random(), False, False, {}


class SavingRemote(Remote):
    def envring_save(self):
        return SavingLink.envring_save(self.link)

    def envring_load(self, state):
        SavingLink.envring_load(self.link, state)


class Tour(gym.Env):
    """Makes another env for each episode."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inner = gym.make("Hopper-v5")
        return self.inner.reset(seed=int(self.np_random.integers(99)))

    def step(self, action):
        return self.inner.step(action)
