"""Copies of known stacks, attribute by attribute. MuJoCo envs pickle only their constructor's arguments."""

import copy
import pickle
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from envring._envs import catalogue
from envring._envs.calls import layers


def scratch(env: gym.Env) -> Any:
    """A copy that may be reset and stepped without any effect on `env`. It cannot draw."""
    twin: Any = object.__new__(type(env))
    vars(twin).update(vars(env))
    if isinstance(env, gym.Wrapper):
        twin.env = scratch(env.env)
        return twin
    vars(twin).update({name: value.copy() for name, value in vars(twin).items() if isinstance(value, np.ndarray)})
    twin._np_random = None
    if "data" in vars(env):
        twin.data, twin.mujoco_renderer = copy.copy(twin.data), None
    return twin


def pack(env: gym.Env) -> bytes:
    """The settings of each layer."""
    each = ((vars(layer), catalogue.changing(layer) | {"env"}) for layer in layers(env))
    return cloudpickle.dumps([{name: own[name] for name in own if name not in left} for own, left in each])


def unpack_into(env: gym.Env, packed: bytes) -> None:
    """Applies pack()'s settings to an env that the same function has made again, perhaps differently."""
    each, stack = pickle.loads(packed), list(layers(env))
    if len(each) != len(stack):
        raise ValueError("the env's function has now put other wrappers around it than the first time")
    for layer, settings in zip(stack, each, strict=True):
        vars(layer).update(settings)
    if "model" in each[-1]:
        core: Any = stack[-1]
        core.data = type(core.data)(core.model)
        core.mujoco_renderer.model, core.mujoco_renderer.data = core.model, core.data
