"""A plug-in's env as a Gymnasium env, so that wrappers can go around it."""

from typing import Any

import gymnasium as gym
import numpy as np
from envring._shared.spaces import space_from
from envring._stack import SingleEnv


def take_facts(env: gym.Env, facts: dict[str, Any]) -> None:
    """Gives a stand-in for a native env the attributes that follow from its frames and its time limit."""
    env.render_mode = "rgb_array" if facts["frame_width"] else None
    env.metadata = {"render_modes": ["rgb_array"] if env.render_mode else [], "render_fps": facts["frames_per_second"]}
    env.spec = gym.envs.registration.EnvSpec("Plugin", max_episode_steps=facts["max_episode_steps"] or None)
    env.spec.id = facts["id"]


class PluginEnv(gym.Env):
    def __init__(self, path: str, kwargs: dict[str, Any]) -> None:
        self.path, self.native = path, SingleEnv(path, kwargs)
        facts = self.native.describe()
        for name in kwargs.keys() - set(facts["used_kwargs"]):
            raise ValueError(f"{path} got an unexpected keyword argument {name!r}")
        self.settings = facts["settings"]
        self.observation_space, self.action_space = space_from(facts["observation"]), space_from(facts["action"])
        take_facts(self, {**facts, "id": path})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        return self.native.reset(self, options or {})

    def step(self, action: Any) -> Any:
        if not self.native.set_action(action):
            array, discrete = np.asarray(action), isinstance(self.action_space, gym.spaces.Discrete)
            fits = array.dtype.kind in ("biu" if discrete else "biuf") and array.shape == self.action_space.shape
            real = np.float32 if array.dtype == np.float32 else np.float64
            if not (fits and self.native.set_action(int(array) if discrete else np.array(array, real, order="C"))):
                raise ValueError(f"the action {action!r:.80} does not fit the space {self.action_space}")
        return self.native.step(self)

    def render(self) -> Any:
        return self.native.render()


def make(path: str, /, max_episode_steps: int | None = None, render_mode: str | None = None, **kwargs: Any) -> gym.Env:
    """Makes a plug-in's env, under the wrappers that do what the native worker would."""
    if render_mode not in (None, "rgb_array"):
        raise ValueError("a native env's only 'render_mode' is \"rgb_array\"")
    core = PluginEnv(path, kwargs)
    assert core.spec is not None
    limit = core.spec.max_episode_steps if max_episode_steps is None else max_episode_steps
    core.spec.max_episode_steps = None
    env: gym.Env = gym.wrappers.OrderEnforcing(core)
    return env if limit in (None, -1) else gym.wrappers.TimeLimit(env, limit)
