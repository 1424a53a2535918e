"""Stands in for the twin where a native pool has none: a plug-in, or a pool that C++ made."""

from typing import Any

import gymnasium as gym
import numpy as np

from envring._envs import calls
from envring._shared.spaces import space_from


class StandIn(gym.Env):
    def __init__(self, facts: dict[str, Any]) -> None:
        plugin = facts["plugin"]
        self.observation_space = space_from(facts["observation"][0])
        self.action_space = space_from(facts["action"])
        self._frame_shape = (plugin["frame_height"], plugin["frame_width"], 3)
        self.render_mode = "rgb_array" if plugin["frame_width"] else None
        self.metadata = {
            "render_modes": ["rgb_array"] if self.render_mode else [],
            "render_fps": plugin["frames_per_second"],
        }
        self.spec = gym.envs.registration.EnvSpec("Plugin", max_episode_steps=plugin["max_episode_steps"] or None)
        self.spec.id = plugin["id"]

    def answer(self, request: tuple[Any, ...]) -> Any:
        return calls.answer_constant(self, request, frozenset())

    def frame(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(self._frame_shape)
