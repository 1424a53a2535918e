"""The objects that make up a stack."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """From the outermost wrapper to the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def wrappers_of(env: gym.Env) -> list[Any]:
    return list(layers(env))[:-1]


def core_of(env: gym.Env) -> Any:
    """As `env.unwrapped`, which an env with no base class lacks."""
    return list(layers(env))[-1]


def label_of(env: gym.Env) -> str:
    spec = getattr(core := core_of(env), "__dict__", {}).get("spec")
    return spec.id if isinstance(spec, gym.envs.registration.EnvSpec) else type(core).__name__


def set_or_drop(layer: Any, name: str, value: Any) -> None:
    """Sets an attribute, or deletes it if `value` is `...`."""
    if value is ...:
        vars(layer).pop(name, None)
    else:
        vars(layer)[name] = value


@contextlib.contextmanager
def replaced(layer: Any, name: str, value: Any) -> Iterator[None]:
    kept = getattr(layer, name)
    setattr(layer, name, value)
    try:
        yield
    finally:
        setattr(layer, name, kept)
