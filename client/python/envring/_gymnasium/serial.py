"""Gymnasium's SyncVectorEnv, which steps the envs and wrappers that envring knows in C++."""

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.sync_vector_env import SyncVectorEnv as _Replaced
from gymnasium.vector.utils import concatenate, iterate

from envring._client import add_info, stack_into
from envring._envs.saving.format import Content
from envring._face.serial import Serial
from envring._face.serial_state import Last

# Batched spaces whose actions are the rows of an array.
_BY_ROW = (Box, MultiDiscrete)


class SyncVectorEnv(Serial, _Replaced):
    """gymnasium.vector.SyncVectorEnv with identical results, which steps known envs and wrappers in C++.

    The envs stay in this process, in `envs`.
    """

    _moves = 0  # grows with its steps, resets and restores

    def __init__(
        self, env_fns: Iterable[Callable[[], gym.Env]], *args: Any, backend: str | None = None, **kwargs: Any
    ) -> None:
        env_fns = env_fns if isinstance(env_fns, Sequence) else list(env_fns)
        super().__init__(self._checking(env_fns), *args, **kwargs)
        self.env_fns = env_fns
        self._fuse_envs(backend)

    def step(self, actions: Any) -> Any:
        """Gymnasium's step(), with less overhead for each env, which would cost as much as a native step."""
        began = time.perf_counter()
        self._moves += 1
        result = self._step(actions)
        self._watch.add(began)
        return result

    def _prepare_to_start(self) -> None:
        self._moves += 1
        super()._prepare_to_start()

    def _step(self, actions: Any) -> Any:
        envs, mode = self.envs, self.autoreset_mode
        has_rows = type(actions) is np.ndarray and actions.ndim > 0 and len(actions) == len(envs)
        if not has_rows or type(self.action_space) not in _BY_ROW or mode is AutoresetMode.DISABLED:
            if mode is AutoresetMode.DISABLED or not self._host.pending:
                return super().step(actions)
            # Gymnasium's own loop would reset the envs without their new parameters.
            actions = [action for action, _ in zip(iterate(self.action_space, actions), envs, strict=True)]
        each, rewards, terminated, truncated = self._env_obs, self._rewards, self._terminations, self._truncations
        same_step, add = mode is AutoresetMode.SAME_STEP, self._add_info
        due, infos = self._autoreset_envs.tolist(), {}  # type: ignore[var-annotated]
        for row, action in enumerate(actions):
            if due[row] and not same_step:
                self._host.before_reset(row)
                each[row], info = envs[row].reset()
                rewards[row], terminated[row], truncated[row] = 0.0, False, False
            else:
                each[row], rewards[row], terminated[row], truncated[row], info = envs[row].step(action)
                if same_step and (terminated[row] or truncated[row]):
                    infos = add(infos, {"final_obs": each[row], "final_info": info}, row)
                    self._host.before_reset(row)
                    each[row], info = envs[row].reset()
            infos = add(infos, info, row)
        self._autoreset_envs = terminated | truncated
        return self._batch(each), rewards.copy(), terminated.copy(), truncated.copy(), infos

    def _batch(self, each: list[Any]) -> Any:
        if type(self.single_observation_space) is Box and stack_into(each, self._observations):
            return self._observations.copy() if self.copy else self._observations
        self._observations = concatenate(self.single_observation_space, each, self._observations)
        return copy.deepcopy(self._observations) if self.copy else self._observations

    def _save(self) -> Content:
        due = self._autoreset_envs & (self.autoreset_mode is not AutoresetMode.SAME_STEP)
        columns = (column.tolist() for column in (self._rewards, self._terminations, self._truncations, due))
        lasts = map(Last, self._env_obs, *columns)
        return self._save_with(self.single_observation_space, lasts)

    def _load(self, content: Content) -> Any:
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        for row, last in enumerate(self._load_with(self.single_observation_space, same_step, content)):
            self._env_obs[row], self._rewards[row] = last.observation, last.reward
            self._terminations[row], self._truncations[row] = last.terminated, last.truncated
            self._autoreset_envs[row] = last.awaits_reset
        return self._batch(self._env_obs)

    def _add_info(self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> dict[str, Any]:
        return add_info(self, vector_infos, env_info, env_num, VectorEnv._add_info)

    def close_extras(self, **kwargs: Any) -> None:
        self._let_go()
        super().close_extras(**kwargs)
