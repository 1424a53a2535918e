"""Gymnasium's AsyncVectorEnv on an envring pool.

Some errors keep Gymnasium's wording, since its tests and its users' programs match on it.
"""

import functools
import multiprocessing
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError
from gymnasium.vector import AutoresetMode
from gymnasium.vector.async_vector_env import AsyncState
from gymnasium.vector.async_vector_env import AsyncVectorEnv as _Replaced
from gymnasium.vector.utils import batch_differing_spaces, batch_space, iterate

from envring import _client
from envring._core import Autoreset
from envring._envs import calls
from envring._face.batching import Batcher
from envring._face.face import Face
from envring._face.some_envs import EnvIds, SomeEnvs, one_each
from envring._gymnasium.results import CastingBatcher, add_info, infos_through, outcomes_of
from envring._pool.options import Options, chosen_envs, positive_integer
from envring._pool.protocol import Results, Split
from envring._shared import pickling
from envring._shared.source import EnvFn, Source
from envring._shared.start import Start

StepResult = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


class AsyncVectorEnv(Face, SomeEnvs, _Replaced):  # type: ignore[misc]
    """gymnasium.vector.AsyncVectorEnv on an envring pool. docs/api.md has the added keywords.

    Whatever `shared_memory` and `daemon` say, results cross in shared memory, workers end with the
    trainer, and envs may start processes.
    """

    _serial = "envring.SyncVectorEnv, which keeps the envs in this process."
    _builds_in_trainer = True  # see envring._pool.trainer_builds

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
        fresh: bool = False,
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
            Autoreset[self.autoreset_mode.value], max_concurrency, fresh,
        )  # fmt: skip

        source = Source.of(env_fns)
        builds = self._builds_in_trainer * (1 + len(source) * (observation_mode == "different"))
        start = Start(context, f"Worker<{type(self).__name__}>", daemon, drops_mpi=True, trainer_builds=builds)
        self._open(source, options, start)
        self._first_ready = False
        self._batcher: Batcher = CastingBatcher(self._pool.observation_space)
        self._layout = _client.Layout(pickling.loads, self._batcher, add_info)
        self.num_envs = self._pool.num_envs
        try:
            self._take_spaces()
        except BaseException:
            self.close()
            raise

    def _take_spaces(self) -> None:
        pool, mode = self._pool, self.observation_mode
        metadata, self.render_mode = (pool.call([calls.GetAttr(name)], [0])[0] for name in ("metadata", "render_mode"))
        self.metadata = {**(metadata or {}), "autoreset_mode": self.autoreset_mode}  # robosuite's is None
        self.single_action_space = pool.action_space
        self.action_space = batch_space(pool.action_space, self.num_envs)
        self._split: Split = functools.partial(iterate, self.action_space)
        self.single_observation_space = pool.observation_space
        if isinstance(mode, tuple):
            self.observation_space, self.single_observation_space = mode
        elif mode == "same":
            self.observation_space = batch_space(pool.observation_space, self.num_envs)
        else:
            self.observation_space = batch_differing_spaces(pool.call_all(calls.GetAttr("observation_space")))

        self._check_spaces()

    def _check_spaces(self) -> None:
        pool, mode = self._pool, self.observation_mode
        fits = pool.call_all(calls.CheckSpaces(mode == "same", self.single_observation_space, self.single_action_space))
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
    def _state(self) -> AsyncState:  # type: ignore[override]
        begun = self._turns.begun or self._turns.aside.get(get_ident())
        return AsyncState(begun[0]) if begun else AsyncState.DEFAULT

    @property
    def _moves(self) -> int:
        return self._turns.moves

    def stats(self) -> dict[str, Any]:
        """Says where the time and the memory go, with the keys of envring.sb3.SubprocVecEnv.stats()."""
        self._assert_is_running()
        return super().stats()

    def _assert_is_running(self) -> None:
        if self.closed:
            raise ClosedEnvironmentError(f"this {type(self).__name__} is closed")

    def _begin(self, method: str) -> None:
        self._assert_is_running()
        if pending := self._turns.make_way():
            self._pool.check()
            raise AlreadyPendingCallError(
                f"Calling `{method}` while waiting for a pending call to `{pending}` to complete.", pending
            )

    def _refuse_wait(self, kind: str) -> NoReturn:
        self._assert_is_running()
        self._pool.check()
        raise NoAsyncCallError(f"Calling `{kind}_wait` without any prior call to `{kind}_async`.", kind)

    def _end(self, kind: str, timeout: float | None, *arguments: Any) -> Any:
        """Waits for the pending call of this `kind`.

        The call is over even if the wait raises, and the next call then drains it.
        """
        with self._turns.lock:
            finish = self._turns.take(kind)
            if finish is None or self.closed:
                self._refuse_wait(kind)
            outcome = finish(timeout, *arguments)
        if outcome is None:
            raise multiprocessing.TimeoutError(f"`{kind}_wait` got no result within {timeout} s")
        return outcome

    def _abandon(self, error: BaseException) -> None:
        """Gives up a call that failed, perhaps between its _async and _wait halves, as after Ctrl-C."""
        if not isinstance(error, AlreadyPendingCallError):
            with self._turns.lock:
                self._turns.abandon()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        try:
            self.reset_async(seed=seed, options=options)
            return self.reset_wait()
        except BaseException as error:
            self._abandon(error)
            raise

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        with self._turns.lock:
            self._begin("reset_async")
            seeds = _seeds(seed, self._pool.all)
            envs: Sequence[int] = range(self._pool.num_envs)
            if options is not None and "reset_mask" in options:
                envs = _masked(options.pop("reset_mask"), self._pool.num_envs)
                self._refuse_first_ready("reset_async")
            self._first_ready = False
            self._pool.send_resets(envs, [calls.Reset(seeds[env], options, True) for env in envs])
            self._turns.begun = ("reset", get_ident(), self._pool.receive_all)

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, dict[str, Any]]:
        self._turns.moves += 1
        results = self._end("reset", timeout, not self.copy)
        return self._batcher.batch(results.leaves, None), self._infos(results)

    def _infos(self, results: Results) -> dict[str, Any]:
        if self._has_own("_add_info"):
            return infos_through(self._add_info, self._layout, results)
        return self._layout.infos_by_key(results)

    def step(self, actions: Any) -> StepResult:
        turns = self._turns
        turns.moves += 1
        if self._may_bypass and not (turns.begun or turns.aside or self._first_ready):  # noqa: SIM102
            if results := self._pool.try_step(actions, not self.copy, True):
                return self._step_result(results) if results.outcomes else self._layout.step_by_key(results)
        try:
            self.step_async(actions)
            return self.step_wait()
        except BaseException as error:
            self._abandon(error)
            raise

    def step_async(self, actions: Any) -> None:
        turns, pool = self._turns, self._pool
        with turns.lock:
            if turns.begun or turns.aside or self.closed or self._first_ready:
                self._begin("step_async")
                self._refuse_first_ready("step_async")
            pool.send_actions(actions, None, self._split)
            turns.begun = ("step", get_ident(), pool.receive_all)

    def step_wait(self, timeout: float | None = None) -> StepResult:
        return self._step_result(self._end("step", timeout, not self.copy))

    def _step_result(self, results: Results) -> StepResult:
        self._turns.moves += 1
        if self._may_bypass and not results.outcomes:
            return self._layout.step_by_key(results)
        usual = [results.rewards, results.terminated, results.truncated]
        rewards, terminated, truncated = outcomes_of(results) if results.outcomes else usual
        return self._batcher.batch(results.leaves, results.envs), rewards, terminated, truncated, self._infos(results)

    def send(self, actions: Any, env_ids: Iterable[int] | None = None) -> None:
        """Starts a step of `env_ids`, or of all envs, and returns at once. `actions` has a row for each of them."""
        envs, split = chosen_envs(env_ids, self._pool.num_envs), self._split
        if self.single_action_space.shape is None:
            split = functools.partial(iterate, batch_space(self.single_action_space, len(envs)))
        self._send(actions, envs, split)

    def _send(self, actions: Any, envs: list[int], split: Split) -> None:
        with self._turns.lock:
            self._settle("send")
            self._first_ready = True
            self._pool.send_actions(actions, envs, split)

    def send_reset(self, env_ids: EnvIds, seeds: Any = None, options: Any = None) -> None:
        """Starts a reset of `env_ids`, and returns at once. recv() gives each reset as a step with no reward.

        `seeds` has one for each of those envs, or is an integer that is added to each env's id. `options` has a dict
        for each, or is one dict for all.
        """
        envs = chosen_envs(env_ids, self._pool.num_envs)
        seeds = [seed.item() if isinstance(seed, np.integer) else seed for seed in _seeds(seeds, envs, "seeds")]
        options = [options] * len(envs) if isinstance(options, dict | None) else one_each("options", options, envs)
        with self._turns.lock:
            self._settle("send_reset")
            self._first_ready = True
            self._pool.start_resets(envs, [calls.Reset(*pair, True) for pair in zip(seeds, options, strict=True)])

    def recv(self, min_envs: int = 1) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any], np.ndarray]:
        """Waits until at least `min_envs` envs have stepped.

        Returns the five results of step() for all envs that are ready, and then the ids of those envs.
        """
        with self._turns.lock:
            self._begin("recv")
            if type(min_envs) is not int or not 1 <= min_envs <= self._pool.num_envs:
                min_envs = positive_integer("min_envs", min_envs)
                if min_envs > self._pool.num_envs:
                    raise ValueError(f"`min_envs` is {min_envs}, and the pool has only {self._pool.num_envs} envs")
            if not self._first_ready:
                self._pool.check()
                raise NoAsyncCallError("Calling `recv` without any prior call to `send`.", "send")
            results: Any = self._pool.receive(min_envs)
        return (*self._step_result(results), results.envs)

    def _settle(self, method: str) -> None:
        self._begin(method)
        if not self._first_ready or (self._pool.pending() and not self._pool.stepping()):
            self._pool.drain()

    def _refuse_first_ready(self, method: str) -> None:
        if self._first_ready:
            self._pool.check()
            if self._pool.stepping():
                raise AlreadyPendingCallError(
                    f"Calling `{method}` before `recv` has returned every env that was sent.", "send"
                )
        self._first_ready = False

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        try:
            self.call_async(name, *args, **kwargs)
            return self.call_wait()
        except BaseException as error:
            self._abandon(error)
            raise

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        with self._turns.lock:
            self._begin("call_async")
            self._refuse_first_ready(f"call({name!r})")
            self._turns.begun = ("call", get_ident(), self._pool.start_call(calls.Invoke(name, args, kwargs)))

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        return tuple(self._end("call", timeout))

    def set_attr(self, name: str, values: Any) -> None:
        with self._turns.lock:
            self._begin("set_attr")
            self._refuse_first_ready("set_attr")
            if not isinstance(values, list | tuple):
                values = [values] * self._pool.num_envs
            if len(values) != self._pool.num_envs:
                raise ValueError(
                    f"`values` must be one value or a list of {self._pool.num_envs}, got a list of {len(values)}"
                )
            self._pool.drain()
            self._pool.call([calls.SetWrapperAttr(name, value) for value in values], self._pool.all)

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        """Closes the pool. A pending call gets `timeout` seconds. With `terminate`, the envs get only 0.2 to close."""
        self.closed = True
        try:
            if (state := self._state) is not AsyncState.DEFAULT:
                gym.logger.warn(f"Calling `close` while waiting for a pending call to `{state.value}` to complete.")
        finally:
            self._pool.close(*((0, 0.2) if terminate else (timeout, None)))

    def __del__(self) -> None:
        """Does nothing: the pool closes itself when it is collected, and gives the envs time to close."""


def _check_observation_mode(mode: Any) -> None:
    if isinstance(mode, tuple) and len(mode) == 2:
        if not all(isinstance(space, gym.Space) for space in mode):
            raise TypeError(f"a tuple as `observation_mode` must hold two spaces, got {mode!r}")
    elif mode not in ("same", "different"):
        raise ValueError(
            "Invalid `observation_mode`, expected: 'same' or 'different' or tuple of single and batch "
            f"observation space, actual got {mode}"
        )


def _seeds(seed: Any, envs: Sequence[int], name: str = "seed") -> Any:
    """One seed for each of `envs`. An integer is added to each env's id."""
    if seed is None or isinstance(seed, int | np.integer):
        return [None if seed is None else int(seed) + env for env in envs]
    if isinstance(seed, str) or not hasattr(seed, "__len__"):
        raise TypeError(f"`{name}` must be an integer, a list of them or None, got {seed!r}")
    if len(seed) != len(envs):
        raise ValueError(f"`{name}` must be one seed or a list of {len(envs)}, got a list of {len(seed)}")
    return seed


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
