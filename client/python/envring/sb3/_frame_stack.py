"""SB3's VecFrameStack, with its copying in C++."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations
from stable_baselines3.common.vec_env.vec_frame_stack import VecFrameStack as _Replaced

from envring._client import push_frames

_LAST = "terminal_observation"


class _Stacks(StackedObservations):
    """The frame stacks of one Box."""

    def update(self, observations: Any, dones: np.ndarray, infos: list[dict[str, Any]]) -> tuple[Any, Any]:
        old = self.stacked_obs
        new = push_frames(old, observations, dones, self.channels_first)
        if new is None:
            return super().update(observations, dones, infos)
        ended = dones.nonzero()[0].tolist()
        if any(_LAST not in infos[env] for env in ended):
            return super().update(observations, dones, infos)
        depth = observations.shape[self.stack_dimension]
        for env in ended:
            kept = old[env, depth:] if self.channels_first else old[env, ..., depth:]
            infos[env][_LAST] = np.concatenate((kept, infos[env][_LAST]), self.repeat_axis)
        self.stacked_obs = new
        return new, infos


def _adopt(stacks: StackedObservations) -> None:
    if hasattr(stacks, "sub_stacked_observations"):
        for part in stacks.sub_stacked_observations.values():
            _adopt(part)
    elif type(stacks) is StackedObservations:
        stacks.__class__ = _Stacks


class VecFrameStack(_Replaced):
    """SB3's VecFrameStack with identical results and its copying in C++, over any vector env."""

    def __init__(self, venv: VecEnv, n_stack: int, channels_order: str | Mapping[str, str] | None = None) -> None:
        super().__init__(venv, n_stack, channels_order)
        _adopt(self.stacked_obs)
