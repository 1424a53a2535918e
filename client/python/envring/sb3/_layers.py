"""A vector env's wrappers."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper


def layers_of(envs: VecEnv) -> list[Any]:
    """The vector env's wrappers from the outermost, and then the vector env itself."""
    return [envs, *layers_of(envs.venv)] if isinstance(envs, VecEnvWrapper) else [envs]
