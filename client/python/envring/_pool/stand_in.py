"""Stands in for the twin where a native pool has none: a plug-in, or a pool that C++ made."""

from typing import Any

import gymnasium as gym
import numpy as np

from envring._core import Call
from envring._envs import calls
from envring._envs.plugin_env import take_facts
from envring._shared.errors import NeedsPython
from envring._shared.spaces import space_from


class StandIn(gym.Env):
    def __init__(self, facts: dict[str, Any]) -> None:
        plugin = facts["plugin"]
        self.observation_space = space_from(facts["observation"][0])
        self.action_space = space_from(facts["action"])
        self._frame_shape = (plugin["frame_height"], plugin["frame_width"], 3)
        take_facts(self, plugin)

    def answer(self, request: tuple[Any, ...]) -> Any:
        kind = request[0]
        reads = kind in (Call.GetAttr, Call.Invoke) and request[1] in vars(self)
        if reads or kind in (Call.HasAttr, Call.IsWrapped, Call.CheckSpaces):
            return calls.answer(self, request)
        raise NeedsPython(
            f"cannot {'set' if kind in calls.SETTERS else 'reach'} {request[1]!r}: no Python env stands behind this "
            "pool. Use get_parameters() and set_parameters(), or put a wrapper around each env."
        )

    def frame(self, pixels: np.ndarray) -> np.ndarray:
        return pixels.reshape(self._frame_shape)
