"""Clips have the names, frames, grids and rates of the replaced recorders."""

import functools
import os

import envring
import gymnasium as gym
import numpy as np
import pytest
from envring.sb3 import SubprocVecEnv, VecVideoRecorder, make_vec_env
from gymnasium.utils.save_video import capped_cubic_video_schedule
from helpers import PROBE_ENV, envring_command, run_script
from stable_baselines3.common import vec_env
from video import Painted, assert_alike, decode

FORK = {"start_method": "fork"}


def painted(count, **keywords):
    return [functools.partial(Painted, index, length=7 + index, **keywords) for index in range(count)]


def kept_in_memory(cls, stop, name):
    """The replaced class, with its frames kept in place of being encoded."""

    def keep(self):
        self.clips = {**vars(self).get("clips", {}), name(self): self.recorded_frames}
        self.recorded_frames, self.recording = [], False

    return type(cls.__name__, (cls,), {stop: keep})


TheirSb3 = kept_in_memory(vec_env.VecVideoRecorder, "_stop_recording", lambda self: self.video_name)
TheirGymnasium = kept_in_memory(
    gym.wrappers.vector.RecordVideo, "stop_recording", lambda self: self._video_name + ".mp4"
)


def assert_same_clips(ours, theirs, steps, rate):
    for envs in (ours, theirs):
        envs.reset()
        for _ in range(steps):
            envs.step(np.zeros(envs.num_envs, int))
        envs.close()
    assert sorted(os.listdir("ours")) == sorted(theirs.clips) != []
    for name, drawn in theirs.clips.items():
        frames, facts = decode(f"ours/{name}")
        assert_alike(frames, drawn)
        assert (facts["codec"], facts["format"]) == ("h264", "yuv420p")
        assert facts["times"] == pytest.approx(np.arange(len(drawn)) / rate, abs=1e-4)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("make", [lambda fns: SubprocVecEnv(fns, "fork"), vec_env.DummyVecEnv])
def test_sb3s_recorder(make, count):
    env_fns = painted(count, size=(65, 97))
    arguments = (lambda step: step % 12 == 0, 9, "run")
    ours = VecVideoRecorder(vec_env.VecCheckNan(make(env_fns)), "ours", *arguments)
    assert_same_clips(ours, TheirSb3(vec_env.DummyVecEnv(env_fns), "theirs", *arguments), 28, 125)


def test_a_wrapper_that_changes_the_frames_is_honoured():
    class Darkened(vec_env.VecCheckNan):
        def render(self, mode=None):
            return self.venv.render() // 2

    ours = VecVideoRecorder(Darkened(SubprocVecEnv(painted(2), "fork")), "ours", lambda step: True, 4)
    assert_same_clips(
        ours, TheirSb3(Darkened(vec_env.DummyVecEnv(painted(2))), "theirs", lambda step: True, 4), 12, 125
    )


@pytest.mark.parametrize("cls", [envring.AsyncVectorEnv, gym.vector.SyncVectorEnv])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"episode_trigger": lambda episode: episode % 2 == 1, "record_first_only": True},
        {"step_trigger": lambda step: step % 10 == 0, "video_length": 5, "fps": 12.5, "video_aspect_ratio": (6, 1)},
        {"fps": 29.97},
    ],
)
def test_gymnasiums_recorder(cls, keywords):
    ours = envring.RecordVideo(gym.wrappers.vector.RecordEpisodeStatistics(cls(painted(4))), "ours", **keywords)
    theirs = TheirGymnasium(gym.vector.SyncVectorEnv(painted(4)), "theirs", **keywords)
    assert_same_clips(ours, theirs, 27, keywords.get("fps", 125))


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "CartPole-v1", "HalfCheetah-v5", PROBE_ENV])
def test_frames_are_the_envs_own_and_in_place_when_the_last_step_returns(own, env_id):
    size = {"width": 160, "height": 120} if "Cheetah" in env_id else {}
    envs = own(
        VecVideoRecorder(
            make_vec_env(env_id, 2, 0, env_kwargs=size, vec_env_kwargs=FORK), ".", lambda step: step == 0, 6
        )
    )
    envs.reset()
    drawn = [envs.render()]
    for _ in range(6):
        envs.step(np.zeros((2, *envs.action_space.shape), envs.action_space.dtype))
        drawn.append(envs.render())
    assert_alike(decode("rl-video-step-0-to-step-6.mp4")[0], drawn)


