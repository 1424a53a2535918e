"""SB3's SubprocVecEnv on an envring pool."""

import operator
import warnings
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.subproc_vec_env import SubprocVecEnv as _Replaced

from envring import _client
from envring._core import Autoreset
from envring._envs import calls
from envring._envs.calls import Request
from envring._face.face import Face
from envring._face.some_envs import SomeEnvs
from envring._pool.options import Options
from envring._pool.protocol import Results
from envring._shared import pickling
from envring._shared.errors import Error
from envring._shared.source import EnvFn
from envring._shared.start import Start
from envring.sb3._results import CUT_SHORT, batcher_for, with_outcomes
from envring.sb3._saving import SavingSeeds


class SubprocVecEnv(Face, SomeEnvs, SavingSeeds, _Replaced):  # type: ignore[override]
    """SB3's SubprocVecEnv on an envring pool. docs/api.md has the added keywords."""

    _serial = "pass vec_env_cls=DummyVecEnv, from envring.sb3, to keep the envs in this process."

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
        fresh: bool = False,
    ) -> None:
        options = Options(
            backend, workers, step_timeout, on_failure, max_worker_memory, name, Autoreset.SameStep, None, fresh
        )
        self._open(env_fns, options, Start(start_method or "forkserver", converts_old_gym=True))
        self._batcher = batcher_for(self._pool.observation_space)
        self._layout = _client.Layout(pickling.loads, self._batcher, None)
        self.closed = False
        try:
            self._take_spaces()
        except BaseException:
            self.close()
            raise

    def _take_spaces(self) -> None:
        VecEnv.__init__(self, self._pool.num_envs, self._pool.observation_space, self._pool.action_space)

    @property
    def waiting(self) -> bool:
        return bool(self._turns.begun or self._turns.aside)

    @waiting.setter
    def waiting(self, waiting: bool) -> None:
        if not waiting:
            with self._turns.lock:
                self._turns.abandon()

    def reset(self) -> VecEnvObs:
        with self._turns.lock:
            self._turns.abandon()
            self._turns.make_way()
            requests = [
                calls.Reset(seed, options or None) for seed, options in zip(self._seeds, self._options, strict=True)
            ]
            try:
                self._pool.send_resets(self._pool.all, requests)
                results: Any = self._pool.receive_all(None)
            except Exception:
                # Forget them, or a bad seed or option would fail every later reset too.
                self._forget_arguments()
                raise
            self._forget_arguments()
            return self._reset_result(results)

    def _reset_result(self, results: Results) -> VecEnvObs:
        self.reset_infos = self._layout.infos_by_env(results)
        return self._batcher.batch(results.leaves, None)

    def _forget_arguments(self) -> None:
        self._reset_seeds()
        self._reset_options()

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        turns = self._turns
        if self._may_bypass and not (turns.begun or turns.aside):  # noqa: SIM102
            if results := self._pool.try_step(actions, False, False):
                return self._step_result(results)
        try:
            self.step_async(actions)
            return self.step_wait()
        except BaseException:
            self.waiting = False  # Ctrl-C may have come between step_async() and step_wait()
            raise

    def step_async(self, actions: np.ndarray) -> None:
        turns, pool = self._turns, self._pool
        with turns.lock:
            if turns.begun or turns.aside:
                turns.make_way()
            pool.send_actions(actions, None, iter)
            if turns.aside:
                turns.abandon()
            turns.begun = ("step", get_ident(), pool.receive_all)

    def step_wait(self) -> VecEnvStepReturn:
        with self._turns.lock:
            return self._step_result((self._turns.take("step") or self._interrupted_step())(None))

    def _step_result(self, results: Results) -> VecEnvStepReturn:
        step = self._layout.step_by_env(results, CUT_SHORT, "terminal_observation")
        if results.resets:
            self.__dict__["reset_infos"] = self._layout.reset_infos(results, self.reset_infos)  # bypasses __setattr__
        return with_outcomes(step, results) if results.outcomes else step

    def _interrupted_step(self) -> Callable[..., Any]:
        """The wait for a pending step, since step_wait() may be called again after Ctrl-C or a timeout."""
        self._pool.check()
        if not self._pool.pending():
            raise Error("step_wait() needs a step_async() before it")
        return self._pool.receive_all

    def close(self) -> None:
        self.closed = True
        self._pool.close()
        self.waiting = False

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode != "rgb_array":
            warnings.warn(
                f"get_images() needs the render mode `rgb_array`, and it is {self.render_mode}.",
                stacklevel=2,
            )
            return [None] * self.num_envs
        return self._call(calls.Render(), None)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(calls.HasAttr(attr_name), None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call(calls.GetAttr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(calls.SetOuterAttr(attr_name, value), indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self._call(calls.Method(method_name, method_args, method_kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        wrapped = self._call(calls.IsWrapped(wrapper_class.__module__, wrapper_class.__qualname__), indices)
        added = self._pool.monitors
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
        if self._turns.make_way():
            self._pool.check()
            raise Error(f"a step is pending: call step_wait() before {method}")
        self._pool.drain()

    def _call(self, request: Request, indices: VecEnvIndices) -> list[Any]:
        with self._turns.lock:
            self._settle("any other call")
            envs = self._envs(indices)
            return self._pool.call([request] * len(envs), envs)
