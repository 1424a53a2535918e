"""Does in Python what a compiled program asks of a vector env, where C++ cannot."""

import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from envring._gymnasium.vector_env import AsyncVectorEnv
from envring._pool.local import LocalPool
from envring._shared.errors import Error, describe_value
from envring._shared.spaces import nest
from envring.jax._forms import Forms, pick


def _is_bare(envs: Any) -> bool:
    """Whether its pool's results are its own, with no code of the user's between."""
    if not (isinstance(envs, AsyncVectorEnv) and envs._may_bypass and envs.observation_mode == "same"):
        return False
    own = {name: getattr(getattr(envs, name), "__func__", None) for name in ("step", "reset")}
    return all(method is getattr(AsyncVectorEnv, name) for name, method in own.items())


def _entries(infos: Any, path: tuple[str, ...], rows: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Those of `rows` that have this info, with its value."""
    if path and isinstance(infos, dict):
        if path[0] in infos:
            mask = infos.get(f"_{path[0]}")
            yield from _entries(infos[path[0]], path[1:], rows if mask is None else rows[np.asarray(mask)[rows]])
        return
    for row in rows:
        try:
            yield row, infos if isinstance(infos, dict) else pick(infos[row], path)
        except KeyError:
            continue
        except (TypeError, IndexError):
            yield row, None


class Host:
    def __init__(self, envs: Any, forms: Forms) -> None:
        self._envs = envs
        self._forms, self._is_bare = forms, _is_bare(envs)
        pool = self._envs._pool if self._is_bare else None
        self.handle = pool.handle if isinstance(pool, LocalPool) else None
        self._sent: Any = None  # the results of send(), where a step has no halves
        self._observations: Any = None  # the latest, unless the pool has them
        self._moves: int | None = None  # the vector env's count when it gave those

    def check_open(self) -> None:
        if self._envs.unwrapped.closed:
            raise Error(f"this {type(self._envs.unwrapped).__name__} is closed")

    def serve(self, method: str, arguments: list[np.ndarray], results: list[np.ndarray]) -> None:
        """It fills `results`."""
        self.check_open()
        for array in results:
            array.fill(0)
        getattr(self, f"_{method}")(arguments, iter(results))

    @staticmethod
    def describe_failure(fail: Callable[[], None]) -> str:
        try:
            fail()
        except (Exception, SystemExit) as error:
            text = "".join(traceback.format_exception(error)).encode(errors="backslashreplace").decode()
        return text.rstrip()

    def _reset(self, arguments: list[np.ndarray], results: Iterator[np.ndarray]) -> None:
        envs, (mask, *words) = self._envs, arguments
        self._sent = None
        if mask.any():
            seed = sum(word.astype(object) << 32 * place for place, word in enumerate(words)) if words else None
            seed = seed.tolist() if isinstance(seed, np.ndarray) else seed
            observations, infos = envs.reset(seed=seed, options=None if mask.all() else {"reset_mask": mask})
        elif self.handle:
            with envs._turns.lock:
                envs._pool.send_resets([], [])
                observations, infos = envs._batcher.batch(envs._pool.receive_all(None).leaves, None), {}
        elif isinstance(envs, SyncVectorEnv) and type(envs).__module__.startswith(("envring.", "gymnasium.")):
            observations, infos = envs._observations, {}
        elif self._moves is None or self._moves != getattr(envs.unwrapped, "_moves", None):
            raise Error(
                "with an empty mask, reset() can only repeat the observations that this Env gave last. That needs one "
                "of envring's vector envs, which nothing else has stepped, reset or restored since."
            )
        else:
            observations, infos = self._observations, {}
        self._write_observations(observations, results)
        self._write_infos(infos, results)

    def _send(self, arguments: list[np.ndarray], _: Any) -> None:
        envs, pairs = self._envs, zip(arguments, self._forms.actions, strict=True)
        arrays = (array if array.dtype.kind == "f" else array.astype(leaf.dtype) for array, leaf in pairs)
        actions = nest(self._forms.spaces[1], arrays)
        if not self._is_bare:
            self._sent = envs.step(actions)
            return
        with envs._turns.lock:
            envs._begin("step")
            envs._refuse_first_ready("step")
            envs._pool.send_actions(actions, None, envs._split)

    def _recv(self, _: Any, results: Iterator[np.ndarray]) -> None:
        if self._is_bare:
            with self._envs._turns.lock:
                self._sent = self._envs._step_result(self._envs._pool.receive_all(None))
        if self._sent is None:
            raise Error("send() must come before recv()")
        (observations, *outcome, infos), self._sent = self._sent, None
        self._write_observations(observations, results)
        for name, values in zip(("reward", "`terminated`", "`truncated`"), outcome, strict=True):
            if np.shape(values) != (self._forms.num_envs,):
                raise ValueError(f"each env's {name} must be one number, and their batch is {describe_value(values)}")
            next(results)[...] = values
        self._write_infos(infos, results)
        if self._forms.has_finals:
            ended = np.flatnonzero(infos.get("_final_obs", ()))
            for leaf, array in zip(self._forms.observations, results, strict=False):
                for row in ended:
                    array[row] = np.reshape(pick(infos["final_obs"][row], leaf.path), leaf.shape)
            next(results)[ended] = True
            self._write_infos(infos.get("final_info", {}), results)

    def _write_observations(self, observations: Any, results: Iterator[np.ndarray]) -> None:
        if not self.handle:
            self._observations, self._moves = observations, getattr(self._envs.unwrapped, "_moves", None)
        for leaf, array in zip(self._forms.observations, results, strict=False):
            array[...] = pick(observations, leaf.path)

    def _write_infos(self, infos: Any, results: Iterator[np.ndarray]) -> None:
        if not isinstance(infos, dict):
            raise TypeError(f"the vector env's infos must be a dict, and they are {describe_value(infos)}")
        for path in self._forms.infos:
            array, mask = next(results), next(results)
            for row, value in _entries(infos, path, np.arange(len(mask))):
                if (given := np.asarray(value)).dtype.kind not in "biuf" or given.shape != array.shape[1:]:
                    raise TypeError(
                        f"the info {'/'.join(path)!r} of env {row} is {describe_value(value)}, and Env's `infos` "
                        f"asks for numbers of the shape {array.shape[1:]}"
                    )
                array[row], mask[row] = given, True
