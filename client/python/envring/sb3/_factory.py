"""The functions that make a pool as an SB3 vector env."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common import env_util
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv

from envring import _client
from envring._envs.families.plugin import env as plugin_env
from envring._pool.options import KEYWORDS, for_serial_class, kwargs_for_each, needs_workers, pool_size
from envring._shared.agents import make_of_one_agent
from envring._shared.foreign import envs as foreign
from envring._shared.monitors import MonitorSettings
from envring._shared.source import EXISTING, EnvFn, Source, make_env
from envring.sb3._serial import DummyVecEnv
from envring.sb3._vec_env import SubprocVecEnv

_OURS = {SubprocVecEnv.__bases__[-1]: SubprocVecEnv, DummyVecEnv.__bases__[-1]: DummyVecEnv}


def make_vec_env(
    env_id: str | os.PathLike[str] | Callable[..., gym.Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | None = None,
    wrapper_class: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: Any = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    *,
    per_env_kwargs: Sequence[dict[str, Any]] | None = None,
    python: str | os.PathLike[str] | None = None,
    **pool_keywords: Any,
) -> VecEnv:
    """SB3's make_vec_env, with our classes in place of SB3's.

    The further keywords are `backend`, `workers`, `step_timeout`, `on_failure`, `max_worker_memory` and `name`. The
    default class is DummyVecEnv, as in SB3, and SubprocVecEnv if a keyword needs workers or `env_id` is the path of a
    plug-in. Each env's entry in `per_env_kwargs` overrides `env_kwargs`. With `python`, the envs run in that
    interpreter, and the default class is SubprocVecEnv: see docs/own-python.md.
    """
    for key in pool_keywords.keys() - set(KEYWORDS):
        raise TypeError(
            f"make_vec_env() got an unexpected keyword argument {key!r}; the env's arguments go in `env_kwargs`"
        )
    n_envs = pool_size("n_envs", n_envs)
    target: Any = os.fspath(env_id) if isinstance(env_id, os.PathLike) else env_id
    if python is not None:
        theirs = [(wrapper_class, wrapper_kwargs or {})] * isinstance(wrapper_class, str)
        where, wrapper_class = foreign.kwargs_for(python, target, theirs)[0], None if theirs else wrapper_class
        target = functools.partial(_make_foreign, target, **where)
    is_plugin = isinstance(target, str) and _client.is_plugin_path(target)
    keywords = {**(vec_env_kwargs or {}), **pool_keywords}
    if vec_env_cls is None:
        in_workers = is_plugin or python is not None or "start_method" in keywords or needs_workers(keywords)
        vec_env_cls = SubprocVecEnv if in_workers else DummyVecEnv
    cls: Any = _OURS.get(vec_env_cls, vec_env_cls) if isinstance(vec_env_cls, type) else vec_env_cls
    if cls is DummyVecEnv:
        keywords = for_serial_class(keywords)
    ours = isinstance(cls, type) and issubclass(cls, SubprocVecEnv)
    each = None if per_env_kwargs is None else kwargs_for_each(env_kwargs or {}, per_env_kwargs, n_envs)

    if is_plugin and (wrapper_class is not None or not ours):
        target = functools.partial(plugin_env.make, os.path.abspath(target))
    elif is_plugin:
        source = Source([functools.partial(make_env, target, {})] * n_envs, recipe=(target, each or env_kwargs or {}))
        envs = cls(source, **keywords)
        ranks = range(start_index, start_index + n_envs)
        envs._pool.set_monitors([_start_monitor(target, monitor_dir, rank, **(monitor_kwargs or {})) for rank in ranks])
        envs.seed(seed)
        return envs

    def construct(env_fns: list[EnvFn], **keywords: Any) -> VecEnv:
        uniform = isinstance(target, str) and wrapper_class is None and monitor_dir is None and not each
        # The seed is left out: it only takes effect at the next reset.
        identity = (
            target,
            each or env_kwargs or {},
            wrapper_class,
            wrapper_kwargs or {},
            monitor_dir,
            monitor_kwargs or {},
        )
        return cls(
            Source(env_fns, uniform, None if seed is None else seed + start_index, identity=identity), **keywords
        )

    def by_sb3(count: int, first: int, kwargs: dict[str, Any] | None, maker: Any) -> Any:
        checked = functools.partial(make_of_one_agent, target) if callable(target) else target
        return env_util.make_vec_env(
            checked, count, seed, first, monitor_dir, wrapper_class, kwargs, maker,
            keywords, monitor_kwargs, wrapper_kwargs,
        )  # fmt: skip

    maker = construct if ours else cls
    if each is None:
        return by_sb3(n_envs, start_index, env_kwargs, maker)
    envs = maker([by_sb3(1, start_index + i, own, _Unbuilt).env_fns[0] for i, own in enumerate(each)], **keywords)
    envs.seed(seed)
    return envs


def _make_foreign(env_id: str, /, **kwargs: Any) -> gym.Env:
    return make_env(env_id, {"render_mode": "rgb_array", **kwargs})


def make_atari_env(
    env_id: str | Callable[..., gym.Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | None = None,
    wrapper_kwargs: dict[str, Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_env_cls: Any = None,
    vec_env_kwargs: dict[str, Any] | None = None,
    monitor_kwargs: dict[str, Any] | None = None,
    **keywords: Any,
) -> VecEnv:
    """SB3's make_atari_env, with the default class and the further keywords of our make_vec_env."""
    return make_vec_env(
        env_id, n_envs, seed, start_index, monitor_dir, AtariWrapper, env_kwargs, vec_env_cls, vec_env_kwargs,
        monitor_kwargs, wrapper_kwargs, **keywords,
    )  # fmt: skip


class _Unbuilt:
    """Takes a vector env's place, to get the functions with which SB3's make_vec_env builds its envs."""

    def __init__(self, env_fns: list[EnvFn], **_: Any) -> None:
        self.env_fns = env_fns

    def seed(self, seed: int | None) -> None:
        """Does nothing: the real vector env is seeded later."""


def _start_monitor(
    env_id: str, folder: str | None, rank: int, info_keywords: tuple[str, ...] = (), override_existing: bool = True
) -> MonitorSettings:
    t_start = time.time()
    if folder is None:
        return MonitorSettings(t_start, None, info_keywords)
    header: dict[str, float | str] = {"t_start": t_start, "env_id": env_id}
    writer = ResultsWriter(os.path.join(folder, str(rank)), header, info_keywords, override_existing)
    writer.close()
    return MonitorSettings(t_start, writer.file_handler.name, info_keywords)


def attach(
    name: str, *, step_timeout: float | None = None, on_failure: str = "raise", fresh: bool = False
) -> SubprocVecEnv:
    """Attaches to a named pool of `envring serve`, with Monitor's episode statistics.

    `close()` leaves the pool running. With `fresh`, its envs are made anew.
    """
    envs = SubprocVecEnv(EXISTING, step_timeout=step_timeout, on_failure=on_failure, name=name, fresh=fresh)
    # The envs that have no Monitor of their own get one for this attachment.
    added = MonitorSettings(time.time())
    envs._pool.set_monitors([None if has else added for has in envs.env_is_wrapped(Monitor)])
    return envs
