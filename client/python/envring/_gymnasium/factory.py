"""The functions that make a pool as a Gymnasium vector env."""

import copy
import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, VectorizeMode, _find_spec
from gymnasium.vector import AutoresetMode

from envring import _client
from envring._envs.families.plugin import env as plugin_env
from envring._gymnasium.serial import SyncVectorEnv
from envring._gymnasium.vector_env import AsyncVectorEnv
from envring._pool.options import KEYWORDS, for_serial_class, kwargs_for_each, log_once, needs_workers, pool_size
from envring._shared.foreign import envs as foreign
from envring._shared.source import EXISTING, Source, make_env

_NOT_ALES = (
    "envring.make_vec gives an Atari id's own env, as gym.make_vec's \"sync\" mode does. By default gym.make_vec "
    "gives ale-py's AtariVectorEnv, whose frames are grey, 84x84 and stacked. For such frames, pass frameskip=1 and "
    "wrappers=[AtariPreprocessing, partial(FrameStackObservation, stack_size=4)], or ask for "
    'vectorization_mode="vector_entry_point". vectorization_mode="async" turns this note off.'
)


def _refuse_what_needs_a_pool(spec: EnvSpec, keywords: dict[str, Any]) -> None:
    for key in ("max_worker_memory", "nodes", "on_failure", "per_env_kwargs", "step_timeout"):
        if keywords.get(key) is not None:
            raise ValueError(
                f"{spec.id} makes its vector env itself, in its vector entry point, so `{key}` cannot apply. Start the "
                "program with `envring run` to have that entry point use envring's classes."
            )


def make_vec(
    id: str | EnvSpec | os.PathLike[str] | Callable[..., gym.Env],
    num_envs: int = 1,
    vectorization_mode: VectorizeMode | str | None = None,
    vector_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    *,
    autoreset_mode: str | AutoresetMode | None = None,
    per_env_kwargs: Sequence[dict[str, Any]] | None = None,
    python: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> AsyncVectorEnv:
    """gymnasium.make_vec with envring's classes, and "async" as the default mode.

    "sync" gives our SyncVectorEnv, unless a keyword needs workers. "vector_entry_point", and an id with no other entry
    point, give the env's own vector env.

    `id` may also be a function that makes an env, or the path of a plug-in. `backend`, `workers`, `step_timeout`,
    `on_failure`, `max_worker_memory` and `name` go to the pool, and all other keywords to the envs. Each env's entry in
    `per_env_kwargs` overrides those keywords. With `python`, the envs run in that interpreter: see docs/own-python.md.
    """
    face = kwargs.pop("_face", None)  # envring.ray passes its own class
    ours = {key: kwargs.pop(key) for key in KEYWORDS if key in kwargs}
    if autoreset_mode is not None:
        ours["autoreset_mode"] = autoreset_mode
    target: Any = os.fspath(id) if isinstance(id, os.PathLike) else id
    if python is not None:
        where, wrappers = foreign.kwargs_for(python, target, wrappers or ())
        kwargs |= where
    recipe = (target, dict(kwargs)) if isinstance(target, str) else None
    is_plugin = isinstance(target, str) and python is None and _client.is_plugin_path(target)
    if isinstance(target, str | EnvSpec) and not is_plugin and python is None:
        target = copy.deepcopy(_find_spec(target) if isinstance(target, str) else target)
        # The spec of an earlier vector env holds make_vec()'s own arguments among its kwargs.
        saved, target.kwargs = target.kwargs, {}
        num_envs = saved.pop("num_envs", num_envs)
        vectorization_mode = saved.pop("vectorization_mode", vectorization_mode)
        vector_kwargs = saved.pop("vector_kwargs", vector_kwargs)
        wrappers = saved.pop("wrappers", wrappers)
        kwargs = {**saved, **kwargs}
        default = "vector_entry_point" if target.entry_point is None and target.vector_entry_point else "async"
        if VectorizeMode(vectorization_mode or default) == VectorizeMode.VECTOR_ENTRY_POINT:
            _refuse_what_needs_a_pool(target, {**ours, "per_env_kwargs": per_env_kwargs, "nodes": face})
            made: Any = gym.make_vec(target, num_envs, "vector_entry_point", vector_kwargs, wrappers, **kwargs | ours)
            return made
        if vectorization_mode is None and not wrappers and str(target.vector_entry_point).startswith("ale_py"):
            log_once(logging.WARNING, _NOT_ALES)
    elif not callable(target) and not isinstance(target, str):
        raise gym.error.Error(f"Invalid id type: {type(id)}. Expected an id, an EnvSpec, a function or a path")
    mode, keywords = VectorizeMode(vectorization_mode or "async"), {**(vector_kwargs or {}), **ours}
    if face is None and mode == VectorizeMode.SYNC and not needs_workers(keywords):
        face, keywords = SyncVectorEnv, for_serial_class(keywords)
    if is_plugin and (wrappers or face is SyncVectorEnv):
        target = functools.partial(plugin_env.make, os.path.abspath(target))
    num_envs = pool_size("num_envs", num_envs)

    env_fn = functools.partial(make_env, target, kwargs, tuple(wrappers or ()))
    plain = not wrappers and not callable(target)
    source = Source([env_fn] * num_envs, uniform=plain, recipe=recipe if plain else None, identity=env_fn)
    if per_env_kwargs is not None:
        each = kwargs_for_each(kwargs, per_env_kwargs, num_envs)
        env_fns = [functools.partial(make_env, target, own, tuple(wrappers or ())) for own in each]
        source = Source(env_fns, recipe=source.recipe and (source.recipe[0], each))
    source.is_foreign = python is not None
    envs = (face or AsyncVectorEnv)(source, **keywords)
    if isinstance(target, EnvSpec):
        shown = {"num_envs": num_envs != 1 and num_envs, "vector_kwargs": vector_kwargs, "wrappers": wrappers}
        envs.spec = copy.deepcopy(target)
        envs.spec.kwargs = {**kwargs, "vectorization_mode": mode.value}
        envs.spec.kwargs.update({key: value for key, value in shown.items() if value})
    return envs


def attach(
    name: str,
    *,
    autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    copy: bool = True,
    step_timeout: float | None = None,
    on_failure: str = "raise",
    fresh: bool = False,
) -> AsyncVectorEnv:
    """Attaches to a named pool of `envring serve`. Call `reset()` first. `close()` leaves the pool running.

    With `fresh`, its envs are made anew.
    """
    return AsyncVectorEnv(
        EXISTING,
        copy=copy,
        autoreset_mode=autoreset_mode,
        step_timeout=step_timeout,
        on_failure=on_failure,
        name=name,
        fresh=fresh,
    )
