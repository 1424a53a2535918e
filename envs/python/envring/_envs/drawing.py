"""Draws frames for a recorder, and poses a twin so that its pixels are the installed Gymnasium's."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import calls, mujoco_table, toy_text
from envring._shared.tiles import Place, deliver


@contextlib.contextmanager
def replaced(holder: Any, name: str, value: Any) -> Iterator[None]:
    kept = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, kept)


def _render_following(core: Any) -> Any:
    """Draws with a camera that follows the robot.

    It has a renderer of its own, so that the frames that the script asks for do not change.
    """
    own = core.mujoco_renderer
    if not hasattr(own, "follower"):
        mujoco = sys.modules["mujoco"]
        camera = mujoco.mj_name2id(core.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        own.follower = type(own)(
            core.model, core.data, own.default_cam_config, own.width, own.height, own.max_geom, camera
        )
    with replaced(core, "mujoco_renderer", own.follower):
        # A model with no tracking camera gets the free one, aimed at its first body.
        if own.follower.camera_id == -1:
            if own.follower.viewer is None:
                calls.render(core)
            own.follower.viewer.cam.lookat[:] = core.data.subtree_com[1]
        return calls.render(core)


def draw_into(env: gym.Env, file: int, place: Place, follow: bool) -> Any:
    if not follow:
        return deliver(file, place, calls.render(env))
    core = calls.core_of(env)
    if core.render_mode != "rgb_array" and "rgb_array" not in core.metadata.get("render_modes", ()):
        raise ValueError(f'{type(core).__name__} does not have "rgb_array" among its render modes')
    with replaced(core, "render_mode", "rgb_array") if core.render_mode != "rgb_array" else contextlib.nullcontext():
        frame = _render_following(core) if hasattr(core, "mujoco_renderer") else core.render()
    return deliver(file, place, frame)


class Poser:
    def __init__(self) -> None:
        self._looks_at: dict[int, np.ndarray] = {}
        self._facing: dict[int, tuple[int, Any]] = {}  # for each env, an episode and the taxi's direction in it

    def _pose_on_a_map(self, twin: Any, env: int, state: dict[str, Any]) -> None:
        """Poses a toy-text env. A taxi faces the way of the last move that was drawn in its episode."""
        toy_text.load(twin, state["s"], state["lastaction"])
        if hasattr(twin, "taxi_orientation"):
            episode, facing = self._facing.get(env, (None, 0))
            facing = twin.lastaction if 0 <= state["lastaction"] < 4 else facing * (episode == state["episodes"])
            self._facing[env], twin.taxi_orientation = (state["episodes"], facing), facing

    def pose(self, twin: Any, env: int, state: dict[str, Any]) -> None:
        if "lastaction" in state:
            return self._pose_on_a_map(twin, env, state)
        if not hasattr(twin, "mujoco_renderer"):
            twin.state = state["state"].astype(np.float32 if state.get("is_float32") else np.float64)
            if "last_u" in state:
                twin.last_u = state["last_u"] if state["has_last_u"] else None
            return
        # No mj_forward: the poses are one sub-step stale, and Gymnasium draws them as they are.
        for name in mujoco_table.STATE + mujoco_table.POSES:
            getattr(twin.data, name).flat = state[name]
        # Unless the env says otherwise, its free camera looks at where it was in its first frame.
        renderer = twin.mujoco_renderer
        if env not in self._looks_at:
            self._looks_at[env] = np.median(twin.data.geom_xpos, axis=0)
        if renderer.viewer is not None and "lookat" not in (renderer.default_cam_config or {}):
            renderer.viewer.cam.lookat[:] = self._looks_at[env]
