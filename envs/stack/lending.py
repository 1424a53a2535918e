"""Lends an env's state to a built-in env that steps it without the GIL, and takes it back.

server/worker/python/threaded_envs.h says when. The built-in env does the work of a time limit and of an outermost
Monitor too. Other wrappers would need a second implementation there, so envs under them are never lent.
"""

import dataclasses
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np
from envring._envs.families import registry
from envring._envs.families.family import Family, Recipe, Returned
from envring._envs.monitor_logs import MONITOR
from envring._envs.saving import format, named_state
from envring._envs.stack.layers import core_of, label_of, layers, wrappers_of
from envring._envs.stack.recognition import StaysInPython, follow, full_name
from envring._envs.wrappers import known as wrappers
from envring._stack import SingleEnv

# As NativeEnvs::borrow() takes it. "monitor" is from monitor_settings(), and the rest is as in a snapshot.
Loan = TypedDict(
    "Loan",
    {
        "kwargs": format.Fields, "state": format.Fields | None, "stream": np.ndarray, "steps": np.ndarray,
        "return": np.ndarray, "rewards": np.ndarray | None, "monitor": tuple[float, bool] | None,
    },
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Form:
    """What all envs of one worker's threads must have in common."""

    id: str
    wrappers: tuple[str, ...]
    observation: tuple[Any, ...]
    action: tuple[Any, ...]


def _family_of(env: gym.Env) -> Family:
    family = registry.family_of(core_of(env))
    assert family is not None, "only a stack whose layers are all native may be lent"
    return family


def _outline(space: Any) -> tuple[Any, ...]:
    """A Python space, or a built-in env's description of one."""
    if isinstance(space, dict):
        return (int(space["high"][0]) + 1, 0) if space["discrete"] else (tuple(space["shape"]), space["dtype"])
    if type(space) is gym.spaces.Discrete and space.dtype == np.int64:
        return int(space.n), int(space.start)
    return (space.shape, space.dtype) if type(space) is gym.spaces.Box else ()


def monitor_of(env: gym.Env) -> Any:
    return env if full_name(type(env)) == MONITOR else None


def monitor_settings(env: gym.Env) -> tuple[float, bool] | None:
    """The start time of its Monitor, and whether the end of an episode needs more than its numbers."""
    monitor = monitor_of(env)
    return monitor and (float(monitor.t_start), bool(monitor.results_writer or monitor.info_keywords))


def _check_wrappers(env: gym.Env) -> None:
    if name := wrappers.first_unusual(env):
        raise StaysInPython(f"{label_of(env)} is under the wrapper {name}", False)
    limits = [full_name(type(wrapper)) for wrapper in wrappers_of(env) if wrappers.is_time_limit(wrapper)]
    if wrappers.ZOO_TIME_LIMIT in limits and len(limits) > 1:
        raise StaysInPython("it has rl-zoo's TimeLimit and another")
    if (monitor := monitor_of(env)) and (monitor.reset_keywords or not monitor.allow_early_resets):
        raise StaysInPython("its Monitor has reset_keywords, or forbids early resets")
    for layer in layers(env):
        follow(layer, [], "reset")


def recipe_for(env: gym.Env) -> tuple[Recipe, Form]:
    """The built-in env that can stand for a stack whose layers are all native. Raises StaysInPython."""
    _check_wrappers(env)
    recipe = _family_of(env).recipe_for(core_of(env))
    described = SingleEnv(recipe.id, recipe.kwargs).describe()
    names = tuple(full_name(type(wrapper)) for wrapper in wrappers_of(env))
    form = Form(recipe.id, names, _outline(described["observation"]), _outline(described["action"]))
    if (_outline(env.observation_space), _outline(env.action_space)) != (form.observation, form.action):
        raise StaysInPython("its spaces are not the native env's")
    recipe.kwargs |= {
        "max_episode_steps": named_state.time_limit_of(env) or -1,
        "envring.zoo_time_limit": wrappers.ZOO_TIME_LIMIT in names,
        "envring.ignore_unknown": True,
    }
    return recipe, form


def lend(env: gym.Env, recipe: Recipe, episode: format.SavedEnv) -> Loan:
    """Raises StaysInPython, and changes nothing. `episode` has the "steps" and the "return" that the worker counts."""
    if not named_state.is_in_an_episode(env):
        raise StaysInPython("it needs a reset", False)
    core, saved = core_of(env), episode | named_state.save_episode(env, episode)
    return {
        "kwargs": recipe.kwargs,
        "state": _family_of(env).state_to_lend(core),
        "stream": named_state.stream_of(core),
        "steps": saved["steps"],
        "return": saved["return"],
        "rewards": saved.get("rewards"),
        "monitor": monitor_settings(env),
    }


def take_back(env: gym.Env, returned: Returned, were_made_since: bool) -> None:
    """Makes the objects what they would be had they taken the built-in env's steps and resets."""
    if not (returned["was_reset"] or returned["new_steps"]):
        return
    core, saved, seed = core_of(env), returned["saved"], returned["seed"]
    _family_of(env).take_back(core, returned, were_made_since)
    if seed is None:
        format.set_words(core._np_random, saved["stream"])
    else:
        core._np_random_seed = int.from_bytes(seed.tobytes(), "little") if isinstance(seed, np.ndarray) else seed
        is_loaded = core._np_random_seed < 0
        generator = np.random.default_rng(0 if is_loaded else core._np_random_seed)
        core._np_random = format.set_words(generator, saved["stream"])
    named_state.count_as_started(env)
    named_state.load_episode(env, saved)
    if monitor := monitor_of(env):
        totals, lengths, times = np.frombuffer(returned["episodes"]).reshape(-1, 3).T
        monitor.total_steps += returned["new_steps"]
        monitor.episode_returns += totals.tolist()
        monitor.episode_lengths += lengths.astype(int).tolist()
        monitor.episode_times += times.tolist()
