"""What snapshots cost: in each step, and when one is taken."""

import argparse
import contextlib
import ctypes
import functools
import statistics
import time
from typing import Any

import envring
import gymnasium as gym
import numpy as np
from envring._bench.rounds import Spread
from envring._envs.families import registry
from envring._envs.stack import fusing

# Only these note their steps. For all others, being ready for a snapshot adds nothing to a step.
_JOURNALED = {"LunarLander-v3": 400, "BipedalWalker-v3": 100, "ale_py:BreakoutNoFrameskip-v4": 300}


class _Bonus(gym.RewardWrapper):
    def reward(self, reward: Any) -> float:
        return reward + 1


def _seconds_of_steps(env: gym.Env, actions: list[Any]) -> float:
    start = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return time.perf_counter() - start


def _readiness(env_id: str, steps: int, rounds: int) -> Spread:
    """Two equal envs take the same steps in turn, and one has a journal. They change parts, since each has its luck."""
    ratios = []
    for _ in range(4):
        envs, fuser = [gym.make(env_id) for _ in range(2)], fusing.Fuser(wanted=True)
        for index, env in enumerate(envs):
            fuser.fuse(index, env)
        actions = [envs[0].action_space.sample() for _ in range(steps)]
        halves = []
        for noted in range(2):
            journal = registry.simulator_of(envs[noted].unwrapped)
            for env in envs:
                env.reset(seed=0)
            orders = ((-1) ** number for number in range(4 * rounds))
            pairs = ([_seconds_of_steps(env, actions) for env in envs[::order]][::order] for order in orders)
            halves.append(statistics.median(pair[noted] / pair[1 - noted] for pair in pairs))
            del journal
        ratios.append(statistics.geometric_mean(halves))
    return Spread.of(ratios)


def _peak_memory(envs: Any) -> int:
    def peak(pid: int | str) -> int:
        with open(f"/proc/{pid}/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    return sum(peak(pid) for pid in ("self", *(worker["pid"] for worker in envs.stats()["workers"])))


def _taking(make: Any, count: int) -> str:
    with contextlib.closing(make(count)) as envs:
        envs.reset(seed=0)
        for _ in range(30):
            envs.step(envs.action_space.sample())
        ctypes.CDLL(None).malloc_trim(0)  # or memory from an earlier pool would be used again
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # forgets the trainer's peak
        before, seconds = _peak_memory(envs), []
        for _ in range(3):
            start, snapshot = time.perf_counter(), envs.snapshot()
            middle = time.perf_counter()
            envs.restore(snapshot, allow_pickle=True)
            seconds.append((middle - start, time.perf_counter() - middle))
        saving, loading = 1e3 * np.median(seconds, 0) / count
        memory = (_peak_memory(envs) - before) / 1024 / count
        return f"{saving:.2f} | {loading:.2f} | {len(snapshot) / 1024 / count:.1f} | {memory:.0f}"


def snapshots(arguments: argparse.Namespace) -> None:
    """what being ready for a snapshot costs a step, and the time and memory of taking one"""
    print("\n| Time of a step with its journal, as a multiple of one without | |\n|---|--:|")
    for env_id, steps in _JOURNALED.items():
        ratio = _readiness(env_id, steps, arguments.rounds)
        print(f"| {env_id} | {ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f}) |", flush=True)
    pools = {
        "Hopper": functools.partial(envring.make_vec, "Hopper-v5"),
        "LunarLander": functools.partial(envring.make_vec, "LunarLander-v3"),
        "CartPole under a user's wrapper": functools.partial(
            envring.make_vec, "CartPole-v1", wrappers=[_Bonus], workers=2
        ),
    }
    print(f"\n| For each env | Envs | Snapshot, ms | Restore, ms | Size, KiB | Peak memory, KiB |\n|---|{'--:|' * 5}")
    for title, make in pools.items():
        for count in (1024, 4096):
            print(f"| {title} | {count:,} | {_taking(make, count)} |", flush=True)
