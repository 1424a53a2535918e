"""An env that keeps state in all the places where users keep it besides plain attributes."""

import argparse

import curriculum_settings as settings
import gymnasium as gym
import numpy as np
import scipy.stats
import torch

UNSET = object()
ARGUMENTS = argparse.Namespace(drawn=0.0)
DRAW = np.random.default_rng().random
VISITS = np.zeros(1 << 18)


class Helper:
    born = 0

    def __init__(self):
        Helper.born += 1
        self.drawn = 0.0

    def __getstate__(self):
        return {}


def running_sum(number, sums=[0.0]):  # noqa: B006
    sums[0] += number
    return sums[0]


class Idioms(gym.Env):
    """Each number of its observation comes from state in another place."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float64)
    action_space = gym.spaces.Discrete(3)
    goals = gym.spaces.Box(0, 1)

    def __init__(self):
        self.free, self.choice = set(range(0, 900, 7)), UNSET
        self.normal = scipy.stats.norm()
        self.weight = torch.ones(1, requires_grad=True)
        self.lander = gym.make("LunarLander-v3")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells, self.helper, self.draw = {(x, x % 5) for x in range(40)}, Helper(), np.random.normal
        self.lander.reset(seed=seed)
        return np.zeros(12), {}

    def step(self, action):
        drawn = self.np_random.random()
        for cells, new in ((self.free, int(999 * drawn)), (self.cells, (drawn, 1))):
            cells.remove(sorted(cells)[self.np_random.integers(len(cells))])
            cells.add(new)
        settings.level += 1
        settings.Limits.most += drawn
        running_sum.calls = getattr(running_sum, "calls", 0) + 1
        ARGUMENTS.drawn += drawn + DRAW() + running_sum.calls
        VISITS[action] += 1
        self.helper.drawn += drawn
        (drawn * self.weight).backward()
        return np.array([
            sum(self.free), max(self.cells)[0], self.choice is UNSET, self.normal.rvs() + np.random.random(),
            self.draw(), settings.level + settings.Limits.most + settings.stream.random(), ARGUMENTS.drawn + VISITS[0],
            self.helper.drawn + Helper.born, running_sum(drawn), self.goals.sample()[0], self.weight.grad.item(),
            self.lander.step(int(action))[0][1],
        ]), 0.0, False, drawn < 0.03, {}  # fmt: skip
