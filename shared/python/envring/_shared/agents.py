"""Tells envs of one agent from PettingZoo's, without importing it, and from what is no env at all."""

from collections.abc import Callable
from typing import Any, TypeVar

Env = TypeVar("Env")


def _is_a(env: Any, name: str) -> bool:
    return any(cls.__name__ == name and str(cls.__module__).startswith("pettingzoo.") for cls in type(env).__mro__)


def is_parallel(env: Any) -> bool:
    return _is_a(env, "ParallelEnv")


def is_turn_based(env: Any) -> bool:
    return _is_a(env, "AECEnv")


def is_multi_agent(env: Any) -> bool:
    return is_parallel(env) or is_turn_based(env)


def refuse_turns(env: Any) -> None:
    if is_turn_based(env):
        raise TypeError(
            f"{env} is a turn-based PettingZoo env, and envring steps all of an env's agents at once. Use its "
            "module's parallel_env(), or pettingzoo.utils.aec_to_parallel(), with envring.pettingzoo. If its agents "
            "must take turns, put it in Tianshou's PettingZooEnv and use envring.tianshou.SubprocVectorEnv."
        )


def of_one_agent(env: Env) -> Env:
    """Returns `env`, or raises if it is a PettingZoo env."""
    refuse_turns(env)
    if is_parallel(env):
        raise TypeError(
            f"{env} is a PettingZoo env, and this class takes envs of one agent. Use ParallelVectorEnv from "
            "envring.pettingzoo, or its concat_vec_envs for a policy that all agents share."
        )
    return env


def with_env_methods(env: Env, maker: str) -> Env:
    """Returns `env`, which need have no base class, or raises if it cannot be stepped."""
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise TypeError(f"{maker} must return an Env, with step() and reset(), got {type(env)}")
    return env


def make_of_one_agent(make: Callable[..., Env], /, **kwargs: Any) -> Env:
    return of_one_agent(make(**kwargs))
