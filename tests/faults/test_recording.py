"""Recording fails with one clear message, and what was recorded stays playable."""

import contextlib
import gc
import os
import resource
import signal
import sys

import av
import envring
import gymnasium as gym
import numpy as np
import pytest
from envring.sb3 import SubprocVecEnv, VecVideoRecorder
from helpers import descendants, finish, start_script, wait_until, wait_until_gone
from video import Painted, decode


def recorder():
    (process,) = [
        child for child in descendants() if child.name().startswith("envring-rec") and child.status() != "zombie"
    ]
    return process


def ffmpeg():
    (process,) = recorder().children()
    return process


def recording(own, length, drop_frames=False, **keywords):
    envs = own(
        VecVideoRecorder(
            SubprocVecEnv([lambda: Painted(**keywords)], "fork"),
            "clips",
            lambda step: True,
            length,
            drop_frames=drop_frames,
        )
    )
    envs.reset()
    return envs


def step(envs, count):
    for _ in range(count):
        envs.step(np.zeros(1, int))


def test_after_the_trainer_is_killed_the_clip_plays_to_its_end(tmp_path):
    trainer = start_script(
        tmp_path,
        """
        import envring, time, video
        envs = envring.RecordVideo(envring.make_vec(video.Painted, 2, length=999, size=(400, 600)), "clips")
        envs.reset()
        for _ in range(100):
            envs.step([0, 0])
        print(flush=True)
        time.sleep(100)
        """,
    )
    trainer.stdout.readline()
    ours = descendants(trainer.pid)
    trainer.kill()
    wait_until_gone(ours)
    finish(trainer, -signal.SIGKILL)
    assert len(decode("clips/rl-video-episode-0.mp4")[0]) == 101


def test_after_the_recorder_is_killed_training_goes_on_and_the_user_is_told(own):
    envs = recording(own, 100, fps=20)
    step(envs, 60)
    encoder = ffmpeg()
    recorder().kill()
    wait_until_gone([encoder])
    with pytest.warns(RuntimeWarning, match="recorder died") as caught:
        step(envs, 141)
    assert len(caught) == 1
    assert 40 <= len(decode("clips/rl-video-step-0-to-step-100.mp4")[0]) <= 61
    assert len(decode("clips/rl-video-step-101-to-step-201.mp4")[0]) == 101


def test_after_ffmpeg_is_killed_the_clip_keeps_its_fragments_and_the_next_is_whole(own):
    envs, path = recording(own, 100, fps=20), "clips/rl-video-step-0-to-step-100.mp4"
    step(envs, 63)

    def frames_written():
        with contextlib.suppress(av.FFmpegError, IndexError):  # while a fragment is being written
            return len(decode(path)[0])
        return 0

    wait_until(lambda: frames_written() >= 52)  # half a second behind, with two frames on their way
    ffmpeg().kill()
    with pytest.warns(RuntimeWarning, match="ffmpeg was killed by SIGKILL") as caught:
        step(envs, 138)
    assert len(caught) == 1
    assert 52 <= len(decode(path)[0]) <= 64
    assert len(decode("clips/rl-video-step-101-to-step-201.mp4")[0]) == 101


