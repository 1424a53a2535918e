"""Gymnasium's face.

Some errors keep Gymnasium's wording, since its tests and its users' programs match on it.
"""

import functools
import multiprocessing
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError
from gymnasium.vector import AutoresetMode
from gymnasium.vector.async_vector_env import AsyncState
from gymnasium.vector.async_vector_env import AsyncVectorEnv as _Replaced
from gymnasium.vector.utils import batch_differing_spaces, batch_space, iterate

from envring._native_state import NativeState
from envring._options import AUTORESET_MODES, Options, chosen_envs, positive_integer
from envring._pool import Pool
from envring._processes import WorkerProcess
from envring._results import Hooks
from envring._source import EnvFn, Source
from envring._start import Start

_IDLE, _STEPPING = AsyncState.DEFAULT, AsyncState.WAITING_STEP
StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class AsyncVectorEnv(NativeState, _Replaced):
    """gymnasium.vector.AsyncVectorEnv on an envring pool. docs/api.md has the added keywords.

    Whatever `shared_memory` and `daemon` say, results cross in shared memory, workers end with the
    trainer, and envs may start processes.
    """

    _open_pool: Callable[..., Pool] = Pool

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        shared_memory: bool = True,
        copy: bool = True,
        context: str | None = None,
        daemon: bool = True,
        worker: Callable[..., None] | None = None,
        observation_mode: Any = "same",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        max_concurrency: int | None = None,
        *,
        backend: str | None = None,
        workers: int | None = None,
        step_timeout: float | None = None,
        on_failure: str = "raise",
        max_worker_memory: int | None = None,
        name: str | None = None,
    ) -> None:
        if worker is not None:
            raise ValueError(
                "A custom `worker` speaks Gymnasium's pipe protocol, and envring has no pipes. "
                "Move its logic into a wrapper, or use gymnasium.vector.AsyncVectorEnv."
            )
        if max_concurrency is not None:
            max_concurrency = positive_integer("max_concurrency", max_concurrency)
        _check_observation_mode(observation_mode)
        self.env_fns, self.shared_memory, self.copy = env_fns, shared_memory, copy
        self.context, self.daemon, self.worker = context, daemon, None
        self.observation_mode, self.max_concurrency = observation_mode, max_concurrency
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        options = Options(
            backend, workers, step_timeout, on_failure, max_worker_memory, name,
            AUTORESET_MODES.index(self.autoreset_mode), max_concurrency,
        )  # fmt: skip

        start = Start(context, f"Worker<{type(self).__name__}>", daemon, drops_mpi=True, rehearses=True)
        self._pool = type(self)._open_pool(Source.of(env_fns), options, start, Hooks)
        self._handle = self._pool.handle
        self._state = _IDLE
        self._answers: list[Any] | None = None
        self._first_ready = False
        self.backend = self._pool.backend
        self.num_envs = self._pool.num_envs
        try:
            self._take_spaces()
        except BaseException:
            self.close()
            raise

    def _take_spaces(self) -> None:
        pool, mode = self._pool, self.observation_mode
        metadata, self.render_mode = (pool.call([("get_attr", name)], [0])[0] for name in ("metadata", "render_mode"))
        self.metadata = {**metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = pool.action_space
        self.action_space = batch_space(pool.action_space, self.num_envs)
        self.single_observation_space = pool.observation_space
        if isinstance(mode, tuple):
            self.observation_space, self.single_observation_space = mode
        elif mode == "same":
            self.observation_space = batch_space(pool.observation_space, self.num_envs)
        else:
            self.observation_space = batch_differing_spaces(pool.call_all(("get_attr", "observation_space")))

        fits = pool.call_all(("check_spaces", mode == "same", self.single_observation_space, pool.action_space))
        for env, (observations_fit, actions_fit) in enumerate(fits):
            if not observations_fit and mode == "same":
                raise RuntimeError(
                    "AsyncVectorEnv(..., observation_mode='same') however some of the sub-environments "
                    "observation spaces are not equivalent. If this is intentional, use "
                    f"`observation_mode='different'` instead. The first to differ is env {env}."
                )
            if not observations_fit:
                raise RuntimeError(
                    f"Env {env}'s observation space differs in shape or dtype from {self.single_observation_space}."
                )
            if not actions_fit:
                raise RuntimeError(
                    f"The action space of env {env} is not {pool.action_space}. To batch actions, all must be equal."
                )

    @property
    def processes(self) -> list[WorkerProcess]:  # type: ignore[override]
        return self._pool.processes()

    def stats(self) -> dict[str, Any]:
        """Where the time and the memory go. See docs/long-runs.md."""
        self._assert_is_running()
        return self._handle.stats()

    def _assert_is_running(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"this {type(self).__name__} is closed")

    def _begin(self, method: str) -> None:
        self._assert_is_running()
        if self._state is not _IDLE:
            pending = self._state.value
            raise AlreadyPendingCallError(
                f"Calling `{method}` while waiting for a pending call to `{pending}` to complete.", pending
            )

    def _end(self, state: AsyncState) -> None:
        """The call is over whether its wait returns or raises. If it raises, the next call drains it."""
        self._assert_is_running()
        if self._state is not state:
            name = state.value
            raise NoAsyncCallError(f"Calling `{name}_wait` without any prior call to `{name}_async`.", name)
        self._state = _IDLE

    @staticmethod
    def _in_time(result: Any, method: str, timeout: float | None) -> Any:
        if result is None:
            raise multiprocessing.TimeoutError(f"`{method}` got no result within {timeout} s")
        return result

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        self._begin("reset_async")
        if seed is None or isinstance(seed, int | np.integer):
            seed = [None if seed is None else int(seed) + env for env in range(self.num_envs)]
        if isinstance(seed, str) or not hasattr(seed, "__len__"):
            raise TypeError(f"`seed` must be an integer, a list of them or None, got {seed!r}")
        if len(seed) != self.num_envs:
            raise ValueError(f"`seed` must be one seed or a list of {self.num_envs}, got a list of {len(seed)}")
        envs: Sequence[int] = range(self.num_envs)
        if options is not None and "reset_mask" in options:
            envs = _masked(options.pop("reset_mask"), self.num_envs)
            self._refuse_first_ready("reset_async")
        self._first_ready = False
        self._pool.send_resets(envs, [(seed[env], options, True) for env in envs])
        self._state = AsyncState.WAITING_RESET

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        self._end(AsyncState.WAITING_RESET)
        return self._in_time(self._handle.gymnasium_reset(timeout, not self.copy), "reset_wait", timeout)

    def step(self, actions: Any) -> StepResult:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        if self.closed or self._state is not _IDLE or self._first_ready:
            self._begin("step_async")
            self._refuse_first_ready("step_async")
        if not self._handle.send_rows(actions, None):
            self._pool.send_actions(actions, None, functools.partial(iterate, self.action_space))
        self._state = _STEPPING

    def step_wait(self, timeout: float | None = None) -> StepResult:
        if self.closed or self._state is not _STEPPING:
            self._end(_STEPPING)
        self._state = _IDLE
        results = self._handle.gymnasium_step(timeout, not self.copy) or self._in_time(None, "step_wait", timeout)
        if self._pool.taps:
            self._pool.serve_taps(self._pool.all)
        return results

    def send(self, actions: Any, env_ids: Iterable[int] | None = None) -> None:
        """Starts a step of `env_ids`, or of all envs, and returns at once. `actions` has a row each."""
        self._begin("send")
        envs = chosen_envs(env_ids, self.num_envs)
        if not self._first_ready:
            self._handle.drain()
            self._first_ready = True
        if not self._handle.send_rows(actions, envs):
            simple = self.single_action_space.shape is not None
            space = self.action_space if simple else batch_space(self.single_action_space, len(envs))
            self._pool.send_actions(actions, envs, functools.partial(iterate, space))

    def recv(self, min_envs: int = 1) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any], np.ndarray]:
        """Waits for `min_envs` steps. Returns those of all envs that are ready, and then their ids."""
        self._begin("recv")
        if type(min_envs) is not int or not 1 <= min_envs <= self.num_envs:
            min_envs = positive_integer("min_envs", min_envs)
            if min_envs > self.num_envs:
                raise ValueError(f"`min_envs` is {min_envs}, and the pool has only {self.num_envs} envs")
        if not self._first_ready:
            raise NoAsyncCallError("Calling `recv` without any prior call to `send`.", "send")
        results, env_ids = self._handle.receive(min_envs, None)
        if self._pool.taps:
            self._pool.serve_taps(env_ids)
        return (*results, env_ids)

    def _settle(self, method: str) -> None:
        self._begin(method)
        if not self._first_ready:
            self._handle.drain()

    def _refuse_first_ready(self, method: str) -> None:
        if self._first_ready and self._handle.pending():
            raise AlreadyPendingCallError(
                f"Calling `{method}` before `recv` has returned every env that was sent.", "send"
            )
        self._first_ready = False

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._begin("call_async")
        self._refuse_first_ready(name)
        request = ("call", name, args, kwargs)
        if self._pool.answers_at_once:
            self._handle.drain()
            self._answers = self._pool.call_all(request)
        else:
            self._handle.send(False, self._pool.all, [request] * self.num_envs)
        self._state = AsyncState.WAITING_CALL

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        self._end(AsyncState.WAITING_CALL)
        answers, self._answers = self._answers, None
        return tuple(answers or self._in_time(self._handle.replies(timeout), "call_wait", timeout))

    def set_attr(self, name: str, values: Any) -> None:
        self._begin("set_attr")
        self._refuse_first_ready("set_attr")
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"`values` must be one value or a list of {self.num_envs}, got a list of {len(values)}")
        self._handle.drain()
        self._pool.call([("set_wrapper_attr", name, value) for value in values], self._pool.all)

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """`timeout` is how long the envs get to close. With `terminate` they get a moment."""
        self.closed = True
        try:
            if self._state is not _IDLE:
                gym.logger.warn(
                    f"Calling `close` while waiting for a pending call to `{self._state.value}` to complete."
                )
        finally:
            self._pool.close(0.2 if terminate else timeout and max(timeout, 0.2))

    def __del__(self) -> None:
        """The pool closes itself when it is collected, and gives the envs time to close."""


def _check_observation_mode(mode: Any) -> None:
    if isinstance(mode, tuple) and len(mode) == 2:
        if not all(isinstance(space, gym.Space) for space in mode):
            raise TypeError(f"a tuple as `observation_mode` must hold two spaces, got {mode!r}")
    elif mode not in ("same", "different"):
        raise ValueError(
            "Invalid `observation_mode`, expected: 'same' or 'different' or tuple of single and batch "
            f"observation space, actual got {mode}"
        )


def _masked(mask: Any, num_envs: int) -> list[int]:
    name = "`options['reset_mask']`"
    if not isinstance(mask, np.ndarray):
        raise TypeError(f"{name} must be a numpy array, got {type(mask)}")
    if mask.shape != (num_envs,):
        raise ValueError(f"{name} must have shape `({num_envs},)`, got {mask.shape}")
    if mask.dtype != np.bool_:
        raise TypeError(f"{name} must have `dtype=np.bool_`, got {mask.dtype}")
    if not mask.any():
        raise ValueError(f"{name} must contain a boolean array with at least one True value, got reset_mask={mask}")
    return np.flatnonzero(mask).tolist()
