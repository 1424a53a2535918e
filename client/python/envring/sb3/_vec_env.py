"""SB3's SubprocVecEnv on an envring pool."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.subproc_vec_env import SubprocVecEnv as _Replaced

from envring._errors import Error
from envring._native_state import NativeState
from envring._options import AUTORESET_MODES, Options
from envring._pool import Pool, Request
from envring._processes import WorkerProcess
from envring._results import Sb3Hooks
from envring._source import EnvFn, Source
from envring._start import Start

_SAME_STEP = AUTORESET_MODES.index(gym.vector.AutoresetMode.SAME_STEP)


class SubprocVecEnv(NativeState, _Replaced):
    """SB3's SubprocVecEnv on an envring pool. docs/api.md has the added keywords."""

    _open_pool: Callable[..., Pool] = Pool

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        start_method: str | None = None,
        *,
        backend: str | None = None,
        workers: int | None = None,
        step_timeout: float | None = None,
        on_failure: str = "raise",
        max_worker_memory: int | None = None,
        name: str | None = None,
    ) -> None:
        options = Options(backend, workers, step_timeout, on_failure, max_worker_memory, name, _SAME_STEP)
        self._pool = type(self)._open_pool(Source.of(env_fns), options, Start(start_method or "forkserver"), Sb3Hooks)
        self._handle = self._pool.handle
        self.backend = self._pool.backend
        self.waiting = False
        self.closed = False
        try:
            VecEnv.__init__(self, self._pool.num_envs, self._pool.observation_space, self._pool.action_space)
        except BaseException:
            self.close()
            raise

    @property
    def processes(self) -> list[WorkerProcess]:  # type: ignore[override]
        return self._pool.processes()

    def stats(self) -> dict[str, Any]:
        """Where the time and the memory go. See docs/long-runs.md."""
        return self._handle.stats()

    def reset(self) -> VecEnvObs:
        self.waiting = False
        requests = [(seed, options or None) for seed, options in zip(self._seeds, self._options, strict=True)]
        try:
            self._pool.send_resets(self._pool.all, requests)
            observations, self.reset_infos = self._handle.sb3_reset()
        except Exception:
            # Or a bad seed or option would fail every later reset too.
            self._forget_arguments()
            raise
        self._forget_arguments()
        return observations

    def _forget_arguments(self) -> None:
        self._reset_seeds()
        self._reset_options()

    def step_async(self, actions: np.ndarray) -> None:
        if not self._handle.send_rows(actions, None):
            self._pool.send_actions(actions, None, iter)
        self.waiting = True

    def step_wait(self) -> VecEnvStepReturn:
        if not self.waiting and not self._handle.pending():
            self._handle.drain()  # says so if the pool is closed
            raise Error("step_wait() needs a step_async() before it")
        self.waiting = False
        observations, rewards, dones, infos, resets = self._handle.sb3_step()
        if resets is not None:
            reset_infos = list(self.reset_infos)
            for env, info in resets.items():
                reset_infos[env] = info
            self.reset_infos = tuple(reset_infos)  # type: ignore[assignment]
        if self._pool.taps:
            self._pool.serve_taps(self._pool.all)
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.closed, self.waiting = True, False
        self._pool.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode != "rgb_array":
            warnings.warn(
                f"get_images() needs the render mode `rgb_array`, and it is {self.render_mode}.",
                stacklevel=2,
            )
            return [None] * self.num_envs
        return self._call(("render",), None)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(("has_attr", attr_name), None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call(("get_attr", attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(("set_outer_attr", attr_name, value), indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self._call(("method", method_name, method_args, method_kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        wrapped = self._call(("is_wrapped", wrapper_class.__module__, wrapper_class.__qualname__), indices)
        added = self._pool.monitors.settings
        if not added or not issubclass(Monitor, wrapper_class):
            return wrapped
        return [own or added[env] is not None for own, env in zip(wrapped, self._envs(indices), strict=True)]

    def _envs(self, indices: VecEnvIndices) -> Sequence[int]:
        if indices is None:
            return self._pool.all
        chosen: Any = [indices] if isinstance(indices, int | np.integer) else indices
        envs = [operator.index(index) for index in chosen]
        if not all(-self.num_envs <= env < self.num_envs for env in envs):
            raise IndexError(f"`indices` {envs} are out of range for {self.num_envs} envs")
        return [env % self.num_envs for env in envs]

    def _settle(self, method: str) -> None:
        if self.waiting:
            raise Error(f"a step is pending: call step_wait() before {method}")
        self._handle.drain()

    def _call(self, request: Request, indices: VecEnvIndices) -> list[Any]:
        self._settle("any other call")
        envs = self._envs(indices)
        return self._pool.call([request] * len(envs), envs)