def test_a_signal_to_the_whole_job_leaves_ffmpeg_working(own):
    envs = recording(own, 60)
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGTSTP):
        ffmpeg().send_signal(number)
        step(envs, 10)
    assert len(decode("clips/rl-video-step-0-to-step-60.mp4")[0]) == 61


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("ENVRING_VIDEO_ENCODER", "h999", "ENVRING_VIDEO_ENCODER: .* has no encoder called h999"),
        ("IMAGEIO_FFMPEG_EXE", "/nonexistent", "cannot run /nonexistent.*Check IMAGEIO_FFMPEG_EXE"),
        ("IMAGEIO_FFMPEG_EXE", "/bin/true", "has no video encoder that opens"),
    ],
)
def test_a_wrong_choice_of_ffmpeg_is_refused_at_once(own, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(envring.Error, match=cause):
        VecVideoRecorder(own(SubprocVecEnv([Painted], "fork")), "clips", bool)


@pytest.mark.parametrize(
    "victim", [lambda process: process, lambda process: process.parent()], ids=["itself", "server"]
)
def test_a_recorder_that_is_lost_between_clips_costs_no_frame(own, victim):
    envs = own(VecVideoRecorder(SubprocVecEnv([Painted], "fork"), "clips", lambda step: step in (0, 10), 4))
    envs.reset()
    step(envs, 8)
    for process in {victim(recorder()), recorder()}:
        process.kill()
    step(envs, 10)
    assert len(decode("clips/rl-video-step-10-to-step-14.mp4")[0]) == 5


def test_an_encoder_that_does_not_open_is_passed_over(own, monkeypatch, capfd):
    monkeypatch.setenv("ENVRING_VIDEO_ENCODER", "h264_vaapi")  # which needs frames that are on a GPU
    step(recording(own, 4), 4)
    frames, facts = decode("clips/rl-video-step-0-to-step-4.mp4")
    assert (len(frames), facts["codec"]) == (5, "h264")
    assert capfd.readouterr().err.count("h264_vaapi, which does not open") == 1


def test_frames_are_dropped_only_on_request_and_counted(own):
    envs = recording(own, 40, drop_frames=True)
    process = recorder()
    process.suspend()
    step(envs, 20)
    process.resume()
    step(envs, 20)
    assert envs.dropped_frames >= 14
    assert len(decode("clips/rl-video-step-0-to-step-40.mp4")[0]) == 41 - envs.dropped_frames


def test_a_clip_keeps_its_timing_over_dropped_frames(own):
    envs = recording(own, 100_000, drop_frames=True)
    recorder().suspend()
    step(envs, 20)
    recorder().resume()
    wait_until(lambda: step(envs, 1) or len(envs.recorded_frames) - envs.dropped_frames > 10)
    recorder().suspend()
    step(envs, 20)
    recorder().resume()
    length = len(envs.recorded_frames)
    envs.close()
    frames, facts = decode("clips/rl-video-step-0-to-step-100000.mp4")
    *shown, last = (round(time * 125) for time in facts["times"])
    assert max(np.diff(shown)) > 14 and last == length - 1
    expected = [30 * (index % 7) for index in (*shown, shown[-1])]
    assert [frame[-1, 0, 2] for frame in frames] == pytest.approx(expected, abs=10)


def test_a_full_disk_spoils_no_finished_clip(own):
    os.mkdir("clips")
    for name in ("5-to-step-9", "10-to-step-14"):
        os.symlink("/dev/full", f"clips/rl-video-step-{name}.mp4")
    with pytest.warns(RuntimeWarning, match="No space left on device. Free some space") as caught:
        step(recording(own, 4), 19)
    assert len(caught) == 1
    assert [len(decode(f"clips/rl-video-step-{name}.mp4")[0]) for name in ("0-to-step-4", "15-to-step-19")] == [5, 5]


def test_a_write_that_fails_in_mid_clip_leaves_its_first_fragments(own):
    envs = recording(own, 2000, fps=20)
    ffmpeg().rlimit(resource.RLIMIT_FSIZE, (8000, 8000))
    with pytest.warns(RuntimeWarning, match="File too large"):
        step(envs, 2000)
    assert os.path.getsize("clips/rl-video-step-0-to-step-2000.mp4") == 8000


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame[:10], "96x10 pixels in a clip of 96x64"),
        (lambda frame: frame[..., :2], r"shape \(64, 96, 2\)"),
        (lambda frame: frame[..., 0], r"shape \(64, 96\)"),
        (lambda frame: None, "NoneType"),
    ],
)
def test_a_wrong_frame_ends_the_clip_with_one_message(own, spoil, cause):
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        step(recording(own, 6, spoil=spoil), 20)
    assert len(caught) == 1
    assert len(decode("clips/rl-video-step-0-to-step-6.mp4")[0]) == 3


def test_with_no_gl_the_message_names_the_package(own, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    for backend in ("egl", "osmesa"):
        monkeypatch.setitem(sys.modules, f"mujoco.{backend}", None)
    envs = own(
        envring.RecordVideo(
            envring.make_vec("Hopper-v5", render_mode="rgb_array", vector_kwargs={"context": "fork"}), "clips"
        )
    )
    with pytest.warns(RuntimeWarning, match="apt install libosmesa6") as caught:
        envs.reset()
        envs.step(np.zeros((1, 3)))
    assert len(caught) == 1 and os.listdir("clips") == []


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_failed_constructor_raises_exactly_once(own):
    blind = [lambda: gym.make("CartPole-v1")]
    for construct, make in [
        (lambda envs, folder: VecVideoRecorder(envs, folder, bool), lambda fns: SubprocVecEnv(fns, "fork")),
        (envring.RecordVideo, envring.AsyncVectorEnv),
    ]:
        with pytest.raises(OSError, match="cannot write videos in /proc/clips"):
            construct(own(make([Painted])), "/proc/clips")
        with pytest.raises((AssertionError, ValueError), match="rgb_array"):
            construct(own(make(blind)), "clips")
        gc.collect()
