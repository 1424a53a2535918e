"""A cluster's job. It runs its trainer in a spawned child, under limits and signals, and prints what the envs did.

usage: job.py MODULE METHOD, where MODULE has the AsyncVectorEnv to use
"""

import enum
import functools
import importlib
import json
import multiprocessing as mp
import os
import resource
import signal
import sys

import gymnasium as gym
import numpy as np
import psutil
from toy_envs import Faulty

WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)
HEARD = []
# At the top level, so that the replaced class's workers live through the signals too.
for number in WARNINGS:
    signal.signal(number, lambda number, _: HEARD.append(number))


class Stage(enum.Enum):
    FIRST = 0
    SECOND = 1


class Course(Faulty):
    def __init__(self, index):
        import edited

        super().__init__()
        self.index, self.edition, self.stage = index, edited.EDITION, Stage.FIRST

    def take(self, table, rows):
        self.table, self.rows = table, rows
        table[self.index] += 1
        rows.append(self.index)

    def facts(self):
        return {
            "data": [self.table[:2].tolist(), self.table.size, self.table.flags.writeable, self.rows],
            "edition": self.edition,
            "stage": self.stage is Stage.SECOND,
            "limits": [resource.getrlimit(resource.RLIMIT_FSIZE), resource.getrlimit(resource.RLIMIT_NOFILE)],
            "niceness": os.nice(0),
            "identity": len(mp.current_process()._identity),
            "reply": "x" * 1_000_000,
        }

    def draw_unseeded(self):
        return np.random.default_rng().random(), self.np_random.random()


gym.register("Course-v0", "__main__:Course", disable_env_checker=True)


def make(table, rows, index):
    env = gym.make("Course-v0", index=index)
    if mp.current_process().name.startswith("Worker"):  # and not Gymnasium's trial env
        env.unwrapped.take(table, rows)
    return env


def train(module, method):
    os.mkdir(module)
    with open(f"{module}/edited.py", "w") as file:
        file.write("EDITION = 2")
    sys.path.insert(0, os.path.abspath(module))
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, 16 << 20))
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    os.nice(1)
    table, rows = np.zeros(500_000), ["row"]
    env_fns = [functools.partial(make, table, rows, index) for index in range(2)]
    envs = importlib.import_module(module).AsyncVectorEnv(env_fns, context=method)
    envs.set_attr("stage", Stage.SECOND)
    seen = {"facts": envs.call("facts"), "trainer's data": [table[:2].tolist(), rows]}
    seen["distinct draws"] = [len(set(draws)) for draws in zip(*envs.call("draw_unseeded"), strict=True)]
    envs.reset(seed=0)
    # multiprocessing's forkserver has none of the script's handlers.
    helpers = [child for child in psutil.Process().children() if "multiprocessing.forkserver" in str(child.cmdline())]
    for number in WARNINGS:
        envs.step_async([0, 0])
        for process in {psutil.Process(), *psutil.Process().children(recursive=True)} - set(helpers):
            if "resource_tracker" not in str(process.cmdline()):
                process.send_signal(number)
        seen[number.name] = [part.tolist() for part in envs.step_wait()[:4]]
    envs.close()
    print(json.dumps({**seen, "heard": HEARD}))


if __name__ == "__main__":
    trainer = mp.get_context("spawn").Process(target=train, args=sys.argv[1:])
    trainer.start()
    trainer.join()
    sys.exit(trainer.exitcode)
