"""The vector envs of a run, each without its wrappers: the one that it trains on, and those of its callbacks."""

import copy
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from envring._face.saving import Saving
from envring.sb3._serial import DummyVecEnv

# What a vector env keeps in the trainer, between a call and the next reset.
_ATTRIBUTES = ("_seeds", "_options", "reset_infos")


def records_video(wrapper: VecEnv) -> bool:
    return hasattr(type(wrapper), "_capture_frame")


class Pool:
    """Saves one vector env.

    Make it before the envs' first reset. SB3's own DummyVecEnv is saved through one of ours.
    """

    def __init__(self, envs: Any) -> None:
        self.envs = self._saving = envs
        if not isinstance(envs, Saving):
            self._saving = object.__new__(DummyVecEnv)
            self.saving._prepare_to_start()
            self._saving._was_reset = True

    @staticmethod
    def can_save(envs: VecEnv) -> bool:
        return isinstance(envs, Saving | DummyVecEnv.__bases__[-1])

    @property
    def saving(self) -> Any:
        if self._saving is not self.envs:
            vars(self._saving).update(vars(self.envs))
        return self._saving

    def attributes(self) -> dict[str, Any]:
        return {name: copy.copy(getattr(self.envs, name)) for name in _ATTRIBUTES}

    def take(self, attributes: dict[str, Any]) -> None:
        """They may be a SubprocVecEnv's, whose `reset_infos` is a tuple that a DummyVecEnv could not write to."""
        is_serial = isinstance(self.envs, DummyVecEnv.__bases__[-1])
        vars(self.envs).update({name: list(value) if is_serial else value for name, value in attributes.items()})
