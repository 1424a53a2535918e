"""For Tianshou, which takes envs with no spaces, or whose observations are not what their spaces say."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from envring._shared import agents
from envring._shared.spaces import Leaf


class Opaque(gym.Wrapper):
    """Hides an env's spaces.

    The env then has no rows in shared memory, and observations and actions cross as objects.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env if isinstance(env, gym.Env) else _Foreign(env))
        self.held, self.observation_space, self.action_space = env, _Anything(), _Anything()

    def reset(self, **kwargs: Any) -> Any:
        return self.held.reset(**kwargs)


class _Anything(gym.Space):
    pass


class _Foreign(gym.Env):
    """Stands for an env that is not Gymnasium's."""

    def __init__(self, held: Any) -> None:
        self.held, self.step, self.close = held, held.step, held.close  # type: ignore[method-assign]
        self.metadata, self.render_mode = getattr(held, "metadata", {}), getattr(held, "render_mode", None)

    def render(self) -> Any:
        return self.held.render()


def given(env: gym.Env) -> Any:
    """The env that the user's function has returned."""
    return env.held if type(env) is Opaque else env


def make(env_fn: Callable[[], Any]) -> gym.Env:
    env = env_fn()
    if not any(cls.__module__.startswith("tianshou.") for cls in type(env).__mro__):
        agents.of_one_agent(env)
    spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    has_rows = isinstance(env, gym.Env) and all(isinstance(space, gym.Space) and Leaf(space).kind for space in spaces)
    return env if has_rows else Opaque(env)
