"""Lists of episodes, and chunks of actions."""

import argparse
import contextlib
import os
import time
from typing import Any

import envring
import gymnasium as gym
import numpy as np
from envring._bench import contenders
from envring._bench.rounds import Contender, Spread, compare

_SEEDS, _ENVS, _CHUNK = range(100), 16, 8


def _still(_: Any, rows: Any) -> np.ndarray:
    return np.zeros((len(rows), 3), np.float32)


def evaluating(env: str, n: int, min_envs: int | None) -> contenders.Contender:
    """A turn's rate is the episodes' own total, shared evenly among the envs, over its time."""
    with contextlib.closing(envring.make_vec(contenders.target(env), n)) as envs:

        def turn(_: float) -> Any:
            start = time.perf_counter()
            envring.evaluate(envs, _still, _SEEDS, min_envs=min_envs, progress=False)
            seconds, own = time.perf_counter() - start, envs.call("lap")
            return {"rate": sum(own) / n / seconds, "slowest": max(own) / seconds}

        yield turn, ""


def in_waves(env: str, n: int) -> contenders.Contender:
    """As people use Gymnasium's class: all envs step until the longest episode of the wave has ended."""
    make = contenders.target(env)
    with contextlib.closing(envring.make_vec(make, n)) as ours:
        envring.evaluate(ours, _still, _SEEDS, progress=False)
        limit = sum(ours.call("lap")) / n
    with contextlib.closing(gym.vector.AsyncVectorEnv([make] * n)) as envs:

        def turn(_: float) -> float:
            start = time.perf_counter()
            for first in _SEEDS[::n]:
                envs.reset(seed=first)
                ended = np.arange(first, first + n) >= len(_SEEDS)
                while not ended.all():
                    ended |= envs.step(_still(None, ended))[2]
            return limit / (time.perf_counter() - start)

        yield turn, ""


def episodes(arguments: argparse.Namespace) -> None:
    """100 sleeping episodes through envring.evaluate, beside the limit and waves of AsyncVectorEnv"""
    each = [Contender(f"min_envs={count}", "evaluation:evaluating", {"min_envs": count}) for count in (1, None)]
    each.append(Contender("waves", "evaluation:in_waves"))
    result = compare("workloads:Errand", _ENVS, each, max(3, arguments.rounds // 2), 0)
    print(
        "\n| 100 episodes on 16 envs | Of the slowest env's total | Of an even share | Over waves |\n|---|--:|--:|--:|"
    )
    for label, turns in result.details.items():
        slowest = Spread.of([turn["slowest"] for turn in turns])
        print(f"| {label} | {slowest} | {result.rate(label)} | {result.ratio(label, 'waves')} |")


def stepping(env: str, n: int, size: int | None, history: int | None) -> contenders.Contender:
    def make() -> gym.Env:
        made = contenders.target(env)()
        return envring.ActionChunks(made, size, history) if size else made

    with contextlib.closing(envring.make_vec(make, n)) as envs:
        envs.reset(seed=0)
        yield contenders.timed(envs.step, [envs.action_space.sample() for _ in range(50)], n * (size or 1)), ""


def chunks(arguments: argparse.Namespace) -> None:
    """Chunks of 8 actions from pixels, over single steps"""
    os.environ.setdefault("MUJOCO_GL", "egl")
    ways = (("single", None, None), ("chunks", _CHUNK, None), ("history", _CHUNK, 2))
    each = [Contender(label, "evaluation:stepping", {"size": size, "history": length}) for label, size, length in ways]
    print("\n| 4 envs | Single steps/s | Chunks of 8 | With a history of 2 |\n|---|--:|--:|--:|")
    for env in ("cheetah_from_pixels", "walker_from_pixels"):
        result = compare(f"workloads:{env}", 4, each, arguments.rounds, 4 * arguments.seconds)
        ratios = (result.missing.get(label) or result.ratio(label, "single") for label in ("chunks", "history"))
        print(f"| {env} | {result.rate('single')} | {' | '.join(map(str, ratios))} |", flush=True)
