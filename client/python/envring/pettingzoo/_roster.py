"""Reads a pool's results as those of its envs' agents. envring._envs.multi_agent has their form."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envring._envs import calls, multi_agent
from envring._envs.multi_agent import REWARD, TERMINATED, TRUNCATED, WILL_ACT
from envring._face.batching import Batcher
from envring._pool.protocol import Pool, Results
from envring._shared.source import Source


def source_of(env_fns: Sequence[Callable[[], Any]], gives_final_state: bool) -> Source:
    return Source([functools.partial(multi_agent.Team, env_fn, gives_final_state) for env_fn in Source.of(env_fns)])


@dataclasses.dataclass
class Turn:
    """One step of all agents. Arrays have a row for each copy and a column for each agent."""

    observations: tuple[Any, ...]  # each agent's batch
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    finals: dict[int, tuple[Any, ...]]  # for a row that was reset in its step, each agent's last observation


class Roster:
    """Tracks which agents are in each copy."""

    def __init__(self, pool: Pool) -> None:
        lineups: list[multi_agent.Lineup] = pool.call_all(calls.GetAttr("lineup"))
        self.lineup = lineups[0]
        for copy, lineup in enumerate(lineups):
            for name, value in vars(lineup).items():
                if value != (first := vars(self.lineup)[name]):
                    raise ValueError(
                        f"all copies must have the same {name.replace('_', ' ')}, in the same order. "
                        f"Copy 0 has {first!r:.200}, and copy {copy} has {value!r:.200}."
                    )
        self.will_act = np.zeros((pool.num_envs, len(self.lineup.agents)), bool)
        self.ended = np.zeros(pool.num_envs, bool)
        self._batcher = Batcher(pool.observation_space)

    def begin(self, results: Results, copies: Any = slice(None)) -> tuple[Any, ...]:
        """Updates the roster after a reset of `copies`. Returns each agent's observations."""
        *observations, outcome = self._batcher.batch(results.leaves, None)
        self.will_act[copies], self.ended[copies] = outcome[copies, WILL_ACT], False
        return tuple(observations)

    def resume(self, results: Results, same_step: bool) -> tuple[Any, ...]:
        """Updates the roster after a restore. Returns each agent's observations."""
        observations = self.begin(results)
        if not same_step:
            self.will_act[results.truncated] = False
            self.ended[:] = ~self.will_act.any(1)
        return observations

    def step(self, results: Results) -> Turn:
        *observations, outcome = self._batcher.batch(results.leaves, results.envs)
        copies = slice(None) if results.envs is None else results.envs
        will_act, finals = outcome[:, WILL_ACT] != 0, {}
        for row, (final, _) in results.resets.items():
            finals[row], outcome[row] = final[:-1], final[-1]
        for row in results.truncated.nonzero()[0].tolist():  # the worker was lost, so the outcome is its last step's
            outcome[row, [REWARD, TERMINATED]] = 0
            outcome[row, TRUNCATED] = outcome[row, WILL_ACT]
            will_act[row] &= row in finals
        self.will_act[copies], self.ended[copies] = will_act, results.terminated | results.truncated
        flags = outcome != 0
        return Turn(tuple(observations), outcome[:, REWARD], flags[:, TERMINATED], flags[:, TRUNCATED], finals)
