"""Looks at one Python env: can the native worker stand for it, and with what settings?"""

import dataclasses
import inspect
import os
import sys
import types
import zlib
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import catalogue, cores, direct, mujoco_table, toy_text
from envring._envs.calls import layers
from envring._envs.recognition import StaysInPython, full_name, is_plain
from envring._envs.switches import members_of
from envring._envs.wrappers import MONITOR, ZOO_TIME_LIMIT
from envring._shared.monitors import MonitorSettings

_TIME_LIMITS = ("gymnasium.wrappers.common.TimeLimit", ZOO_TIME_LIMIT)
_PASSIVE = ("gymnasium.wrappers.common.OrderEnforcing", "gymnasium.wrappers.common.PassiveEnvChecker")


@dataclasses.dataclass
class Findings:
    native_id: str
    kwargs: dict[str, Any]  # the env's attributes, named as the native env's kwargs
    wrappers: list[str]
    monitor: MonitorSettings | None
    stream: np.ndarray | None  # the state of the env's random generator, if it has made one
    seed: int | None
    constants: list[Any]  # all else that the trainer could tell two envs apart by


def _check_unpatched(layer: gym.Env) -> None:
    for name, value in vars(layer).items():
        if callable(value):
            raise StaysInPython(f"{type(layer).__name__}.{name} has been replaced on the env")
    for cls in type(layer).__mro__:
        module = sys.modules[cls.__module__]
        if not cls.__module__.startswith(("gymnasium", "stable_baselines3", "rl_zoo3")):
            continue
        own = vars(module) if cls is type(layer) else {}
        for name, member in {**members_of(cls), "mass_center": own.get("mass_center")}.items():
            function = member.fget if isinstance(member, property) else member
            # Dunders are skipped: a constructor's work shows in the attributes, and typing adds dunders of its own.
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


def stream_of(env: gym.Env) -> np.ndarray | None:
    if env._np_random is None:
        return None
    if type(env._np_random) is not np.random.Generator or type(env._np_random.bit_generator) is not np.random.PCG64:
        raise StaysInPython("its np_random is not NumPy's default generator")
    return words_of(env._np_random)


def words_of(generator: np.random.Generator) -> np.ndarray:
    """The "stream" of proto/snapshot.h."""
    state = generator.bit_generator.state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def is_passive(wrapper: gym.Env) -> bool:
    return full_name(type(wrapper)) in _PASSIVE


def is_standard(wrapper: gym.Env) -> bool:
    """Whether gym.make() adds this wrapper."""
    return full_name(type(wrapper)) in (*_PASSIVE, *_TIME_LIMITS)


def unusual_wrapper(env: gym.Env) -> str | None:
    """The name of the first wrapper that the native worker lacks. It has a Monitor only as the outermost."""
    others = (one for one in layers(env) if isinstance(one, gym.Wrapper) and not is_standard(one))
    return next((type(one).__name__ for one in others if one is not env or full_name(type(one)) != MONITOR), None)


def time_limit_of(env: gym.Env) -> int:
    """The env's shortest time limit, or -1 for none."""
    limits = (layer for layer in layers(env) if full_name(type(layer)) in _TIME_LIMITS)
    return min((vars(limit)["_max_episode_steps"] for limit in limits), default=-1)


def examine(env: gym.Env) -> Findings:
    """What a native worker needs to stand for `env`, or raises StaysInPython. The env is not changed."""
    *wrappers, core = layers(env)
    native_id = cores.native_id_of(core)
    if name := unusual_wrapper(env):
        raise StaysInPython(f"{native_id} is under the wrapper {name}", False)
    names = [full_name(type(wrapper)) for wrapper in wrappers]
    for layer in layers(env):
        _check_unpatched(layer)

    if ZOO_TIME_LIMIT in names and sum(name in _TIME_LIMITS for name in names) > 1:
        raise StaysInPython("it has rl-zoo's TimeLimit and another")
    kwargs = cores.as_kwargs(cores.settings_of(core))
    if native_id == catalogue.TABLE:
        direct.plan_for(core)  # raises if a function of the env's module is patched
        if vars(core).get("fickle_passenger"):
            raise StaysInPython("a fickle passenger is not in Taxi's table", False)
        # The map is included, since two maps can have the same table and different frames.
        kwargs = {**toy_text.table_of(core), "desc": np.asarray(vars(core).get("desc", "")).tobytes()}
    kwargs["max_episode_steps"] = time_limit_of(env)
    kwargs["envring.zoo_time_limit"] = ZOO_TIME_LIMIT in names
    kwargs["envring.ignore_unknown"] = True
    if cores.is_mujoco(core):
        kwargs["mujoco.model"] = mujoco_table.compiled(vars(core)["model"])
        kwargs["mujoco.checksum"] = zlib.crc32(mujoco_table.without_frame_size(vars(core)["model"]))

    renderer = vars(core).get("mujoco_renderer")
    constants: list[Any] = [repr(core.spec), repr(core.metadata), repr(getattr(renderer, "default_cam_config", None))]
    for layer in layers(env):
        changing = catalogue.changing(layer)
        constants += [item for item in vars(layer).items() if item[0] not in changing and is_plain(item[1])]
    monitor = _monitor_settings(env) if names[:1] == [MONITOR] else None
    return Findings(native_id, kwargs, names, monitor, stream_of(core), core._np_random_seed, constants)


def check_leftovers(core: gym.Env, used: list[str]) -> None:
    """Raises StaysInPython if an attribute that the native env did not read is not as the class itself sets it."""
    if catalogue.native_id(core) == catalogue.TABLE:  # this env's attributes have only gone into its table
        return
    known = catalogue.changing(core) | catalogue.INERT
    leftovers = [name for name in vars(core) if name not in known and name.lstrip("_") not in used]
    if not leftovers:
        return
    pristine = type(core)()
    for name in leftovers:
        if not hasattr(pristine, name) or repr(getattr(pristine, name)) != repr(getattr(core, name)):
            raise StaysInPython(f"the native env cannot take over its attribute {name!r}")
