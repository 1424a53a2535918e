"""PettingZoo envs for tests, and a plain loop over such envs to compare with."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo import ParallelEnv
from pettingzoo.butterfly import knights_archers_zombies_v11

OBSERVATIONS = {
    "box": spaces.Box(-9, 9, (2,)),
    "image": spaces.Box(0, 255, (3, 2, 3), np.uint8),
    "choice": spaces.Discrete(5),
    "masked": spaces.Dict(observation=spaces.Box(0, 1, (3,), np.float64), action_mask=spaces.MultiBinary(3)),
}
ACTIONS = {
    "choice": spaces.Discrete(3),
    "box": spaces.Box(-1, 1, (2,)),
    "both": spaces.Dict(move=spaces.Box(-1, 1, (1,)), say=spaces.Discrete(2)),
}


class Party(ParallelEnv):
    """Guests come and go by chance. All that a guest gets depends on its action, and on that action's type."""

    def __init__(self, kinds=(("box", "choice"),) * 3, names=("zed", "amy", 7, "bob"), churn=0.2, render_mode=None):
        self.metadata, self.render_mode, self.churn = {"name": "party", "render_fps": 10}, render_mode, churn
        self.kinds = dict(zip(names, kinds, strict=False))
        self.possible_agents, self.state_space = list(self.kinds), spaces.Box(0, 99, (2,))
        self.np_random, self.dies_at = np.random.default_rng(), None

    def observation_space(self, agent):
        return OBSERVATIONS[self.kinds[agent][0]]

    def action_space(self, agent):
        return ACTIONS[self.kinds[agent][1]]

    def state(self):
        return np.array([self.steps, len(self.agents)], np.float32)

    def render(self):
        return np.full((16, 16, 3), 20 * self.steps, np.uint8)

    def observe(self, agents):
        for agent in agents:
            self.observation_space(agent).seed(int(self.np_random.integers(2**31)))
            yield agent, self.observation_space(agent).sample()

    def reset(self, seed=None, options=None):
        self.np_random = self.np_random if seed is None else np.random.default_rng(seed)
        first = self.possible_agents[self.np_random.integers(len(self.kinds))]
        self.steps, self.agents = 0, [one for one in self.kinds if one == first or self.np_random.random() > self.churn]
        return dict(self.observe(self.agents)), {agent: {"fresh": 1} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.steps += 1
        if self.steps == self.dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        here = [one for one in self.kinds if one in actions or self.np_random.random() < self.churn]
        leaves = {one: one in actions and self.np_random.random() < self.churn for one in here}
        is_late = dict.fromkeys(here, self.steps == 8)
        self.agents = [one for one in here if not (leaves[one] or is_late[one])]
        rewards = {one: self.np_random.random() + sum(repr(actions.get(one)).encode()) for one in here}
        infos = {one: {"steps": self.steps, "action_mask": np.arange(3) < self.steps} for one in here if self.steps % 2}
        return dict(self.observe(here)), rewards, leaves, is_late, infos


def spread(**keywords):
    return simple_spread_v4.parallel_env(**keywords)


def adversary():
    return simple_adversary_v3.parallel_env(continuous_actions=True)


def zombies():
    """A short game in which agents die."""
    return knights_archers_zombies_v11.parallel_env(obs_method="image", spawn_delay=1, max_zombies=30, max_cycles=170)


def stacked(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def zeros_of(space):
    if isinstance(space, spaces.Dict):
        return {key: zeros_of(part) for key, part in space.items()}
    return np.zeros(space.shape, space.dtype)


class Loop:
    """What ParallelVectorEnv must return, from envs in this process."""

    def __init__(self, env_fns, mode=AutoresetMode.NEXT_STEP):
        self.envs, self.mode = [make() for make in env_fns], mode
        self.agents, self.num_envs = self.envs[0].possible_agents, len(env_fns)
        self.seen, self.ended = [{}] * self.num_envs, np.zeros(self.num_envs, bool)

    def batched(self, each):
        spaces = {agent: self.envs[0].observation_space(agent) for agent in self.agents}
        return {one: stacked(space, [own.get(one, zeros_of(space)) for own in each]) for one, space in spaces.items()}

    def add(self, infos, row, own):
        gym.vector.VectorEnv._add_info(self, infos, {key: value for key, value in own.items() if len(value)}, row)

    _add_info = gym.vector.VectorEnv._add_info

    @property
    def agent_mask(self):
        return {agent: np.array([agent in env.agents for env in self.envs]) for agent in self.agents}

    def reset(self, seed=None, mask=None):
        infos = {agent: {} for agent in self.agents}
        for row in range(self.num_envs) if mask is None else np.flatnonzero(mask):
            self.seen[row], own = self.envs[row].reset(seed=None if seed is None else seed + row)
            self.add(infos, row, own)
            self.ended[row] = False
        return self.batched(self.seen), infos

    def step(self, actions):
        count, infos, finals = self.num_envs, {agent: {} for agent in self.agents}, {}
        columns = [{agent: np.zeros(count, kind) for agent in self.agents} for kind in (float, bool, bool)]
        each = {one: list(iterate(batch_space(self.envs[0].action_space(one), count), actions[one])) for one in actions}
        for row, env in enumerate(self.envs):
            if self.ended[row] and self.mode is AutoresetMode.NEXT_STEP:
                (self.seen[row], own), self.ended[row] = env.reset(), False
            else:
                self.seen[row], *outcome, own = env.step({agent: each[agent][row] for agent in env.agents})
                for column, values in zip(columns, outcome, strict=True):
                    for agent, value in values.items():
                        column[agent][row] = value
                self.ended[row] = not env.agents
            if self.ended[row] and self.mode is AutoresetMode.SAME_STEP:
                finals[row] = self.seen[row]
                self._add_info(infos, {"final_info": {key: info for key, info in own.items() if info}}, row)
                self.add(infos, row, {"final_state": env.state()})
                self.seen[row], own = env.reset()
            self.add(infos, row, own)
        if finals:
            infos.update(
                final_obs=self.batched([finals.get(row, {}) for row in range(count)]), _final_obs=self.ended.copy()
            )
        return self.batched(self.seen), *columns, infos