def test_swimmer_records_under_statistics_saved_without_a_render_mode(own):
    own(vec_env.VecNormalize(make_vec_env("Swimmer-v4", env_kwargs={"render_mode": None}, vec_env_kwargs=FORK))).save(
        "stats"
    )
    envs = vec_env.VecNormalize.load("stats", make_vec_env("Swimmer-v4", vec_env_kwargs=FORK))
    envs.render_mode = None  # as some versions of SB3 leave it
    envs = VecVideoRecorder(envs, ".", lambda step: step == 0, 100)
    envs.reset()
    envs.step(np.zeros((1, 2)))
    envs.close()
    frames, _ = decode("rl-video-step-0-to-step-100.mp4")
    assert len(frames) == 2 and frames[0].std() > 5


@pytest.mark.parametrize(("encoder", "codec"), [("libvpx-vp9", "vp9"), ("mpeg4", "mpeg4")])
def test_the_encoders_that_stand_in_for_h264(monkeypatch, encoder, codec):
    monkeypatch.setenv("ENVRING_VIDEO_ENCODER", encoder)
    envs = envring.RecordVideo(envring.AsyncVectorEnv(painted(1)), "clips")
    envs.reset()
    drawn = [envs.render()[0]] + [(envs.step([0]), envs.render()[0])[1] for _ in range(5)]
    envs.close()
    frames, facts = decode("clips/rl-video-episode-0.mp4")
    assert_alike(frames, drawn)
    assert facts["codec"] == codec


@pytest.mark.parametrize(
    "make", ["AsyncVectorEnv(env_fns)", "AsyncVectorEnv(env_fns, workers=1)", "SyncVectorEnv(env_fns)"]
)
def test_an_envs_own_recorder_finds_a_headless_gl(tmp_path, monkeypatch, make):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    script = f"""
        import envring, functools, gymnasium as gym, numpy as np
        def recorded(name):
            return gym.wrappers.RecordVideo(gym.make("Hopper-v5", render_mode="rgb_array", width=96, height=64), name)
        env_fns = [functools.partial(recorded, name) for name in "ab"]
        if __name__ == "__main__":
            envs = envring.{make}
            envs.reset(seed=[0, 0])
            for _ in range(5):
                envs.step(np.ones((2, 3)))
            envs.close()
        """
    run_script(tmp_path, script)
    first, second = (decode(f"{name}/rl-video-episode-0.mp4")[0] for name in "ab")
    assert len(first) == 6 and min(frame.std() for frame in first) > 5
    assert np.array_equal(first, second)


def test_envring_run_swaps_both_recorders(tmp_path):
    (tmp_path / "program.py").write_text(
        "from gymnasium.wrappers.vector import RecordVideo\n"
        "from stable_baselines3.common.vec_env import VecVideoRecorder\n"
        "print(RecordVideo.__module__, VecVideoRecorder.__module__)"
    )
    assert envring_command("run", "program.py", cwd=tmp_path)[0].count("envring.") == 2


