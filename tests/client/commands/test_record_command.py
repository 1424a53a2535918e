"""envring record takes a clip of a run in progress."""

import os

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from envring.sb3 import make_vec_env
from helpers import envring_command, finish, start
from toy_envs import Faulty
from video import decode


def record_while(step, *flags, status=0):
    command = start(["-m", "envring", "record", os.getpid(), *flags], ".")
    while command.poll() is None:
        step()
    return "".join(finish(command, status))


@pytest.mark.parametrize("backend", ["native", "python"])
def test_the_camera_follows_a_robot_that_is_50_m_away_and_the_numbers_do_not_change(own, backend):
    def far_away():
        env = gym.make("HalfCheetah-v5", width=160, height=120)
        env.unwrapped.init_qpos[0] = 50
        return env

    ours = own(envring.AsyncVectorEnv([far_away] * 2, backend=backend))
    theirs = own(gym.vector.SyncVectorEnv([far_away] * 2))
    ours.reset(seed=0), theirs.reset(seed=0)

    def step():
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), theirs.step(actions))

    assert "10 frames" in record_while(step, "--seconds", "0.5", "--env", "1", "-o", "far.mp4")
    frames, _ = decode("far.mp4")
    # Only the robot is redder than it is blue.
    assert len(frames) == 10 and all(
        (frame[..., 0].astype(int) - frame[..., 2] > 25).mean() > 0.005 for frame in frames
    )


def test_an_sb3_trainer_of_an_env_with_no_render_mode(own):
    envs = own(
        make_vec_env("LunarLander-v3", 2, env_kwargs={"render_mode": None}, vec_env_kwargs={"start_method": "fork"})
    )
    envs.reset()
    record_while(lambda: envs.step(np.zeros(2, int)), "--seconds", "1")
    frames, _ = decode("clip.mp4")
    assert len(frames) == 50 and frames[0].shape == (400, 600, 3) and envs.get_attr("render_mode") == [None] * 2


def test_a_refusal_says_why_and_keeps_an_earlier_clip(own, serve, tmp_path):
    (tmp_path / "clip.mp4").write_text("earlier")
    envs = own(envring.make_vec(Faulty, 2))
    envs.reset()
    assert "render modes" in record_while(lambda: envs.step([0, 0]), status=1)
    assert "from 0 to 1" in record_while(lambda: None, "--env", "2", status=1)
    serve()
    envring.make_vec("CartPole-v1", name="idle").close()
    assert "no trainer is stepping" in envring_command("record", "idle", status=1)[1]
    assert [path.read_text() for path in tmp_path.glob("clip*")] == ["earlier"]
