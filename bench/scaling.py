"""How the costs grow with the number of envs and of workers."""

import argparse
import contextlib
import resource
import statistics
import time
from typing import Any

import envring
import gymnasium as gym
import psutil
import workloads as toys
from envring._bench.rounds import Contender, compare

_SIZES = (16, 64, 256, 1024, 4096)


def _worker_mib(env: str, n: int) -> float:
    """The native worker's resident memory, which includes the segment, after some steps."""
    with contextlib.closing(envring.make_vec(env, n, backend="native")) as envs:
        envs.reset(seed=0)
        for _ in range(20):
            envs.step(envs.action_space.sample())
        return psutil.Process(envs.stats()["workers"][0]["pid"]).memory_info().rss / 2**20


def many_envs(arguments: argparse.Namespace) -> None:
    """16 to 4,096 native envs"""
    field = [Contender(str(n), "envring_gymnasium", {"backend": "native"}, num_envs=n) for n in _SIZES]
    for env in ("CartPole-v1", "HalfCheetah-v5"):
        result = compare(env, _SIZES[0], field, arguments.rounds, arguments.seconds)
        print(f"\n| {env} | ms a step | steps/s, x that of {_SIZES[0]} | worker's MiB |\n|--:|--:|--:|--:|")
        for n in _SIZES:
            step, ratio = 1e3 * n / result.rate(str(n)).median, result.ratio(str(n), str(_SIZES[0]))
            print(f"| {n:,} | {step:.3g} | {ratio} | {_worker_mib(env, n):,.1f} |", flush=True)


def _trainer_costs(envs: Any, steps: int = 25) -> tuple[float, float, float]:
    """For one step: the times that the trainer's thread slept, its CPU time in µs, and the wall time in ms."""
    actions = envs.action_space.sample()
    sleeps, cpu, wall = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw, time.thread_time(), time.perf_counter()
    for _ in range(steps):
        envs.step(actions)
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - sleeps
    return sleeps / steps, 1e6 * (time.thread_time() - cpu) / steps, 1e3 * (time.perf_counter() - wall) / steps


def many_workers(arguments: argparse.Namespace) -> None:
    """what up to 64 workers of envs that sleep 20 ms cost the trainer's thread"""
    with contextlib.ExitStack() as stack:
        pools = {
            (name, n): stack.enter_context(contextlib.closing(cls([toys.Sleeper] * n)))
            for name, cls in (("envring", envring.AsyncVectorEnv), ("AsyncVectorEnv", gym.vector.AsyncVectorEnv))
            for n in (4, 16, 64)
        }
        for envs in pools.values():
            envs.reset(seed=0)
        rounds = [[_trainer_costs(envs) for envs in pools.values()] for _ in range(max(1, arguments.rounds // 3))]
    print("\n| Class | Workers | Waits a step | Trainer's CPU, µs a step | ms a step |\n|---|--:|--:|--:|--:|")
    for (name, n), costs in zip(pools, zip(*rounds, strict=True), strict=True):
        waits, cpu, wall = map(statistics.median, zip(*costs, strict=True))
        print(f"| {name} | {n} | {waits:.1f} | {cpu:,.0f} | {wall:.1f} |")
