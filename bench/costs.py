"""What a pool costs besides its steps: its start, its memory, idling, and noticing a death."""

import argparse
import contextlib
import functools
import json
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import time
from typing import Any

import envring
import psutil
from envring._bench import contenders
from envring._bench.rounds import Contender, Spread, compare

# A script of its own, as a user's would be. Both sides start workers in SB3's default way.
_START = """
import json, sys, time, psutil
from stable_baselines3.common import env_util, vec_env
import envring.sb3
start = time.perf_counter()
if sys.argv[1] == "envring":
    envs = envring.sb3.make_vec_env("HalfCheetah-v5", 16, backend="python", workers=16)
elif sys.argv[1] == "many":
    envs = envring.make_vec("HalfCheetah-v5", 4096)
else:
    envs = env_util.make_vec_env("HalfCheetah-v5", 16, vec_env_cls=vec_env.SubprocVecEnv)
envs.reset()
seconds = time.perf_counter() - start
pss = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
print(json.dumps([seconds, pss / 2**20]))
envs.close()
"""


# A sweep: it prints the seconds that each pool takes to its first observation.
_SWEEP = """
import multiprocessing, sys, time
import envring.sb3, workloads
from stable_baselines3.common import env_util, vec_env

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["envring.sb3", "stable_baselines3", "workloads"])
    make, cls = envring.sb3.make_vec_env, envring.sb3.SubprocVecEnv
    make, cls = (env_util.make_vec_env, vec_env.SubprocVecEnv) if sys.argv[1] == "sb3" else (make, cls)
    for line in sys.stdin:
        start = time.perf_counter()
        envs = make(workloads.Rover, 8, vec_env_cls=cls)
        envs.reset()
        seconds = time.perf_counter() - start
        envs.close()
        print(seconds, flush=True)
"""


def sweep(arguments: argparse.Namespace) -> None:
    """the start of a trainer's later pools, beside SB3's, both with set_forkserver_preload"""
    pathlib.Path("sweep.py").write_text(_SWEEP)
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    start = functools.partial(subprocess.Popen, **pipes)
    with start([sys.executable, "sweep.py", "envring"]) as ours, start([sys.executable, "sweep.py", "sb3"]) as theirs:

        def seconds(trainer: Any) -> float:
            print(file=trainer.stdin, flush=True)
            return float(trainer.stdout.readline())

        first, *later = [(seconds(ours), seconds(theirs)) for _ in range(1 + arguments.rounds)]
    print("\n| 8 Rovers | envring, ms | SB3, ms | SB3's over envring's |\n|---|--:|--:|--:|")
    for name, pairs in (("The first pool", [first]), ("Each later one", later)):
        times = " | ".join(f"{1000 * statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
        print(f"| {name} | {times} | {Spread.of([b / a for a, b in pairs])} |")


def compare_starts(arguments: argparse.Namespace, title: str, sides: dict[str, tuple[str, str]]) -> None:
    """Each of the two sides has an interpreter and an argument for the script."""
    pairs = [
        [
            json.loads(subprocess.run([python, "-c", _START, who], capture_output=True, check=True).stdout)
            for python, who in sides.values()
        ]
        for _ in range(max(1, arguments.rounds // 2))
    ]
    print(f"\n| {title} | {' | '.join(sides)} | second over first |\n|---|--:|--:|--:|")
    for i, what in enumerate(("seconds to the first observation", "MiB, without the trainer")):
        ours, theirs = (statistics.median(pair[side][i] for pair in pairs) for side in (0, 1))
        ratio = statistics.median(pair[1][i] / pair[0][i] for pair in pairs)
        print(f"| {what} | {ours:,.1f} | {theirs:,.1f} | {ratio:.2f} |")


def start_up(arguments: argparse.Namespace) -> None:
    """the time and the memory (PSS) that 16 Python HalfCheetah workers take to start"""
    sides = {"envring": (sys.executable, "envring"), "SubprocVecEnv": (sys.executable, "sb3")}
    compare_starts(arguments, "16 Python HalfCheetah-v5 workers", sides)


def asking(env: str, n: int, **settings: Any) -> contenders.Contender:
    """A get_attr() after every step, as a callback that logs an attribute makes."""
    with contextlib.closing(envring.make_vec(env, n, **settings)) as envs:
        envs.reset(seed=0)

        def step(actions: Any) -> None:
            envs.step(actions)
            envs.get_attr("np_random_seed")

        yield contenders.timed(step, [envs.action_space.sample() for _ in range(50)], n), envs.backend


def calls(arguments: argparse.Namespace) -> None:
    """a get_attr() at every step, beside the Python backend"""
    print('\n| A get_attr() at every step | Steps/s as a multiple of backend="python" |\n|---|--:|')
    for env in ("CartPole-v1", "HalfCheetah-v5"):
        field = [Contender(backend, "costs:asking", {"backend": backend}) for backend in ("auto", "python")]
        result = compare(env, 16, field, arguments.rounds, arguments.seconds)
        print(f"| 16 {env} | {result.ratio('auto', 'python')} |", flush=True)


def idle(arguments: argparse.Namespace) -> None:
    """the CPU of an idle pool, and the time from a worker's death to WorkerDied"""
    with contextlib.closing(envring.make_vec("HalfCheetah-v5", 16)) as envs:
        envs.reset()
        envs.step(envs.action_space.sample())
        threads = [(p.pid, t.id) for p in psutil.Process().children(recursive=True) for t in p.threads()]

        def cpu_seconds() -> float:
            total = 0
            for pid, thread in threads:
                with open(f"/proc/{pid}/task/{thread}/schedstat") as file:
                    total += int(file.read().split()[0])
            return total / 1e9

        before = cpu_seconds()
        time.sleep(5)
        print(f"\nAn idle pool of 16 HalfCheetahs uses {(cpu_seconds() - before) / 5:.2%} of a core.")
        os.kill(envs.stats()["workers"][0]["pid"], signal.SIGKILL)
        start = time.perf_counter()
        with contextlib.suppress(envring.WorkerDied):
            while True:
                envs.step(envs.action_space.sample())
        print(f"WorkerDied comes {1e3 * (time.perf_counter() - start):.0f} ms after a kill.")
