"""Draws a native env's state with its twin, so that the pixels are the installed Gymnasium's."""

from typing import Any

import numpy as np

from envring._worker import calls, mujoco_table


class Painter:
    def __init__(self) -> None:
        self._looks_at: dict[int, np.ndarray] = {}

    def draw(self, twin: Any, env: int, state: dict[str, Any]) -> Any:
        if hasattr(twin, "mujoco_renderer"):
            self._pose(twin, env, state)
        else:
            twin.state = state["state"]
            if "last_u" in state:
                twin.last_u = state["last_u"] if state["has_last_u"] else None
        return calls.render(twin)

    def _pose(self, twin: Any, env: int, state: dict[str, Any]) -> None:
        # No mj_forward: the poses are one sub-step stale, and Gymnasium draws them as they are.
        for name in mujoco_table.STATE + mujoco_table.POSES:
            getattr(twin.data, name).flat = state[name]
        # Unless the env says otherwise, its free camera looks at where it was in its first frame.
        renderer = twin.mujoco_renderer
        if env not in self._looks_at:
            self._looks_at[env] = np.median(twin.data.geom_xpos, axis=0)
        if renderer.viewer is not None and "lookat" not in (renderer.default_cam_config or {}):
            renderer.viewer.cam.lookat[:] = self._looks_at[env]
