"""AsyncVectorEnv's methods for some of its envs. They leave the other envs' steps pending."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from envring._envs import calls
from envring._pool.options import chosen_envs
from envring._pool.protocol import Pool
from envring._shared.source import EnvFn, Source

EnvIds = Iterable[int] | int | None


def seeds_for(seed: Any, envs: Sequence[int], name: str = "seed") -> Any:
    """One seed for each of `envs`. An integer is added to each env's id."""
    if seed is None or isinstance(seed, int | np.integer):
        return [None if seed is None else int(seed) + env for env in envs]
    if isinstance(seed, str) or not hasattr(seed, "__len__"):
        raise TypeError(f"`{name}` must be an integer, a list of them or None, got {seed!r}")
    if len(seed) != len(envs):
        raise ValueError(f"`{name}` must be one seed or a list of {len(envs)}, got a list of {len(seed)}")
    return seed


def _one_each(name: str, values: Any, envs: list[int]) -> list[Any]:
    if not isinstance(values, list | tuple | range | np.ndarray) or len(values) != len(envs):
        raise ValueError(f"`{name}` must be a list with an entry for each of {len(envs)} envs, got {values!r:.80}")
    return list(values)


class OneByOne:
    _pool: Pool
    _settle: Callable[[str], None]
    _first_ready: bool

    def send_reset(self, env_ids: EnvIds, seeds: Any = None, options: Any = None) -> None:
        """Starts a reset of `env_ids`, and returns at once. recv() gives each reset as a step with no reward.

        `seeds` has one for each of those envs, or is an integer that is added to each env's id. `options` has a dict
        for each, or is one dict for all.
        """
        envs = chosen_envs(env_ids, self._pool.num_envs)
        seeds = [seed.item() if isinstance(seed, np.integer) else seed for seed in seeds_for(seeds, envs, "seeds")]
        options = [options] * len(envs) if isinstance(options, dict | None) else _one_each("options", options, envs)
        with self._pool.turns.lock:
            self._settle("send_reset")
            self._first_ready = True
            self._pool.start_resets(envs, [calls.Reset(*pair, True) for pair in zip(seeds, options, strict=True)])

    def call_each(
        self, name: str, arguments: Any = None, env_ids: EnvIds = None, *, keywords: Any = None
    ) -> tuple[Any, ...]:
        """As call(), with each env's own arguments: a tuple of them, or one that is no tuple. `keywords` has dicts."""
        envs = chosen_envs(env_ids, self._pool.num_envs)
        arguments = [()] * len(envs) if arguments is None else _one_each("arguments", arguments, envs)
        keywords = [{}] * len(envs) if keywords is None else _one_each("keywords", keywords, envs)
        pairs = zip(arguments, keywords, strict=True)
        requests = [calls.Invoke(name, own if type(own) is tuple else (own,), dict(named)) for own, named in pairs]
        return tuple(self._call_some("call_each", requests, envs))

    def rebuild(self, env_fns: Sequence[EnvFn] | EnvFn, env_ids: EnvIds = None) -> None:
        """Closes those envs, and makes one with the same spaces in each one's worker. The new envs need a reset."""
        envs = chosen_envs(env_ids, self._pool.num_envs)
        each = [env_fns] * len(envs) if callable(env_fns) else Source.of(_one_each("env_fns", env_fns, envs))
        self._call_some("rebuild", list(map(calls.Rebuild, each)), envs)

    def _call_some(self, method: str, requests: Sequence[calls.Request], envs: list[int]) -> list[Any]:
        with self._pool.turns.lock:
            self._settle(method)
            return self._pool.call(requests, envs)