def test_the_default_trigger_is_gymnasiums_and_needs_no_moviepy(tmp_path):
    script = """
        import sys; sys.modules["moviepy"] = None
        import envring
        envs = envring.RecordVideo(envring.make_vec("CartPole-v1", render_mode="rgb_array"), "clips")
        envs.reset()
        print(*filter(envs.episode_trigger, range(3500)))
        envs.close()
        """
    out, _ = run_script(tmp_path, script)
    assert out.splitlines()[-1].split() == [str(i) for i in filter(capped_cubic_video_schedule, range(3500))]
    assert len(decode(tmp_path / "clips/rl-video-episode-0.mp4")[0]) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: frame.astype(np.float32),
        lambda frame: frame.astype(np.int16)[:, ::-1],
        lambda frame: np.dstack([frame, frame[..., :1]]).astype(np.float64),
        np.ndarray.tolist,
    ],
)
def test_frames_of_any_type_are_cast_as_moviepy_casts_them(spoil):
    class Spoilt(gym.Wrapper):
        def render(self):
            return spoil(self.env.render())

    env_fns = [lambda make=make: Spoilt(make()) for make in painted(2)]
    ours = VecVideoRecorder(SubprocVecEnv(env_fns, "fork"), "ours", lambda step: step == 0, 4)
    theirs = vec_env.VecVideoRecorder(vec_env.DummyVecEnv(env_fns), "theirs", lambda step: step == 0, 4)
    assert_as_written_by_moviepy(ours, theirs)


def assert_as_written_by_moviepy(ours, theirs, midway=lambda envs: None):
    for envs in (ours, theirs):
        envs.reset()
        for step in range(9):
            envs.step(np.zeros(envs.num_envs, int))
            if step == 1:
                midway(envs)
        envs.close()
    assert sorted(os.listdir("ours")) == sorted(os.listdir("theirs")) != []
    for name in os.listdir("ours"):
        (frames, facts), (expected, their_facts) = decode(f"ours/{name}"), decode(f"theirs/{name}")
        assert len(frames) - len(expected) in (0, 1)  # MoviePy may lose the last
        assert_alike(frames[: len(expected)], expected)
        assert facts["times"][: len(expected)] == pytest.approx(their_facts["times"], abs=1e-3)


class Captioning:
    """Edits each frame, and then the whole clip and its name, as users do for a tracker."""

    def _capture_frame(self):
        super()._capture_frame()
        self.recorded_frames[-1][:16] = 255

    def edit(self):
        self.recorded_frames, self.frames_per_sec = self.recorded_frames[::-1], 10


class CaptioningSb3(Captioning):
    def _stop_recording(self):
        self.edit()
        self.video_path += ".best.mp4"
        super()._stop_recording()


class CaptioningGymnasium(Captioning):
    def stop_recording(self):
        self.edit()
        self._video_name += "-best"
        super().stop_recording()


def test_a_subclass_of_sb3s_recorder_has_the_frames():
    ours, theirs = (
        type("Own", (CaptioningSb3, cls), {})(SubprocVecEnv(painted(3), "fork"), folder, lambda step: step % 6 == 0, 4)
        for cls, folder in ((VecVideoRecorder, "ours"), (vec_env.VecVideoRecorder, "theirs"))
    )
    assert_as_written_by_moviepy(ours, theirs)


def test_a_subclass_of_gymnasiums_recorder_has_the_frames():
    ours, theirs = (
        type("Own", (CaptioningGymnasium, cls), {})(envring.AsyncVectorEnv(painted(2)), folder)
        for cls, folder in ((envring.RecordVideo, "ours"), (gym.wrappers.vector.RecordVideo, "theirs"))
    )
    assert_as_written_by_moviepy(ours, theirs)


def test_a_clip_that_streams_gets_the_rate_and_the_name_that_are_set_at_its_end():
    def change(recorder):
        recorder.frames_per_sec, recorder.video_path = 10, recorder.video_path + ".slow.mp4"

    ours, theirs = (
        cls(vec_env.DummyVecEnv(painted(1)), folder, lambda step: step == 0, 6)
        for cls, folder in ((VecVideoRecorder, "ours"), (vec_env.VecVideoRecorder, "theirs"))
    )
    assert_as_written_by_moviepy(ours, theirs, change)
