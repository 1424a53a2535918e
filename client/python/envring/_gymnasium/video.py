"""Gymnasium's RecordVideo for vector envs, streaming."""

import contextlib
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from envring._gymnasium.vector_env import AsyncVectorEnv
from envring._video.clips import Clips, Painter, make_folder, may_stream


class _TooOld(VectorWrapper):
    def __init__(self, *_: Any) -> None:
        raise ImportError(f"Gymnasium {gym.__version__} has no vector RecordVideo to build on. Upgrade it to 1.2.3.")


if TYPE_CHECKING:
    from gymnasium.wrappers.vector import RecordVideo as _Replaced
else:
    _Replaced = getattr(gym.wrappers.vector, "RecordVideo", _TooOld)

Trigger = Callable[[int], bool]


def _ever_more_rarely(episode: int) -> bool:
    """Gymnasium's default trigger, whose own module cannot be imported without MoviePy."""
    return episode % 1000 == 0 or episode in (root**3 for root in range(10))


def _pool_under(env: VectorEnv) -> Painter | None:
    """The painter of the pool under `env`, or None if there is no pool or a wrapper changes the frames."""
    while isinstance(env, VectorWrapper) and type(env).render in (VectorWrapper.render, RecordVideo.render):
        env = env.env
    return env._pool.painter if isinstance(env, AsyncVectorEnv) and type(env).render is AsyncVectorEnv.render else None


class RecordVideo(_Replaced):
    """gymnasium.wrappers.vector.RecordVideo, in constant memory and with the encoding in another process.

    The triggers, names and grid are the parent class's own. `gc_trigger` and `disable_logger` change
    nothing. With `drop_frames`, a frame is left out when the recorder is behind, and counted in
    `dropped_frames`. A subclass keeps each clip's frames in `recorded_frames` until the clip ends,
    as Gymnasium's class does.
    """

    def __init__(
        self,
        env: VectorEnv,
        video_folder: str,
        video_aspect_ratio: tuple[int, int] = (1, 1),
        record_first_only: bool = False,
        episode_trigger: Trigger | None = None,
        step_trigger: Trigger | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: int | None = None,
        disable_logger: bool = True,
        gc_trigger: Trigger | None = None,
        *,
        drop_frames: bool = False,
    ) -> None:
        if episode_trigger is None and step_trigger is None:
            episode_trigger = _ever_more_rarely
        # The parent's constructor ends by asking for MoviePy, which we do not need. A bad folder is reported below.
        with contextlib.suppress(gym.error.DependencyNotInstalled, OSError):
            super().__init__(
                env, video_folder, video_aspect_ratio, record_first_only, episode_trigger, step_trigger,
                video_length, name_prefix, fps, disable_logger, gc_trigger,
            )  # fmt: skip
        make_folder(self.video_folder)
        core = env.unwrapped
        self._copies = core._pool.num_envs if isinstance(core, AsyncVectorEnv) else self.num_envs
        self._clips = Clips(_pool_under(env), self.frames_per_sec, drop_frames)

    @property
    def dropped_frames(self) -> int:
        return self._clips.dropped

    def __getattr__(self, name: str) -> Any:
        """Passes on the attributes that a multi-agent training loop reads in each step."""
        if name in ("action_masks", "agent_mask", "ended", "possible_agents", "state", "state_space"):
            return getattr(self.env, name)
        return object.__getattribute__(self, name)

    def step(self, actions: Any) -> Any:
        """Steps the envs and records.

        The parent class follows the episodes of env 0. With several agents, it is shown the end of the whole env's
        episode, and not one agent's.
        """
        roster = vars(self.env.unwrapped).get("_roster")
        if roster is None:
            return super().step(actions)
        env, result = self.env, self.env.step(actions)
        ended = (*result[:2], roster.ended, roster.ended, result[4])
        self.env = types.SimpleNamespace(step=lambda _: ended, render=env.render, num_envs=env.num_envs)  # type: ignore[assignment]
        try:
            super().step(actions)
        finally:
            self.env = env
        return result

    def _grid(self, tiles: int, height: int, width: int) -> tuple[int, int]:
        if -1 in (self.frame_rows, self.frame_cols):
            self._get_concat_frame_shape(tiles, height, width)
        return self.frame_rows, self.frame_cols

    def start_recording(self, video_name: str) -> None:
        super().start_recording(video_name)
        hooks = ("_capture_frame", "_concat_frames", "stop_recording", "close")
        # Gymnasium's class cannot draw a pool that has several rows for each env.
        if may_stream(self, RecordVideo, hooks) or self._copies != self.num_envs:
            self.recorded_frames = self._clips  # type: ignore[assignment]
            self._clips.begin(self._path(), self._grid, self.frames_per_sec)

    def _path(self) -> str:
        return os.path.join(self.video_folder, f"{self._video_name}.mp4")

    def _capture_frame(self) -> None:
        if isinstance(self.recorded_frames, list):
            return super()._capture_frame()
        self._clips.capture(range(1 if self.record_first_only else self._copies), lambda: self.env.render() or [None])

    def stop_recording(self) -> None:
        assert self.recording, "no clip is being recorded"
        self._clips.end(self.recorded_frames, self._path(), self.frames_per_sec)
        self.recorded_frames, self.recording, self._video_name = [], False, None

    def render(self) -> Any:
        return self.env.render()

    def close(self, **kwargs: Any) -> None:
        try:
            super().close(**kwargs)
        finally:
            self._clips.close()

    def __del__(self) -> None:
        """A clip that streams is finished when its recorder is collected."""
        if isinstance(vars(self).get("recorded_frames"), list):
            super().__del__()
