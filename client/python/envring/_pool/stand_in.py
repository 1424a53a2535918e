"""Stands in for the Python envs that a native worker lacks: a plug-in's, or those of a pool that C++ made."""

from typing import Any

import gymnasium as gym
import numpy as np

from envring._envs import calls
from envring._envs.families.plugin.env import take_facts
from envring._shared.errors import NeedsPython
from envring._shared.spaces import space_from


class StandIn(gym.Env):
    def __init__(self, facts: dict[str, Any]) -> None:
        plugin = facts["envs"]
        self.observation_space = space_from(facts["observation"][0])
        self.action_space = space_from(facts["action"])
        self._frame_shape = (plugin["frame_height"], plugin["frame_width"], 3)
        take_facts(self, plugin)

    def answer(self, request: calls.Request) -> Any:
        name = vars(request).get("name")
        reads = isinstance(request, calls.GetAttr | calls.Invoke) and name in vars(self)
        reads |= isinstance(request, calls.Invoke) and name in request.REFUSED
        if reads or isinstance(request, calls.HasAttr | calls.IsWrapped | calls.CheckSpaces):
            return request.answer(self)
        raise NeedsPython(
            f"cannot {'set' if request.setting() else 'reach'} {name!r}: no Python env stands behind this "
            "pool. Use get_parameters() and set_parameters(), or put a wrapper around each env."
        )

    def frame(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(self._frame_shape)
