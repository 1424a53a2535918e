"""Which envs are known to give the same results when several share a process."""

import collections
import itertools
import random
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import catalogue, direct, mujoco_table, purity, teams
from envring._envs.calls import layers
from envring._envs.recognition import is_plain
from envring._envs.switches import members_of

_SAFE_MODULES = (
    "gymnasium.envs.box2d.",
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.mujoco.",
    "gymnasium.envs.toy_text.",
    "gymnasium.wrappers.",
    "ale_py.env",
    "envring._envs.plugin_env",
    "rl_zoo3.gym_patches",
    "sb3_contrib.common.wrappers.time_feature",
    "stable_baselines3.common.atari_wrappers",
    "stable_baselines3.common.monitor",
)
# These wrappers draw during a step, into the one window or GL context that a process has.
_DRAWING = ("AddRenderObservation", "HumanRendering", "RecordVideo", "RenderCollection")
_CHANGEABLE = (list, dict, set, bytearray, collections.deque, random.Random, np.random.Generator, np.random.RandomState)


def _is_pure(value: Any) -> bool:
    """Whether a function that a wrapper was given, such as a clip, plainly keeps no state."""
    if not callable(value) or isinstance(value, type):
        return True
    if (getattr(value, "__module__", None) or "").startswith(("gymnasium.", "numpy")):
        return "random" not in value.__module__
    if not isinstance(value, types.FunctionType) or "random" in value.__code__.co_names:
        return False
    used = [value.__globals__.get(name) for name in value.__code__.co_names]
    used += [cell.cell_contents for cell in value.__closure__ or ()]
    return all(isinstance(item, types.ModuleType | int | float | str | None) for item in used)


def _is_known_layer(layer: gym.Env) -> bool:
    return type(layer).__module__.startswith(_SAFE_MODULES)


def process_settings(env: gym.Env) -> int:
    """A hash of what a known env shares with all others in its process: its module's and its class's attributes.

    A function that makes an env may have set them for that env alone.
    """
    if not _is_known_layer(env.unwrapped):
        return 0
    kind = type(env.unwrapped)
    values = (*members_of(kind).items(), *vars(sys.modules[kind.__module__]).items())
    settings = [(name, repr(value) if is_plain(value) else id(value)) for name, value in values if name[:2] != "__"]
    return hash((*settings, mujoco_table.has_callbacks(env)))


def _is_safe(layer: gym.Env) -> bool:
    return type(layer).__name__ not in _DRAWING and all(map(_is_pure, vars(layer).values()))


def _is_mpes(layer: Any) -> bool:
    """Whether this is a safe layer of an MPE env. Noise in its agents' actions would use NumPy's global stream."""
    is_known = type(layer).__module__.startswith(("mpe2.", "pettingzoo.utils."))
    agents = vars(layer)["world"].agents if is_known and "world" in vars(layer) else ()
    return is_known and _is_safe(layer) and not any(agent.u_noise or agent.c_noise for agent in agents)


def is_packable(env: gym.Env, reads_users_code: bool) -> bool:
    """Whether the env may share a process.

    With `reads_users_code`, so may a native env under a user's wrapper whose code is plainly self-contained.
    """
    if type(env) is teams.Team:
        return env.render_mode != "human" and all(map(_is_mpes, teams.wrapped_by(env.parallel_env)))
    if env.render_mode == "human" or not _is_known_layer(env.unwrapped) or mujoco_table.has_callbacks(env):
        return False
    reads = reads_users_code and bool(catalogue.native_id(env.unwrapped) or direct.known(env.unwrapped))
    return all(
        _is_safe(layer) if _is_known_layer(layer) else reads and purity.is_self_contained(layer)
        for layer in layers(env)
    )


def _changeable_in(value: Any, depth: int) -> Iterator[Any]:
    """The mutable objects in `value`. A view counts as the array that owns its data."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        yield value.base if isinstance(value.base, np.ndarray) else value
    elif isinstance(value, _CHANGEABLE):
        yield value
    if depth > 0 and isinstance(value, dict | list | tuple):
        for item in itertools.islice(value.values() if isinstance(value, dict) else value, 100):
            yield from _changeable_in(item, depth - 1)


def shared_data(envs: Mapping[int, gym.Env]) -> str | None:
    """A warning if a short look finds mutable data that envs share, and would not share in separate processes."""
    holders: dict[int, int] = {}
    for index, env in envs.items():
        attributes = (item for layer in layers(env) if not _is_known_layer(layer) for item in vars(layer).items())
        for name, attribute in attributes:
            for value in _changeable_in(attribute, 2) if "metadata" not in name else ():
                if holders.setdefault(id(value), index) != index:
                    return (
                        f"envs {holders[id(value)]} and {index} share a worker, and their {name!r} holds one "
                        f"{type(value).__name__}, so each sees what the other changes. Copy it in the env's "
                        "function, make it read-only, or leave `workers` out."
                    )
    return None
