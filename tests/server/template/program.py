"""A trainer that prints what its envs find in their processes, under the replaced class and under ours.

usage: program.py FACE METHOD
"""

import atexit
import dataclasses
import enum
import itertools
import json
import logging
import multiprocessing as mp
import os
import random
import signal
import sys
import threading
import time
from multiprocessing import process, util
from pathlib import Path

import gymnasium as gym
import numpy as np

TOKEN = random.Random().random()
SEEDED = np.random.default_rng(7)
SOURCE = open(__file__, "rb", buffering=0)  # noqa: SIM115
SETTING, COUNT = "from the import", 0
FORKED = []


class Level(enum.Enum):
    EASY = 0
    HARD = 1


@dataclasses.dataclass
class Report:
    level: Level


class Anchor:
    """Something for an after-fork hook to belong to."""


ANCHOR = Anchor()
util.register_after_fork(ANCHOR, lambda _: FORKED.append(mp.current_process().name))


def count():
    global COUNT
    COUNT += 1
    return COUNT


def leave(name):
    Path(f"{name}-{mp.current_process().name}").touch()


class Probe(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.name_at_birth = mp.current_process().name

    def facts(self, key):
        me, parent, main = mp.current_process(), mp.parent_process(), sys.modules["__main__"]
        return {
            "name": [type(me).__name__, me.name, self.name_at_birth, me._identity, me.daemon, me.pid == os.getpid()],
            "parent": [parent.name, parent.pid == int(os.environ["TRAINER"]), parent.is_alive()],
            "ppid": os.getppid() == parent.pid,
            "children": mp.active_children(),
            "method": mp.get_start_method(),
            "authkey": bytes(me.authkey) == key,
            "log level": util.get_logger().level,
            "stdin": sys.stdin.read(),
            "interpreter": [sys.argv, list(sys.flags), sys.warnoptions, sys._xoptions, sys.path[0], sys.executable],
            "surroundings": [os.path.basename(os.getcwd()), os.umask(0o27), os.getenv("PMI_RANK"), os.getenv("OMPI_X")],
            "signals": [callable(signal.getsignal(signal.SIGWINCH)), sorted(signal.pthread_sigmask(0, []))],
            "main": [main.__name__, main.SETTING, main.SEEDED.random(), [me.name] == main.FORKED],
            "own token": str(main.TOKEN) != os.environ["TOKEN"],
            "own file": main.SOURCE.read(3) == b'"""' if mp.get_start_method() != "fork" else None,
        }

    def run(self, function):
        return function()

    def report(self, level):
        return Report(level), level is sys.modules["__main__"].Level.HARD

    def arrange_farewells(self):
        util.Finalize(None, leave, ["finalizer"], exitpriority=0)
        atexit.register(leave, "atexit")
        threading.Thread(target=lambda: (threading.main_thread().join(), time.sleep(0.05), leave("thread"))).start()


def open_envs(face, method, ours):
    """Returns the envs, and their way to call a method."""
    if face == "sb3":
        import envring.sb3
        from stable_baselines3.common import vec_env

        envs = (envring.sb3 if ours else vec_env).SubprocVecEnv([Probe] * 2, method)
        return envs, envs.env_method
    import envring

    envs = (envring if ours else gym.vector).AsyncVectorEnv([Probe] * 2, context=method)
    return envs, envs.call


def main(face, method):
    global SETTING
    SETTING = "from the trainer"
    os.environ.update(TRAINER=str(os.getpid()), TOKEN=str(TOKEN), PMI_RANK="3", OMPI_X="4")
    os.umask(0o27)
    util.get_logger().setLevel(logging.ERROR)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    mp.set_forkserver_preload([])  # or the newest Pythons would import this script once for all of their workers
    for ours in (False, True):
        process._process_counter = itertools.count(1)  # so that both sides get the same numbers
        envs, call = open_envs(face, method, ours)
        seen = {"facts": call("facts", bytes(mp.current_process().authkey))}
        seen["a function's globals"] = [call("run", count), call("run", count), COUNT]
        if ours:  # the replaced classes have two of each, unless they fork
            assert list(call("report", Level.HARD)) == [(Report(Level.HARD), True)] * 2
        call("arrange_farewells")
        envs.close()
        farewells = sorted(Path().glob("*-*-*"))
        seen["farewells"] = [path.name for path in farewells]
        seen["the next process"] = mp.Process().name
        for path in farewells:
            path.unlink()
        print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
