"""envring doctor names what does not work, with the remedy."""

import os
import sys

from helpers import envring_command, finish, run, start


def test_it_says_why_an_id_is_not_native(serve):
    serve()
    out, _ = envring_command("doctor", "Hopper-v5", "CarRacing-v3", "Nothing-v0", status=1)
    assert "ok   native: Hopper-v5\n" in out and "note CarRacing-v3: has no native env\n       -> " in out
    assert "FAIL Nothing-v0: cannot be made" in out
    assert "MuJoCo draws with" in out and "clips use libx264" in out and "with 0 pools" in out


def test_it_gives_a_remedy_for_each_shortage():
    variables = {"MUJOCO_GL": "glfw", "DISPLAY": "", "ENVRING_VIDEO_ENCODER": "nothing"}
    out, _ = finish(start(["-m", "envring", "doctor", "CartPole-v1"], None, variables))
    assert "cannot draw with glfw\n       -> Unset MUJOCO_GL" in out and "-> Check ENVRING_VIDEO_ENCODER" in out
    assert "Install EGL" not in out
    limited = ["prlimit", "--nofile=256", "taskset", "-c", min(os.sched_getaffinity(0))]
    out = run(*limited, sys.executable, "-m", "envring", "doctor", "CartPole-v1")
    assert "1 usable, of 1 in the affinity mask" in out and "Raise `nofile` to 4096 in /etc/security" in out


HIDDEN = """
import os, tempfile, gymnasium as gym

class Hidden(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)

    def __init__(self):
        self.notes, self.seen = lambda file=os.memfd_create("notes"): file, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        os.write(self.notes(), b".")
        self.seen = os.lseek(self.notes(), 0, os.SEEK_CUR)
        return 0, float(self.seen), False, False, {}
"""


def test_resume_passes_a_sound_env_and_names_what_another_leaves_out(tmp_path):
    assert "over an episode's end" in envring_command("doctor", "--resume", "Hopper-v5")[0]
    (tmp_path / "hidden.py").write_text(HIDDEN)
    said = envring_command("doctor", "--resume", "hidden:Hidden", cwd=tmp_path, status=1)[0]
    assert "the reward differs at step 1 after the restore. The first attribute that differs is Hidden.seen" in said
    assert "cannot be saved" in envring_command("doctor", "--resume", "own_envs:Remote", status=1)[0]
