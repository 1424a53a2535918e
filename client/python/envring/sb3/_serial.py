"""SB3's DummyVecEnv, which steps the envs and wrappers that envring knows in C++."""

import copy
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.dummy_vec_env import DummyVecEnv as _Replaced
from stable_baselines3.common.vec_env.util import dict_to_obs

from envring._client import copy_infos
from envring._envs.saving.format import Content
from envring._face.attributes import Computed
from envring._face.serial import Serial
from envring._face.serial_state import Last
from envring._shared.spaces import nest
from envring.sb3._results import CUT_SHORT
from envring.sb3._saving import SavingSeeds


class DummyVecEnv(Serial, SavingSeeds, _Replaced):
    """SB3's DummyVecEnv with identical results, which steps known envs and wrappers in C++.

    The envs stay in this process, in `envs`.
    """

    def __init__(self, env_fns: list[Callable[[], gym.Env]], *, backend: str | None = None) -> None:
        super().__init__(self._checking(env_fns))
        self._fuse_envs(backend)

    def step_wait(self) -> VecEnvStepReturn:
        envs, actions, rewards, dones, infos = self.envs, self.actions, self.buf_rews, self.buf_dones, self.buf_infos
        began = time.perf_counter()
        for row in range(self.num_envs):
            observation, rewards[row], terminated, truncated, info = envs[row].step(actions[row])
            infos[row], dones[row] = info, terminated or truncated
            info[CUT_SHORT] = truncated and not terminated
            if dones[row]:
                info["terminal_observation"] = observation
                self._host.before_reset(row)
                observation, self.reset_infos[row] = envs[row].reset()
            self._save_obs(row, observation)
        self._watch.add(began)
        return self._obs_from_buf(), rewards.copy(), dones.copy(), copy_infos(infos, copy.deepcopy)

    @Computed
    def processes(self) -> Any:
        raise AttributeError(
            "a DummyVecEnv has no `processes`, since it has no workers. "
            "Pass vec_env_cls=SubprocVecEnv to make_vec_env()."
        )

    def _obs_from_buf(self) -> VecEnvObs:
        buffers = type(self.buf_obs)((key, rows.__deepcopy__({})) for key, rows in self.buf_obs.items())
        return dict_to_obs(self.observation_space, buffers)

    def _save(self) -> Content:
        each = zip(*self.buf_obs.values(), strict=True)
        return self._save_with(self.observation_space, (Last(nest(self.observation_space, iter(row))) for row in each))

    def _load(self, content: Content) -> VecEnvObs:
        for row, last in enumerate(self._load_with(self.observation_space, True, content)):
            self._save_obs(row, last.observation)
        return self._obs_from_buf()

    def close(self) -> None:
        self._let_go()
        super().close()
