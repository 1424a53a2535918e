"""Copies of known stacks, attribute by attribute. Many envs pickle only their constructor's arguments."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.stack.layers import layers


def scratch(core: gym.Env) -> Any:
    """A copy of a bare env with its own arrays and random stream. It shares all other objects with `core`."""
    copied: Any = object.__new__(type(core))
    vars(copied).update({name: one.copy() if isinstance(one, np.ndarray) else one for name, one in vars(core).items()})
    copied._np_random = None
    return copied


def whole(env: gym.Env, parts: dict[int, Any]) -> gym.Env:
    """A copy of a stack that shares nothing with it. `parts` has the copies of some objects, by their ids."""
    copies = parts | {id(layer): object.__new__(type(layer)) for layer in layers(env)}
    for layer in layers(env):
        vars(copies[id(layer)]).update(copy.deepcopy(vars(layer), copies))
    return copies[id(env)]
