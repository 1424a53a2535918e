"""All that happens in one episode, for `keep`."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._episodes.episode import Episode
from envring._face.batching import Batcher
from envring._rollouts import batches


def _stacked(space: spaces.Space, *values: Any) -> Any:
    """A list if they have no one shape, as chunks of several lengths do."""
    return np.array(values) if space.shape is not None and len(set(map(np.shape, values))) == 1 else list(values)


class Trajectory:
    def __init__(self) -> None:
        self._leaves: list[list[Any]] = []
        self._actions: list[Any] = []
        self._rewards: list[Any] = []
        self._infos: list[Any] = []

    def add_action(self, action: Any) -> None:
        self._actions.append(copy.deepcopy(action))

    def add_result(self, leaves: list[Any], reward: Any, info: Any) -> None:
        """It keeps copies, since the policy may change what it is given."""
        if self._leaves:
            self._rewards.append(reward)
        self._leaves.append(copy.deepcopy(leaves))
        self._infos.append(copy.deepcopy(info))

    def give_to(self, episode: Episode, batcher: Batcher, action_space: spaces.Space) -> None:
        if self._leaves:
            episode.observations = batcher.batch(list(map(list, zip(*self._leaves, strict=True))), None)
        if actions := self._actions[: len(self._rewards)]:
            episode.actions = batches.mapped(_stacked, action_space, *actions)
        episode.rewards, episode.infos = np.array(self._rewards, np.float64), self._infos
