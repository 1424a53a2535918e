"""Multi-agent envs beside SuperSuit, and envring.tianshou beside Tianshou's own class."""

import argparse
import contextlib
import itertools
import multiprocessing
import os
from typing import Any

import gymnasium as gym
import numpy as np
from envring._bench import contenders
from envring._bench.contenders import timed
from envring._bench.rounds import Contender, Spread, compare

_COPIES = 16
_CORES = len(os.sched_getaffinity(0))


def _spread() -> Any:
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


def _choices(*shape: int) -> list[Any]:
    return list(np.random.default_rng(0).integers(5, size=(251, *shape)))


def rows(_: str, n: int, num_cpus: int | None = None, **keywords: Any) -> contenders.Contender:
    """SuperSuit's if `num_cpus` is given, and else ours."""
    if num_cpus is None:
        from envring.pettingzoo import concat_vec_envs

        envs = concat_vec_envs(_spread, n, **keywords)
    else:
        import supersuit

        envs = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(_spread()), n, num_cpus)
    with contextlib.closing(envs):
        envs.reset()
        yield timed(envs.step, _choices(envs.num_envs), n), ""


def by_agent(_: str, n: int, **keywords: Any) -> contenders.Contender:
    from envring.pettingzoo import ParallelVectorEnv

    with contextlib.closing(ParallelVectorEnv([_spread] * n, autoreset_mode="SameStep", **keywords)) as envs:
        envs.reset()
        yield timed(envs.step, [dict(zip(envs.possible_agents, one, strict=True)) for one in _choices(3, n)], n), ""


def _step_alone(n: int, pipe: Any) -> None:
    envs = [_spread() for _ in range(n)]
    for env in envs:
        env.reset()

    def step(actions: Any) -> None:
        for env, own in zip(envs, actions, strict=True):
            env.step(own)
            if not env.agents:
                env.reset()

    run = timed(step, [[dict(zip(envs[0].agents, own, strict=True)) for own in one] for one in _choices(n, 3)], n)
    for seconds in iter(pipe.recv, None):
        pipe.send(run(seconds))


def bare(_: str, n: int) -> contenders.Contender:
    """A plain loop on each core, which waits for nobody and hands nothing over."""
    pipes = [multiprocessing.Pipe() for _ in range(_CORES)]
    for _, theirs in pipes:  # type: ignore[assignment]
        multiprocessing.Process(target=_step_alone, args=(n // _CORES, theirs), daemon=True).start()

    def run(seconds: float) -> float:
        for ours, _ in pipes:
            ours.send(seconds)
        return sum(ours.recv() for ours, _ in pipes)

    yield run, ""


def by_ids(env: str, n: int, cls: str) -> contenders.Contender:
    """As Tianshou's collector steps and resets."""
    import envring.tianshou
    import tianshou.env

    vector = envring.tianshou.SubprocVectorEnv if cls == "envring" else getattr(tianshou.env, cls)
    with contextlib.closing(vector([contenders.maker(env)] * n)) as envs:
        envs.reset()
        ids, space = np.arange(n), gym.vector.utils.batch_space(envs.action_space[0], n)

        def step(actions: Any) -> None:
            _, _, terminated, truncated, _ = envs.step(actions, ids)
            if (ended := terminated | truncated).any():
                envs.reset(ids[ended])

        yield timed(step, [space.sample() for _ in range(251)], n), ""


def _table(env: str, ours: list[Contender], others: list[Contender], arguments: argparse.Namespace) -> None:
    result = compare(env, _COPIES, ours + others, arguments.rounds, arguments.seconds)
    assert not result.missing, result.missing
    print(f"\n| {_COPIES} {env} | Steps/s | {' | '.join(f'x {one.label}' for one in others)} |")
    print(f"|---|{'--:|' * (1 + len(others))}")
    for one in itertools.chain(ours, others):
        rates = result.rates[one.label]
        ratios = (Spread.of(list(np.divide(rates, result.rates[other.label]))) for other in others if one in ours)
        print(f"| {one.label} | {np.median(rates):,.0f} | {' | '.join(map(str, ratios))} |", flush=True)


def agents(arguments: argparse.Namespace) -> None:
    """MPE's simple_spread, beside SuperSuit and the bare envs"""
    ours = [
        Contender("concat_vec_envs", "agents:rows"),
        Contender("concat_vec_envs for SB3", "agents:rows", {"base_class": "stable_baselines3"}),
        Contender("ParallelVectorEnv", "agents:by_agent"),
    ]
    others = [
        Contender(f"SuperSuit, num_cpus={count}", "agents:rows", {"num_cpus": count}) for count in (_CORES, _COPIES)
    ]
    _table("simple_spread", ours, [*others, Contender("bare envs", "agents:bare")], arguments)


def tianshou(arguments: argparse.Namespace) -> None:
    """envring.tianshou, beside Tianshou's own classes"""
    classes = ("envring", "SubprocVectorEnv", "ShmemVectorEnv", "DummyVectorEnv")
    ours, *others = (Contender(cls, "agents:by_ids", {"cls": cls}) for cls in classes)
    _table("HalfCheetah-v5", [ours], others, arguments)
