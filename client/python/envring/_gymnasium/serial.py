"""Gymnasium's SyncVectorEnv, with its envs' known layers in C++."""

from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.vector.sync_vector_env import SyncVectorEnv as _Replaced

from envring._client import add_info
from envring._face.serial import Serial


class SyncVectorEnv(Serial, _Replaced):
    """gymnasium.vector.SyncVectorEnv, with the same numbers. The envs stay in this process, in `envs`."""

    def __init__(
        self, env_fns: Iterable[Callable[[], gym.Env]], *args: Any, backend: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(env_fns, *args, **kwargs)  # type: ignore[arg-type]
        self._fuse_envs(backend)

    def _add_info(self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> dict[str, Any]:
        return add_info(self, vector_infos, env_info, env_num, VectorEnv._add_info)

    def close_extras(self, **kwargs: Any) -> None:
        self._unfuse_envs()
        super().close_extras(**kwargs)
