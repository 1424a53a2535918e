"""Which of a layer's attributes belong to its process, and so stay as they are when it is restored."""

from typing import Any

import gymnasium as gym
from envring._envs import catalogue, direct, wrappers
from envring._envs.plugin_env import PluginEnv

# Caches, records of how the layer was made, and a clock.
SCRATCH = frozenset({
    "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs", "_previous_data", "_saved_kwargs", "close_called",
    "episode_start_time", "spec",
})  # fmt: skip
_WINDOWS = ("screen", "surf", "clock", "window", "window_surface", "mujoco_renderer", "isopen", "taxi_orientation")


def is_known(layer: Any) -> bool:
    if not issubclass(type(layer), gym.Env):
        return False
    return bool(wrappers.known(layer) or direct.known(layer) or catalogue.native_id(layer) or type(layer) is PluginEnv)


def is_scenery(layer: Any, name: Any) -> bool:
    """Whether one of Gymnasium's envs keeps this attribute only for drawing."""
    if name not in _WINDOWS and not str(name).endswith(("_img", "_imgs", "_images")):
        return False
    is_gymnasiums = any(str(cls.__module__).startswith("gymnasium.envs.") for cls in type(layer).__mro__)
    is_mujoco = "mujoco_renderer" in vars(layer)
    return is_gymnasiums and (name == "mujoco_renderer" or not is_mujoco)
