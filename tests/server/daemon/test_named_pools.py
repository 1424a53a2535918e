"""A named pool has its maker's state, keeps nothing else of that process, and is never taken for newer code."""

import contextlib
import fcntl
import shutil
import socket

import envring
import pytest
from helpers import PROBE_ENV, envring_command, run_script
from toy_envs import Faulty

FILES = {
    "rules.py": "BONUS = 1",
    "world.py": """
import toy_envs
LEVEL = 1
class World(toy_envs.Faulty):
    def score(self):
        from rules import BONUS
        return BONUS * LEVEL
""",
    "learner.py": "RATE = 1",
}
TRAINER = """
import argparse, os, gymnasium as gym, envring, learner, world
args, KEY, os.environ['MODE'] = argparse.Namespace(scale=1), 'MODE', 'a'
SHAPING, STEPS = 1, 1
world.LEVEL = 2
class Shaped(gym.Wrapper):
    def shaped(self): return SHAPING * self.env.score() * args.scale * len(os.environ[KEY]) + 0
gym.register("World-v0", lambda: Shaped(world.World()))
envs = envring.make_vec("World-v0", name="kept")
print(*envs.call("shaped"))
"""


def test_only_an_edit_that_the_envs_depend_on_is_refused(serve, tmp_path):
    def train(edit=("", ""), status=0):
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(*edit))
        return run_script(tmp_path, TRAINER.replace(*edit), {"PYTHONDONTWRITEBYTECODE": "1"}, status)

    serve()
    for harmless in [("", ""), ("RATE = 1", "RATE = 2"), ("STEPS = 1, 1", "STEPS = 1, 2")]:
        assert train(harmless)[0] == "2\n"
    for edit, named in [
        (("BONUS * LEVEL", "BONUS + LEVEL"), "world.py has changed"),
        (("world.LEVEL = 2", "world.LEVEL = 3"), "LEVEL in /"),
        (("+ 0", "+ 5"), "Shaped.shaped in /"),
        (("STEPS = 1, 1", "STEPS = 2, 1"), "SHAPING in /"),
        (("scale=1", "scale=2"), "args in /"),
        (("'a'", "'ab'"), "MODE in os.environ"),
        (("BONUS = 1", "BONUS = 4"), "rules.py has changed"),
    ]:
        said = train(edit, status=1)[1].splitlines()[-1]
        assert named in said and "envring stop kept" in said
    envring_command("stop", "kept")
    assert train(("BONUS = 1", "BONUS = 4"))[0] == "8\n"


def test_a_plug_in_that_was_built_again_is_refused(serve, tmp_path):
    serve()
    path = shutil.copy(PROBE_ENV, tmp_path / "libmine.so")
    for _ in range(2):
        envring.make_vec(path, name="kept").close()
    built = path.read_bytes()
    path.unlink()
    path.write_bytes(built + b"\0")
    with pytest.raises(ValueError, match=r"(?s)other settings.*libmine.so"):
        envring.make_vec(path, name="kept")


def test_the_pool_holds_none_of_its_makers_ports_and_locks(serve):
    serve()
    with socket.create_server(("127.0.0.1", 0)) as listener, open("lock", "w") as lock:
        address = listener.getsockname()
        fcntl.flock(lock, fcntl.LOCK_EX)
        envring.AsyncVectorEnv([Faulty], context="fork", name="kept").close()
    with socket.create_server(address), open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with contextlib.closing(envring.attach("kept")) as envs:
        assert envs.reset()[0].shape == (1, 3)
