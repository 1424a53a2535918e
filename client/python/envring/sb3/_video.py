"""SB3's VecVideoRecorder, streaming."""

import contextlib
import math
import os
from collections.abc import Callable

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.vec_video_recorder import VecVideoRecorder as _Replaced

from envring._video.clips import Clips, Painter, make_folder, may_stream
from envring.sb3._layers import layers_of
from envring.sb3._vec_env import SubprocVecEnv


def _draws_as(layer: VecEnv, cls: type[VecEnv]) -> bool:
    return isinstance(layer, cls) and (type(layer).render, type(layer).get_images) == (cls.render, cls.get_images)


def _pool_under(venv: VecEnv) -> Painter | None:
    """The painter of the pool under `venv`, or None if there is no pool or a wrapper changes the frames."""
    *wrappers, core = layers_of(venv)
    plain = _draws_as(core, SubprocVecEnv) and all(_draws_as(wrapper, VecEnvWrapper) for wrapper in wrappers)  # type: ignore[type-abstract]
    return core._pool.painter if plain and isinstance(core, SubprocVecEnv) else None


def _grid(tiles: int, _height: int, _width: int) -> tuple[int, int]:
    """The rows and columns of tiles, as SB3's tile_images() has them."""
    rows = math.ceil(math.sqrt(tiles))
    return rows, math.ceil(tiles / rows)


class VecVideoRecorder(_Replaced):
    """SB3's VecVideoRecorder, in constant memory and with the encoding in another process.

    The trigger and the names are the parent class's own. With `drop_frames`, a frame is left out
    when the recorder is behind, and counted in `dropped_frames`. A subclass keeps each clip's frames
    in `recorded_frames` until the clip ends, as SB3's class does.
    """

    def __init__(
        self,
        venv: VecEnv,
        video_folder: str,
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
        name_prefix: str = "rl-video",
        *,
        drop_frames: bool = False,
    ) -> None:
        # A wrapper that was unpickled, such as a VecNormalize, has the render mode that it was saved with.
        *wrappers, core = layers_of(venv)
        for wrapper in wrappers:
            wrapper.render_mode = wrapper.render_mode or core.render_mode
        make_folder(os.path.abspath(video_folder))
        # The parent's constructor ends by asking for MoviePy, which we do not need.
        with contextlib.suppress(gym.error.DependencyNotInstalled):
            super().__init__(venv, video_folder, record_video_trigger, video_length, name_prefix)
        self._recorded_pool = _pool_under(venv)
        self._clips = Clips(self._recorded_pool, self.frames_per_sec, drop_frames)

    @property
    def dropped_frames(self) -> int:
        return self._clips.dropped

    def _start_recording(self) -> None:
        super()._start_recording()
        if may_stream(self, VecVideoRecorder, ("_capture_frame", "_stop_recording", "close")):
            self.recorded_frames = self._clips  # type: ignore[assignment]
            self._clips.begin(self.video_path, _grid, self.frames_per_sec)

    def _capture_frame(self) -> None:
        if isinstance(self.recorded_frames, list):
            return super()._capture_frame()
        # With no pool to draw the tiles, the vector env's render() gives one frame that is tiled already.
        self._clips.capture(
            range(self._recorded_pool.num_envs if self._recorded_pool else 1), lambda: [self.env.render()]
        )

    def _stop_recording(self) -> None:
        self._clips.end(self.recorded_frames, self.video_path, self.frames_per_sec)
        self.recorded_frames, self.recording = [], False

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._clips.close()

    def __del__(self) -> None:
        """A clip that streams is finished when its recorder is collected."""
        if isinstance(vars(self).get("recorded_frames"), list):
            super().__del__()
