"""The keywords that every constructor and factory takes, checked."""

import dataclasses
import logging
import math
import numbers
import os
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from envring import _client, _core
from envring._core import Autoreset, Backend
from envring._shared import errors

_LEAST_BYTES_PER_ENV = 1500.0
KEYWORDS = ("backend", "workers", "step_timeout", "on_failure", "max_worker_memory", "name", "fresh")


def needs_workers(keywords: dict[str, Any]) -> bool:
    """Whether any of these keywords asks for something that only worker processes have."""
    defaults = {field.name: field.default for field in dataclasses.fields(Options)}
    return any(keywords.get(key, defaults[key]) != defaults[key] for key in KEYWORDS if key != "backend")


def for_serial_class(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords, less those about workers that have their default values."""
    return {key: value for key, value in keywords.items() if key not in KEYWORDS[1:] or needs_workers({key: value})}


_said: set[str] = set()


def log_once(level: int, text: str) -> None:
    if text not in _said:
        _said.add(text)
        logging.getLogger("envring").log(level, "%s", text)


def say_once(reason: str, surprising: bool) -> None:
    """Logs why a layer runs in Python."""
    if reason:
        log_once(logging.WARNING if surprising else logging.INFO, f"envring steps a layer in Python: {reason}")


def positive_integer(name: str, value: Any) -> int:
    whole = isinstance(value, numbers.Real) and math.isfinite(value) and value == math.floor(value)
    if isinstance(value, bool) or not whole or value < 1:
        raise ValueError(f"`{name}` must be a positive integer, got {value!r}")
    return int(value)


def pool_size(name: str, value: Any) -> int:
    """Refuses a pool that cannot fit, before anything is made for each of its envs."""
    count = positive_integer(name, value)
    if count > _client.MAX_ENVS:
        raise errors.PoolTooLarge(f"a pool of {count} envs cannot fit in memory. Use fewer envs.")
    _client.require_memory(_LEAST_BYTES_PER_ENV * count, count)
    return count


def chosen_envs(env_ids: Any, num_envs: int) -> list[int]:
    """The envs that `env_ids` names. It is None for all, one id, several ids, or a mask with a bool for each env."""
    if env_ids is None:
        return list(range(num_envs))
    array = np.atleast_1d(list(env_ids) if isinstance(env_ids, Iterator | Set) else env_ids)
    if array.dtype.kind == "b" and array.shape == (num_envs,):
        return np.flatnonzero(array).tolist()
    envs = array.tolist()
    if envs and not (array.dtype.kind in "iu" and array.ndim == 1 and 0 <= min(envs) <= max(envs) < num_envs):
        raise ValueError(f"`env_ids` must be integers from 0 to {num_envs - 1}, or {num_envs} bools, got {envs!r:.80}")
    return envs


def kwargs_for_each(shared: dict[str, Any], own: Any, num_envs: int) -> list[dict[str, Any]]:
    if not isinstance(own, list | tuple) or len(own) != num_envs or not all(isinstance(one, dict) for one in own):
        raise ValueError(f"`per_env_kwargs` must be a list of {num_envs} dicts, one for each env, got {own!r:.80}")
    return [{**shared, **one} for one in own]


@dataclasses.dataclass
class Options:
    backend: str | None = None
    workers: int | None = None
    step_timeout: float | None = None
    on_failure: str = "raise"
    max_worker_memory: int | None = None
    name: str | None = None
    # The face sets the fields below.
    autoreset: int = Autoreset.NextStep
    max_concurrency: int | None = None
    fresh: bool = False  # a keyword too

    def __post_init__(self) -> None:
        _core.close_timeout()  # refuses a bad value before any env is built
        source = "`backend`"
        if self.backend is None:
            source, self.backend = "ENVRING_BACKEND", os.environ.get("ENVRING_BACKEND") or "auto"
        if self.backend not in ("auto", "native", "python"):
            raise ValueError(f'{source} must be "auto", "native" or "python", got {self.backend!r}')
        if self.on_failure not in ("raise", "restart"):
            raise ValueError(f'`on_failure` must be "raise" or "restart", got {self.on_failure!r}')
        self.wanted, self.restarts = Backend[self.backend.title()], self.on_failure == "restart"
        if self.workers is not None:
            self.workers = min(positive_integer("workers", self.workers), 2**31)
        if isinstance(self.max_worker_memory, str):
            raise ValueError(f"`max_worker_memory` must be bytes, such as 2 * 2**30, got {self.max_worker_memory!r}")
        if self.max_worker_memory is not None:
            self.max_worker_memory = positive_integer("max_worker_memory", self.max_worker_memory)
        if self.step_timeout is not None:
            timeout: Any = self.step_timeout
            if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
                raise ValueError(f"`step_timeout` must be seconds above zero, got {timeout!r}")
            self.step_timeout = float(timeout)
        if self.name is not None and not (isinstance(self.name, str) and self.name and self.name.isprintable()):
            raise ValueError(f"`name` must be a printable string that is not empty, got {self.name!r}")
        if self.fresh and self.name is None:
            raise ValueError("`fresh` is for a pool with a `name`. Any other has new envs anyway.")
