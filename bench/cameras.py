"""An env with two cameras whose step computes for 1 ms. It runs on gym 0.26 and Python 3.8 too."""

import importlib.util
import time
from typing import Any

import numpy as np

gym: Any = importlib.import_module("gymnasium" if importlib.util.find_spec("gymnasium") else "gym")


class Cameras(gym.Env):
    def __init__(self) -> None:
        image = gym.spaces.Box(0, 255, (256, 256, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(front=image, wrist=image, joints=gym.spaces.Box(-1, 1, (9,)))
        self.action_space, self._steps = gym.spaces.Box(-1, 1, (7,)), 0

    def _observe(self) -> Any:
        images = {name: np.full((256, 256, 3), self._steps % 256, np.uint8) for name in ("front", "wrist")}
        return {**images, "joints": np.zeros(9, np.float32)}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        end, self._steps = time.thread_time() + 0.001, self._steps + 1
        observation = self._observe()
        while time.thread_time() < end:
            pass
        return observation, 0.0, False, self._steps >= 500, {"success": False}
