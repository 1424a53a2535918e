"""call_each() and rebuild(). They leave the other envs' steps pending."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from envring._envs import calls
from envring._pool.options import chosen_envs
from envring._pool.protocol import Pool
from envring._shared.source import EnvFn, Source

EnvIds = Iterable[int] | int | None


def one_each(name: str, values: Any, envs: list[int]) -> list[Any]:
    if not isinstance(values, list | tuple | range | np.ndarray) or len(values) != len(envs):
        raise ValueError(f"`{name}` must be a list with an entry for each of {len(envs)} envs, got {values!r:.80}")
    return list(values)


def refuse_teams(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("send_reset() and rebuild() are for envs of one agent")


class SomeEnvs:
    _pool: Pool
    _settle: Callable[[str], None]
    render_mode: Any

    def call_each(
        self, name: str, arguments: Any = None, env_ids: EnvIds = None, keywords: Any = None
    ) -> tuple[Any, ...]:
        """As call(), with each env's own arguments: a tuple of them, or one that is no tuple. `keywords` has dicts."""
        envs = chosen_envs(env_ids, self._pool.num_envs)
        arguments = [()] * len(envs) if arguments is None else one_each("arguments", arguments, envs)
        keywords = [{}] * len(envs) if keywords is None else one_each("keywords", keywords, envs)
        pairs = zip(arguments, keywords, strict=True)
        requests = [calls.Invoke(name, own if type(own) is tuple else (own,), dict(named)) for own, named in pairs]
        return tuple(self._call_some("call_each", requests, envs))

    def rebuild(self, env_fns: Sequence[EnvFn] | EnvFn, env_ids: EnvIds = None) -> None:
        """Closes those envs, and makes one with the same spaces in each one's worker. The new envs need a reset.

        If one function fails, only its env is made as it was before.
        """
        envs = chosen_envs(env_ids, self._pool.num_envs)
        each = [env_fns] * len(envs) if callable(env_fns) else Source.of(one_each("env_fns", env_fns, envs))
        self._call_some("rebuild", list(map(calls.Rebuild, each)), envs)
        if 0 in envs:
            (self.render_mode,) = self._call_some("rebuild", [calls.GetAttr("render_mode")], [0])

    def _call_some(self, method: str, requests: Sequence[calls.Request], envs: list[int]) -> list[Any]:
        with self._pool.turns.lock:
            self._settle(method)
            return self._pool.call(requests, envs)
