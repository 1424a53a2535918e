"""Lays a pool's results out with a row for each copy and agent, for a policy that all agents share."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from envring._client import Layout
from envring._pool.protocol import Results
from envring._shared.spaces import leaves_of, nest
from envring.pettingzoo._roster import Roster

_FAILURE = "envring.failure"


@dataclasses.dataclass
class Step:
    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: list[dict[str, Any]]
    finals: dict[int, Any]  # the last observation of each row that is done
    reset_infos: dict[int, dict[str, Any]]  # of the rows whose copies were reset


def _shared(spaces: list[gym.Space], agents: list[Any], kind: str, padding: str) -> gym.Space:
    for agent, space in zip(agents, spaces, strict=True):
        if space != spaces[0]:
            raise ValueError(
                f"a shared policy needs one {kind} space, and {agents[0]!r} has {spaces[0]} where {agent!r} has "
                f"{space}. Pad them with SuperSuit's {padding}, or use envring.pettingzoo.ParallelVectorEnv."
            )
    return spaces[0]


def _at(value: Any, path: Iterable[Any]) -> Any:
    for key in path:
        value = value[key]
    return value


class Rows:
    def __init__(self, roster: Roster, layout: Layout) -> None:
        self._roster, self._layout, lineup = roster, layout, roster.lineup
        self.observation_space = _shared(lineup.observation_spaces, lineup.agents, "observation", "pad_observations_v0")
        self.action_space = _shared(lineup.action_spaces, lineup.agents, "action", "pad_action_space_v0")
        self._agents, self._leaves, self._action_shape = (
            lineup.agents,
            leaves_of(self.observation_space),
            lineup.action_shape,
        )
        self.width, self.count = len(lineup.agents), roster.will_act.size

    def for_pool(self, actions: Any) -> Any:
        """Groups the rows' actions by copy. Arrays are cast to their space's dtype, as in SuperSuit."""
        if self._action_shape is None:
            each = list(iterate(batch_space(self.action_space, self.count), actions))
            if len(each) != self.count:
                raise ValueError(f"expected actions for {self.count} rows, got {len(each)}")
            return [tuple(each[start : start + self.width]) for start in range(0, self.count, self.width)]
        array, dtype = np.asarray(actions), np.dtype(self.action_space.dtype)
        if array.shape != (self.count, *self._action_shape) or not np.can_cast(array.dtype, dtype, "same_kind"):
            raise ValueError(
                f"expected {self.count} actions of {self.action_space}, one for each copy and agent, "
                f"got the shape {array.shape} and the dtype {array.dtype}"
            )
        return array.astype(dtype, copy=False).reshape(-1, self.width, *self._action_shape)

    def observations(self, by_agent: tuple[Any, ...]) -> Any:
        def joined(leaf: Any) -> Any:
            columns = [_at(batch, leaf.path) for batch in by_agent]
            if leaf.kind:
                return np.concatenate([column[:, None] for column in columns], 1).reshape(self.count, *leaf.shape)
            return tuple(value for copy in zip(*columns, strict=True) for value in copy)

        return nest(self.observation_space, map(joined, self._leaves))

    def _of_agents(self, infos: dict[Any, Any]) -> list[dict[str, Any]]:
        """Splits one copy's infos into an info for each agent."""
        failure = {_FAILURE: infos[_FAILURE]} if _FAILURE in infos else {}
        return [{**infos.get(agent, {}), **failure} for agent in self._agents]

    def infos(self, results: Results) -> list[dict[str, Any]]:
        if not results.infos:
            return [{} for _ in range(self.count)]
        return [info for infos in self._layout.infos_by_env(results) for info in self._of_agents(infos)]

    def step(self, results: Results) -> Step:
        """Every row of a copy is done when its episode ends, so that no value is carried into the next."""
        turn, width = self._roster.step(results), self.width
        if self._roster.ended.any():
            turn.terminated |= self._roster.ended[:, None] & ~turn.truncated
        observations, finals, reset_infos = self.observations(turn.observations), {}, {}
        for row in (turn.terminated | turn.truncated).ravel().nonzero()[0].tolist():
            if (copy := row // width) in turn.finals:
                finals[row] = turn.finals[copy][row % width]
            else:
                own = (_at(observations, leaf.path)[row] for leaf in self._leaves)
                finals[row] = nest(
                    self.observation_space, (one.copy() if isinstance(one, np.ndarray) else one for one in own)
                )
        if turn.finals:
            each = self._layout.reset_infos(results, [None] * len(turn.rewards))
            reset_infos = {
                copy * width + at: info for copy in turn.finals for at, info in enumerate(self._of_agents(each[copy]))
            }
        rewards, flags = turn.rewards.astype(np.float32).ravel(), (turn.terminated.ravel(), turn.truncated.ravel())
        return Step(observations, rewards, *flags, self.infos(results), finals, reset_infos)
