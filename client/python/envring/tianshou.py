"""Tianshou's SubprocVectorEnv on an envring pool. See docs/trainers.md.

Its errors keep Tianshou's types, since its users' programs may catch them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tianshou.env.venvs import GYM_RESERVED_KEYS
from tianshou.env.venvs import SubprocVectorEnv as _Replaced

from envring import _client
from envring._core import Autoreset
from envring._envs import calls, opaque
from envring._envs.calls import Request
from envring._face.batching import Batcher
from envring._face.face import Face
from envring._pool.local import LocalPool
from envring._pool.options import Options, chosen_envs
from envring._pool.protocol import Results
from envring._shared import pickling
from envring._shared.source import Source
from envring._shared.start import Start

__all__ = ["SubprocVectorEnv"]
Ids = int | Sequence[int] | np.ndarray | None
# Observations, rewards, terminated, truncated and infos, as Tianshou's step() returns them.
Step = tuple[np.ndarray, ...]


def _objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _stack(values: Any) -> np.ndarray:
    """Stacks values as Tianshou does. An array is stacked already."""
    if isinstance(values, np.ndarray):
        return values
    try:
        return np.stack(values)
    except ValueError:
        return _objects(values)


class SubprocVectorEnv(Face, _Replaced):
    """Tianshou's SubprocVectorEnv on an envring pool. docs/api.md has the added keywords."""

    _serial = "Tianshou's DummyVectorEnv, which keeps the envs in this process."
    _pool: LocalPool

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Any]],
        wait_num: int | None = None,
        timeout: float | None = None,
        share_memory: bool = False,
        context: Any = None,
        *,
        backend: str | None = None,
        workers: int | None = None,
        step_timeout: float | None = None,
        on_failure: str = "raise",
        max_worker_memory: int | None = None,
        name: str | None = None,
    ) -> None:
        self._env_fns, self.env_num, self.timeout = env_fns, len(env_fns), timeout
        self.wait_num = wait_num or self.env_num
        if not 1 <= self.wait_num <= self.env_num or not (timeout is None or timeout > 0):
            raise AssertionError(
                f"`wait_num` must be from 1 to {self.env_num} and `timeout` above 0, got {wait_num} and {timeout}"
            )
        self.is_async, self.is_closed = self.wait_num != self.env_num or timeout is not None, False
        self.waiting_id, self.ready_id = [], list(range(self.env_num))
        self._arrived: list[Results] = []  # steps that were received early, to make way for a call
        options = Options(backend, workers, step_timeout, on_failure, max_worker_memory, name, Autoreset.Disabled)
        source = Source([functools.partial(opaque.make, env_fn) for env_fn in Source.of(env_fns)])
        self._open(source, options, Start(context if isinstance(context, str | None) else context.get_start_method()))
        self._layout = _client.Layout(pickling.loads, Batcher(self._pool.observation_space), None)
        self._all = list(range(self.env_num))
        # With shared memory, Tianshou casts an observation to its space's dtype.
        self._cast = self._pool.observation_space.dtype if share_memory else None

    __getattribute__ = object.__getattribute__

    def __getattr__(self, name: str) -> Any:
        if name in GYM_RESERVED_KEYS:
            return self.get_env_attr(name)
        return object.__getattribute__(self, name)

    def _ids(self, ids: Ids, must_be_ready: bool = True) -> list[int]:
        self._assert_is_not_closed()
        try:
            envs = chosen_envs(ids, self.env_num)
        except ValueError:  # ids may be negative, and count from the end as in a list
            envs = [self._all[env] for env in np.atleast_1d(np.asarray(ids))]
        if self.waiting_id and must_be_ready:
            self._assert_id(envs)
        return envs

    def _settle(self, method: str) -> None:
        self._ids(None)
        self._pool.drain()

    def _call(self, request: Request, ids: Ids) -> list[Any]:
        with self._turns.lock:
            envs = self._ids(ids)
            if not self.waiting_id:
                self._pool.drain()
            return self._pool.call([request] * len(envs), envs)

    def get_env_attr(self, key: str, id: Ids = None) -> list[Any]:
        return self._call(calls.GetGivenAttr(key), id)

    def set_env_attr(self, key: str, value: Any, id: Ids = None) -> None:
        self._call(calls.SetCoreAttr(key, value), id)

    def render(self, **kwargs: Any) -> list[Any]:
        if self.waiting_id:
            raise RuntimeError(f"the envs {self.waiting_id} are still stepping, so they cannot be drawn")
        return self._call(calls.Method("render", (), kwargs), None)

    def seed(self, seed: int | list[int] | None = None) -> list[Any]:
        each = (
            [None if seed is None else seed + env for env in self._all] if isinstance(seed, int | None) else list(seed)
        )
        with self._turns.lock:
            self._settle("seed")
            answers = self._pool.call([calls.Seed(seed) for _, seed in zip(self._all, each, strict=True)], self._all)
            if others := [env for env in self._all if answers[env] is ...]:
                self._pool.reset_some(others, [calls.Reset(each[env]) for env in others])
            return [None if answer is ... else answer for answer in answers]

    def _observations(self, results: Results) -> np.ndarray:
        observations = _stack(results.leaves[0])
        return observations if self._cast is None else observations.astype(self._cast, copy=False)

    def _restored(self, results: Results) -> Any:
        return self._observations(results)

    def reset(self, env_id: Ids = None, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        request = calls.Reset(kwargs.pop("seed", None), kwargs.pop("options", None), keywords=kwargs or None)
        with self._turns.lock:
            envs = self._ids(env_id)
            if not self.waiting_id:
                self._pool.drain()
            results = self._pool.reset_some(envs, [request] * len(envs))
        if isinstance(results.leaves[0][0], tuple):
            raise TypeError("Tianshou takes no tuples as observations. Make them arrays or dicts.")
        return self._observations(results), _objects(self._layout.infos_by_env(results))

    def _step_of(self, results: Results) -> Step:
        infos = self._layout.infos_by_env(results)
        for info, env in zip(infos, self._all if results.envs is None else results.envs.tolist(), strict=True):
            info["env_id"] = env
        outcome = [results.rewards.astype(results.reward_dtype, copy=False), results.terminated, results.truncated]
        if results.outcomes:
            usual = enumerate(zip(*outcome, strict=True))
            outcome = list(map(np.stack, zip(*(results.outcomes.get(row, own) for row, own in usual), strict=True)))
        return self._observations(results), *outcome, _objects(infos)

    def step(self, action: Any, id: Ids = None) -> Any:
        with self._turns.lock:
            envs = self._ids(id, must_be_ready=action is not None)
            if action is not None and len(action) != len(envs):
                raise AssertionError(f"expected actions for {len(envs)} envs, got {len(action)}")
            if self.is_async:
                return self._step_first_ready(action, envs)
            step = self._step_together(action, envs)
        for info, given in zip(step[-1], () if id is None else np.atleast_1d(id), strict=False):
            info["env_id"] = given if given < 0 else info["env_id"]  # Tianshou repeats an id that counts from the end
        return step

    def _step_together(self, action: Any, envs: list[int]) -> Step:
        if action is None:
            raise ValueError("`action` may be None only with `wait_num` or `timeout`")
        pool = self._pool
        if envs == self._all and (results := pool.try_step(action, False, False)):
            return self._step_of(results)
        pool.drain()
        pool.send_actions(action, envs, iter)
        step = self._step_of(pool.receive(len(envs)))
        order = np.argsort(np.argsort(envs))  # the pool returns the envs in ascending order
        return tuple(column[order] for column in step)

    def _step_first_ready(self, action: Any, envs: list[int]) -> Step:
        pool, parts, self._arrived = self._pool, self._arrived, []
        try:
            if action is not None and envs:
                pool.send_actions(action, envs, iter)
                self.waiting_id += envs
            if not self.waiting_id:
                raise ValueError("no env is stepping, so there is nothing to wait for")
            if (missing := min(self.wait_num, len(self.waiting_id)) - sum(len(part.rewards) for part in parts)) > 0:
                parts += [pool.receive(missing, self.timeout)]
        except BaseException:
            self._arrived = parts
            self._note_who_waits()
            raise
        self._note_who_waits()
        steps = list(map(self._step_of, parts))
        return steps[0] if len(steps) == 1 else tuple(map(np.concatenate, zip(*steps, strict=True)))

    def _note_who_waits(self) -> None:
        waiting = {*self._pool.stepping(), *(env for part in self._arrived for env in part.envs.tolist())}  # type: ignore[union-attr]
        self.waiting_id, self.ready_id = sorted(waiting), [env for env in self._all if env not in waiting]

    def close(self) -> None:
        self._assert_is_not_closed()
        self.is_closed = True
        self._pool.close()
