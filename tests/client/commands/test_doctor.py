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
