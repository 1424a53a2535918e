"""Puts off the frames of Gymnasium's MuJoCo envs, of dm_control under Shimmy, and of robosuite's cameras."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from envring._envs.chunks.later import DrawLater, Later, StepLater, check_keepable, is_from, made
from envring._envs.families.mujoco.physics import copy_data
from envring._envs.stack.layers import replaced
from envring._envs.stack.recognition import full_name

_GYMNASIUM = "gymnasium.envs.mujoco"
_SHIMMY = "shimmy.dm_control_compatibility.DmControlCompatibilityV0"
_ROBOSUITE = "robosuite.environments.base.MujocoEnv"
# The model's arrays that a frame shows, and that the steps of these libraries' own tasks may change.
_LOOKS = ("cam_", "geom_", "light_", "mat_", "site_", "tendon_")


@functools.cache
def _names_of_looks() -> list[str]:
    return [name for name in dir(sys.modules["mujoco"].MjModel) if name.startswith(_LOOKS)]


class _Moment:
    """All that a frame depends on. Its copies are exact, so drawing an earlier moment changes no later step."""

    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data, self._copy = model, data, copy.copy(data)
        arrays = (getattr(model, name) for name in _names_of_looks())
        self._looks = [(array, array.copy()) for array in arrays if isinstance(array, np.ndarray) and array.size]

    def _enter(self) -> None:
        copy_data(self._data, self._copy._address)
        for array, values in self._looks:
            if array.flags.writeable:
                array[...] = values

    def run(self, draw: Later) -> Any:
        present = _Moment(self._model, self._data)
        self._enter()
        try:
            return draw()
        finally:
            present._enter()


def _later(model: Any, data: Any, draw: Later, keeps: bool) -> Later:
    return functools.partial(_Moment(model, data).run, draw) if keeps else draw


def draw_later(core: Any, keeps: bool) -> DrawLater | None:
    if is_from(core, "render", f"{_GYMNASIUM}.mujoco_env.MujocoEnv"):
        is_stock = full_name(type(core.mujoco_renderer)) == f"{_GYMNASIUM}.mujoco_rendering.MujocoRenderer"
        return functools.partial(_draw_gymnasiums_later, core) if is_stock else None
    if is_from(core, "render", _SHIMMY) and _only_draws(core._env, core.render_kwargs, keeps):
        return functools.partial(_draw_dm_controls_later, core._env, core.render)
    return None


def _draw_gymnasiums_later(core: Any, keeps: bool) -> Later:
    renderer = core.mujoco_renderer
    # The first frame aims the camera, and each frame uses up the markers that were added for it.
    if (viewer := renderer.viewer) is None or viewer._markers or viewer._overlays:
        return made(core.render())
    return _later(renderer.model, renderer.data, core.render, keeps)


def _only_draws(env: Any, keywords: dict[str, Any], keeps: bool) -> bool:
    if keeps:
        check_keepable(env.task)
    return is_from(env.physics, "render", "dm_control.mujoco.engine.Physics") and not keywords.get("scene_callback")


def _draw_dm_controls_later(env: Any, draw: Later, keeps: bool) -> Later:
    return _later(env.physics.model.ptr, env.physics.data.ptr, draw, keeps)


def step_later(core: Any, keeps: bool) -> StepLater | None:
    if (
        is_from(core, "step", _SHIMMY)
        and full_name(type(pixels := core._env)) == "dm_control.suite.wrappers.pixels.Wrapper"
    ):
        is_known = _only_draws(pixels, pixels._render_kwargs, keeps) and core.render_mode != "human"
        return functools.partial(_step_dm_control, core, pixels) if is_known else None
    if is_from(core, "step", "robosuite.wrappers.gym_wrapper.GymWrapper") and _has_stock_cameras(core.env):
        return _Cameras(core)
    return None


def _step_dm_control(core: Any, pixels: Any, action: Any, keeps: bool) -> tuple[Any, ...]:
    convert, step = sys.modules[type(core).step.__module__].dm_env_step2gym_step, pixels._env.step(action)
    step = copy.deepcopy(step) if keeps else step
    return _draw_dm_controls_later(pixels, lambda: convert(pixels._add_pixel_observation(step))[0], keeps), *convert(
        step
    )[1:]


def _has_stock_cameras(env: Any) -> bool:
    """No code of the user's may read a frame, and no corrupter or filter may need each."""
    methods = (getattr(type(env), name, None) for name in ("reward", "_pre_action", "_post_action", "_check_success"))
    if not is_from(env, "step", _ROBOSUITE) or env.viewer_get_obs or sys.modules["robosuite.macros"].CONCATENATE_IMAGES:
        return False
    stock, each = sys.modules["robosuite.utils.observables"], env._observables.values()
    cameras = [one for one in each if one.modality == "image"]
    return (
        all(
            str(getattr(code, "__module__", "")).startswith("robosuite.")
            for code in (*methods, *(one._sensor for one in each))
        )
        and all((one._corrupter, one._filter) == (stock.NO_CORRUPTION, stock.NO_FILTER) for one in cameras)
        and bool(cameras)
    )


class _Cameras:
    """Steps robosuite for one chunk. A camera samples in the middle of a step, so its moment is always kept."""

    leaves_old_frames = True  # in the env, where a wrapper's hook could read them

    def __init__(self, wrapper: Any) -> None:
        self._wrapper, self._env = wrapper, wrapper.env
        each = self._env._observables.items()
        self._cameras = {name: one for name, one in each if one.modality == "image" and one.is_enabled()}
        self._sensors = {name: camera._sensor for name, camera in self._cameras.items()}
        self._owed: dict[str, Later] = {}  # for each camera, what draws the frames of its last sample
        self._sample: tuple[float, Later] | None = None

    def _standing_in_for(self, name: str) -> Callable[[Any], Any]:
        @functools.wraps(self._sensors[name])
        def sense(_: Any) -> Any:
            sim = self._env.sim
            if self._sample is None or self._sample[0] != sim.data.time:
                draw = functools.partial(_draw_all, self._sensors)
                self._sample = sim.data.time, functools.cache(_later(sim.model._model, sim.data._data, draw, True))
            self._owed[name] = self._sample[1]
            return self._cameras[name]._current_observed_value

        return sense

    def __call__(self, action: Any, _keeps: bool) -> tuple[Any, ...]:
        with contextlib.ExitStack() as stack:
            for name, camera in self._cameras.items():
                stack.enter_context(replaced(camera, "_sensor", self._standing_in_for(name)))
            parts, reward, terminated, info = self._env.step(action)
        return functools.partial(self._complete, parts, dict(self._owed)), reward, terminated, False, info

    def _complete(self, parts: dict[str, Any], owed: dict[str, Later]) -> Any:
        for name, draw in owed.items():
            frame = draw()[name]
            if name in parts:
                parts[name] = frame
            if self._owed[name] is draw:
                self._cameras[name]._current_observed_value, self._env._obs_cache[name] = frame, frame.copy()
        wrapper = self._wrapper
        return wrapper._flatten_obs(parts) if getattr(wrapper, "flatten_obs", True) else wrapper._filter_obs(parts)


def _draw_all(sensors: dict[str, Any]) -> dict[str, Any]:
    """In their order, since a depth sensor reads what the colour's has left in the cache."""
    cache: dict[str, Any] = {}
    return {name: np.array(sense(cache)) for name, sense in sensors.items()}
