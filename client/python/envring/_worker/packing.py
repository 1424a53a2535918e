"""Which envs are known to give the same results when several share a process."""

import types
from typing import Any

import gymnasium as gym

from envring._worker.calls import layers

_SAFE_MODULES = (
    "gymnasium.envs.box2d.",
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.mujoco.",
    "gymnasium.envs.toy_text.",
    "gymnasium.wrappers.",
    "ale_py.env",
    "rl_zoo3.gym_patches",
    "stable_baselines3.common.atari_wrappers",
    "stable_baselines3.common.monitor",
)
# These draw during a step, into the one window or GL context that a process has.
_DRAWING = ("AddRenderObservation", "HumanRendering", "RecordVideo", "RenderCollection")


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


def is_packable(env: gym.Env) -> bool:
    return env.render_mode != "human" and all(
        type(layer).__module__.startswith(_SAFE_MODULES)
        and type(layer).__name__ not in _DRAWING
        and all(map(_is_pure, vars(layer).values()))
        for layer in layers(env)
    )
