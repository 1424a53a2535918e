"""Recognises the env at the bottom of a stack, for the layers of envs/stack/core.h."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import catalogue, mujoco_table
from envring._envs.calls import label_of
from envring._envs.recognition import Plan, StaysInPython, follow, is_plain
from envring._shared.programs import BUILT_IN_ENVS
from envring._stack import Solo

# A native step depends on these attributes staying the same objects.
_FIXTURES = ("action_space", "data", "model", "render_mode")


def is_mujoco(core: Any) -> bool:
    return type(core).__module__.startswith("gymnasium.envs.mujoco.")


def native_id_of(core: gym.Env) -> str:
    """The id of the native env that can stand for `core`, or raises StaysInPython."""
    native_id = catalogue.native_id(core)
    if native_id is None:
        raise StaysInPython(f"{label_of(core)} has no native env", False, "docs/cpp.md shows how to write one.")
    if core.render_mode == "human":
        raise StaysInPython('render_mode="human" draws during each step', False)
    if mujoco_table.has_callbacks(core):
        raise StaysInPython(f"{native_id}: a MuJoCo callback is set")
    return native_id


def settings_of(core: gym.Env) -> dict[str, Any]:
    """The env's plain attributes, except those that change as it runs. Acrobot keeps some on its class."""
    members = {name: value for name, value in vars(type(core)).items() if not name.startswith("_")} | vars(core)
    ignored = catalogue.changing(core) | catalogue.INERT
    return {name: value for name, value in members.items() if name not in ignored and is_plain(value)}


def as_kwargs(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name.lstrip("_"): value for name, value in attributes.items()}


def signature(attributes: dict[str, Any]) -> tuple[Any, ...]:
    """The attributes' types and shapes. Envs with equal signatures differ only in numbers, and share one check."""

    def kind(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(kind, value))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape
        return value if isinstance(value, bool | np.bool_ | str | None) else type(value)

    return tuple((name, kind(value)) for name, value in attributes.items())


def plan_for(core: Any) -> Plan:
    """The plan for stepping `core` natively, or raises StaysInPython."""
    native_id = native_id_of(core)
    plan = Plan("MuJoCo" if is_mujoco(core) else native_id.partition("-")[0], [])
    own, settings = vars(core), settings_of(core)
    ignored = catalogue.changing(core) | catalogue.INERT
    read = [name for name in follow(core, plan.watches) if name not in ignored]
    for name in (vars(core).keys() & read) - settings.keys():
        raise StaysInPython(f"the native env cannot take over its attribute {name!r}")
    attributes = {name: settings[name] for name in read if name in settings}
    kwargs = as_kwargs(attributes)
    numbers = [name for name in attributes if name in own and type(own[name]) in (int, float, np.float32, np.float64)]
    plan.watches += [(own, name) for name in (*attributes, *_FIXTURES) if name in own and name not in numbers]
    sizes: tuple[int, ...] = ()
    if is_mujoco(core):
        try:
            kwargs |= mujoco_table.kwargs_for(core.model, core.data)
        except (LookupError, OSError, AttributeError) as error:
            raise StaysInPython(f"{native_id}: {error}") from None
        plan.settings.update(mujoco=sys.modules["mujoco"], model=core.model, data=core.data)
        sizes = mujoco_table.sizes_of(core.model)
    elif isinstance(space := core.action_space, gym.spaces.Discrete) and space != _choices(native_id):
        raise StaysInPython(f"{native_id}: its action space is not the native env's")
    plan.settings.update(
        id=f"{BUILT_IN_ENVS}:{native_id}",
        kwargs=kwargs,
        numbers=[(name, name.lstrip("_")) for name in numbers],
        sequences=[value for value in attributes.values() if isinstance(value, list | np.ndarray)],
        signature=(type(core), signature(attributes), sizes),
    )
    return plan


def _choices(native_id: str) -> gym.Space:
    return gym.spaces.Discrete(int(Solo(f"{BUILT_IN_ENVS}:{native_id}", {}).describe()["action"]["high"][0]) + 1)
