"""What a pool costs besides its steps: its start, its memory, idling, and noticing a death."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time

import envring
import psutil

# A script of its own, as a user's would be. Both sides start workers in SB3's default way.
_START = """
import json, sys, time, psutil
from stable_baselines3.common import env_util, vec_env
import envring.sb3
start = time.perf_counter()
if sys.argv[1] == "envring":
    envs = envring.sb3.make_vec_env("HalfCheetah-v5", 16, backend="python", workers=16)
else:
    envs = env_util.make_vec_env("HalfCheetah-v5", 16, vec_env_cls=vec_env.SubprocVecEnv)
envs.reset()
seconds = time.perf_counter() - start
pss = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
print(json.dumps([seconds, pss / 2**20]))
envs.close()
"""


def start_up(arguments: argparse.Namespace) -> None:
    """the time and the memory (PSS) that 16 Python HalfCheetah workers take to start"""
    pairs = [
        [
            json.loads(subprocess.run([sys.executable, "-c", _START, who], capture_output=True, check=True).stdout)
            for who in ("envring", "sb3")
        ]
        for _ in range(max(1, arguments.rounds // 7))
    ]
    print("\n| 16 Python HalfCheetah-v5 workers | envring | SubprocVecEnv | ratio |\n|---|--:|--:|--:|")
    for i, what in enumerate(("seconds to the first observation", "MiB, without the trainer")):
        ours, theirs = (statistics.median(pair[side][i] for pair in pairs) for side in (0, 1))
        ratio = statistics.median(pair[1][i] / pair[0][i] for pair in pairs)
        print(f"| {what} | {ours:,.1f} | {theirs:,.1f} | {ratio:.1f} |")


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
