"""Makes an env from its name, in its own Python."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

from envring._shared.foreign.old_gym import is_before, layers_of, takes


def _imported(name: str) -> Any:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    if not os.path.isfile(name):
        raise FileNotFoundError(f"there is no file {os.path.abspath(name)}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(name)))
    return importlib.import_module(os.path.basename(name)[: -len(".py")])


def _library_of(env_id: str) -> Any:
    """Whichever of the two knows the id. One that a module has imported comes first, since it has registered there."""
    names = sorted(filter(importlib.util.find_spec, ("gymnasium", "gym")), key=lambda name: name not in sys.modules)
    if not names:
        raise ModuleNotFoundError(f"No module named 'gymnasium' or 'gym', to make {env_id!r}")
    for name in names:
        registry = importlib.import_module(name).envs.registry
        if env_id in getattr(registry, "env_specs", registry):
            return sys.modules[name]
    return sys.modules[names[0]]


def _by_id(env_id: str, kwargs: dict[str, Any], render_mode: str | None) -> Any:
    library = _library_of(env_id)
    if not is_before(library, 26):
        try:
            return library.make(env_id, **kwargs, **({"render_mode": render_mode} if render_mode else {}))
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            return library.make(env_id, **kwargs)
    steps = kwargs.pop("max_episode_steps", None)
    env = library.make(env_id, **kwargs)
    limits = [layer for layer in layers_of(env) if isinstance(layer, library.wrappers.TimeLimit)]
    if steps is not None and limits:
        limits[0]._max_episode_steps = env.spec.max_episode_steps = steps
    return env if steps is None or limits else library.wrappers.TimeLimit(env, steps)


def make(name: str, kwargs: dict[str, Any], wrappers: list[tuple[str, dict[str, Any]]]) -> Any:
    """`render_mode` reaches only an env that asks for it. An old one is told at each render()."""
    render_mode, (module, _, last) = kwargs.pop("render_mode", None), name.rpartition(":")
    function = getattr(_imported(module), last, None) if module else None
    if callable(function):
        if render_mode and takes(function, "render_mode"):
            kwargs["render_mode"] = render_mode
        env = function(**kwargs)
    elif module and last.isidentifier() and last.islower():
        raise AttributeError(f"{module} has no function {last!r}")
    else:
        env = _by_id(last, kwargs, render_mode)
    for wrapper, keywords in wrappers:
        module, _, last = wrapper.rpartition(":")
        env = getattr(_imported(module), last)(env, **keywords)
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise TypeError(f"{name} must return an env, with step() and reset(), got {type(env).__name__}")
    return env
