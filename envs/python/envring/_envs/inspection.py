"""Looks at one Python env: is it a native env under the standard wrappers, and with what settings?"""

import dataclasses
import inspect
import os
import sys
import types
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import catalogue, mujoco_table
from envring._envs.calls import layers
from envring._shared.monitors import MonitorSettings

_MONITOR = "stable_baselines3.common.monitor.Monitor"
_ZOO_TIME_LIMIT = "rl_zoo3.gym_patches.PatchedTimeLimit"
_TIME_LIMITS = ("gymnasium.wrappers.common.TimeLimit", _ZOO_TIME_LIMIT)
_PASSIVE = ("gymnasium.wrappers.common.OrderEnforcing", "gymnasium.wrappers.common.PassiveEnvChecker")


class StaysInPython(Exception):
    """Its text is the reason. It is surprising if the env has a native one, and no wrapper is the cause."""

    def __init__(self, reason: str, surprising: bool = True) -> None:
        super().__init__(reason)
        self.surprising = surprising


@dataclasses.dataclass
class Findings:
    native_id: str
    kwargs: dict[str, Any]  # the env's attributes, named as the native env's kwargs
    wrappers: list[str]
    monitor: MonitorSettings | None
    stream: np.ndarray | None  # the state of its random generator, if it has made one
    seed: int | None
    constants: list[Any]  # all else that the trainer could tell two envs apart by


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return isinstance(value, bool | int | float | str | np.number | np.bool_ | None)


def _check_unpatched(layer: gym.Env) -> None:
    for name, value in vars(layer).items():
        if callable(value):
            raise StaysInPython(f"{type(layer).__name__}.{name} has been replaced on the env")
    for cls in type(layer).__mro__:
        module = sys.modules[cls.__module__]
        if not cls.__module__.startswith(("gymnasium", "stable_baselines3", "rl_zoo3")):
            continue
        own = vars(module) if cls is type(layer) else {}
        for name, member in {**vars(cls), "mass_center": own.get("mass_center")}.items():
            function = member.fget if isinstance(member, property) else member
            # A constructor's work shows in the attributes, and typing adds dunders of its own.
            if (
                isinstance(function, types.FunctionType)
                and not name.startswith("__")
                and function.__globals__ is not vars(module)
            ):
                raise StaysInPython(f"{cls.__name__}.{name} has been patched in {inspect.getfile(function)}")


def _monitor_settings(monitor: Any) -> MonitorSettings:
    if monitor.reset_keywords or not monitor.allow_early_resets:
        raise StaysInPython("its Monitor has reset_keywords, or forbids early resets")
    writer = monitor.results_writer
    path = os.path.abspath(writer.file_handler.name) if writer else None
    return MonitorSettings(monitor.t_start, path, tuple(monitor.info_keywords))


def _stream_of(env: gym.Env) -> np.ndarray | None:
    if env._np_random is None:
        return None
    if type(env._np_random) is not np.random.Generator or type(env._np_random.bit_generator) is not np.random.PCG64:
        raise StaysInPython("its np_random is not NumPy's default generator")
    state = env._np_random.bit_generator.state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def examine(env: gym.Env) -> Findings:
    """Changes nothing. Raises StaysInPython."""
    *wrappers, core = layers(env)
    native_id = catalogue.native_id(core)
    if native_id is None:
        raise StaysInPython(f"{env.spec.id if env.spec else type(core).__name__} has no native env", False)
    names = [_full_name(type(wrapper)) for wrapper in wrappers]
    for depth, name in enumerate(names):
        if name not in (*_PASSIVE, *_TIME_LIMITS) and (name != _MONITOR or depth > 0):
            raise StaysInPython(f"{native_id} is under the wrapper {name}", False)
    if core.render_mode == "human":
        raise StaysInPython('render_mode="human" draws during each step', False)
    if mujoco_table.has_callbacks(core):
        raise StaysInPython(f"{native_id}: a MuJoCo callback is set")
    for layer in layers(env):
        _check_unpatched(layer)

    named = zip(wrappers, names, strict=True)
    limits = [vars(wrapper)["_max_episode_steps"] for wrapper, name in named if name in _TIME_LIMITS]
    if _ZOO_TIME_LIMIT in names and len(limits) > 1:
        raise StaysInPython("it has rl-zoo's TimeLimit and another")
    # Acrobot keeps its constants on its class.
    members = {name: value for name, value in vars(type(core)).items() if not name.startswith("_")} | vars(core)
    attributes = {name: value for name, value in members.items() if name not in catalogue.CHANGING}
    kwargs = {
        name.lstrip("_"): value for name, value in attributes.items() if name not in catalogue.INERT and is_plain(value)
    }
    kwargs["max_episode_steps"] = min(limits, default=-1)
    kwargs["envring.zoo_time_limit"] = _ZOO_TIME_LIMIT in names
    kwargs["envring.ignore_unknown"] = True
    if "model" in attributes:
        kwargs["mujoco.model"] = mujoco_table.compiled(attributes["model"])

    renderer = vars(core).get("mujoco_renderer")
    constants: list[Any] = [repr(core.spec), repr(core.metadata), repr(getattr(renderer, "default_cam_config", None))]
    for layer in layers(env):
        constants += [item for item in vars(layer).items() if item[0] not in catalogue.CHANGING and is_plain(item[1])]
    monitor = _monitor_settings(env) if names[:1] == [_MONITOR] else None
    return Findings(native_id, kwargs, names, monitor, _stream_of(core), core._np_random_seed, constants)


def check_leftovers(core: gym.Env, used: list[str]) -> None:
    """An attribute that the native env did not read must be as the class itself sets it."""
    known = catalogue.CHANGING | catalogue.INERT
    leftovers = [name for name in vars(core) if name not in known and name.lstrip("_") not in used]
    if not leftovers:
        return
    pristine = type(core)()
    for name in leftovers:
        if not hasattr(pristine, name) or repr(getattr(pristine, name)) != repr(getattr(core, name)):
            raise StaysInPython(f"the native env cannot take over its attribute {name!r}")
