"""Steps a vector env inside jax.jit. See docs/jax.md."""

from envring.jax._env import Env

__all__ = ["Env"]
