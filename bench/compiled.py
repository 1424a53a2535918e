"""Learners that are compiled with JAX, and loops in PyTorch."""

import argparse
import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._bench import contenders
from envring._bench.rounds import Contender, compare
from gymnasium.vector import SyncVectorEnv

_EXAMPLES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "examples")
_STEPS, _GOAL, _SCAN = 1_000_000, 3000, 200


@contextlib.contextmanager
def _opened(pool: str, env: str, n: int, seed: int = 0) -> Iterator[tuple[Callable[..., Any], Any, Any, Any]]:
    """Gives a step for jit, the action space, the first token and the first observations."""
    if pool == "EnvPool":
        import envpool
        import jax

        peer = envpool.make_gymnasium(env, num_envs=n, num_threads=len(os.sched_getaffinity(0)), seed=seed * n)
        with jax.enable_x64(True):
            token, _, _, own_step = peer.xla()

        def step(token: Any, actions: Any) -> Any:
            """Its MuJoCo envs take and give only float64. The learner stays in float32."""
            with jax.enable_x64(True):
                token, (observations, rewards, *rest) = own_step(token, actions.astype(peer.action_space.dtype))
                return token, (observations.astype(np.float32), rewards.astype(np.float32), *rest)

        box = gym.spaces.Box(peer.action_space.low.astype(np.float32), peer.action_space.high.astype(np.float32))
        yield step, box, token, peer.reset()[0].astype(np.float32)
        return
    import envring.jax

    is_ours = pool == "envring"
    envs = envring.make_vec(contenders.target(env), n) if is_ours else SyncVectorEnv([contenders.maker(env)] * n)
    with contextlib.closing(envs):
        jitted = envring.jax.Env(envs, infos=())
        token, (observations, _) = jitted.reset(jitted.token, seed=seed * n)
        yield jitted.step, envs.single_action_space, token, observations


def _example() -> Any:
    sys.path.append(_EXAMPLES)
    import ppo_jax

    return ppo_jax


def iterations(env: str, n: int, pool: str) -> contenders.Contender:
    example = _example()
    with _opened(pool, env, n) as (step, space, token, observations):
        ppo = example.PPO(step, space, _STEPS // (example.ROLLOUT * n))
        states = [ppo.iterate(ppo.start(token, observations, 0))[0]]

        def iterate(_: Any) -> None:
            states[0], ended = ppo.iterate(states[0])
            ended[0].block_until_ready()

        iterate(None)
        yield contenders.timed(iterate, [None], example.ROLLOUT * n), ""


def whole_runs(env: str, n: int, pool: str) -> Iterator[tuple[Callable[[float], Any], str]]:
    """A turn trains with the next seed, from the making of the envs on. The short turn of the warm-up does nothing."""
    example, seeds = _example(), itertools.count()

    def run(seconds: float) -> Any:
        if seconds < 1:
            return 0
        began, seed = time.perf_counter(), next(seeds)
        with _opened(pool, env, n, seed) as (step, space, token, observations):
            ppo = example.PPO(step, space, _STEPS // (example.ROLLOUT * n))
            reports = example.train(ppo, ppo.start(token, observations, seed), 30)
            curve = [(time.perf_counter() - began, mean) for _, mean in reports]
        return {"rate": _STEPS / curve[-1][0], "curve": curve}

    yield run, ""


def scanned(env: str, n: int) -> contenders.Contender:
    import jax

    with _opened("envring", env, n) as (step, space, token, _):
        batched = gym.vector.utils.batch_space(space, n)
        actions = jax.numpy.array([batched.sample() for _ in range(_SCAN)])
        scan = jax.jit(lambda actions: jax.lax.scan(lambda token, one: (step(token, one)[0], None), token, actions)[0])
        scan(actions).block_until_ready()
        yield contenders.timed(lambda _: scan(actions).block_until_ready(), [None], _SCAN * n), ""


def with_tensors(env: str, n: int, ours: bool) -> contenders.Contender:
    import envring.torch
    import torch

    wrapper: Any = envring.torch.Tensors if ours else gym.wrappers.vector.NumpyToTorch
    with contextlib.closing(wrapper(envring.make_vec(env, n))) as envs:
        envs.reset(seed=0)
        yield contenders.timed(envs.step, [torch.from_numpy(envs.action_space.sample()) for _ in range(251)], n), ""


def pools(arguments: argparse.Namespace, kind: str) -> list[Contender]:
    peers = [python for python in arguments.python if "envpool" in python] or [sys.executable]
    pythons = {"envring": sys.executable, "EnvPool": peers[0], "SyncVectorEnv": sys.executable}
    return [Contender(pool, f"compiled:{kind}", {"pool": pool}, python) for pool, python in pythons.items()]


def jit_step(arguments: argparse.Namespace) -> None:
    """A step inside jax.lax.scan, and one with tensors, beside the bare pool's."""
    bare = Contender("bare", "envring_gymnasium")
    print("\n| Envs | The pool's own step, µs | Added inside a scan, µs |\n|---|--:|--:|")
    for env, n in (("Pendulum-v1", 64), ("HalfCheetah-v5", 16)):
        rates = compare(
            env, n, [bare, Contender("scan", "compiled:scanned")], arguments.rounds, arguments.seconds
        ).rates
        own, inside = (1e6 * n / np.array(rates[label]) for label in ("bare", "scan"))
        print(f"| {n} {env} | {np.median(own):.1f} | {np.median(inside - own):.1f} |", flush=True)
    wrappers = {"Tensors": True, "NumpyToTorch": False}
    field = [bare, *(Contender(label, "compiled:with_tensors", {"ours": ours}) for label, ours in wrappers.items())]
    result = compare("HalfCheetah-v5", 16, field, arguments.rounds, arguments.seconds)
    for label in wrappers:
        print(f"\n`{label}` over the bare pool: {result.missing.get(label) or result.ratio(label, 'bare')}")


def jit_returns(arguments: argparse.Namespace) -> None:
    """Trains examples/ppo_jax.py on HalfCheetah-v5 with up to three seeds, and plots return against wall time."""
    from matplotlib.figure import Figure

    result = compare("HalfCheetah-v5", 64, pools(arguments, "whole_runs"), min(3, arguments.rounds), 1)
    axes = Figure(figsize=(7, 4), layout="tight").subplots()
    print(f"\n| Pool | Seconds to a return of {_GOAL:,} | Seconds in all | Last returns |\n|---|--:|--:|--:|")
    for colour, (pool, runs) in enumerate(result.details.items()):
        curves = [np.array(run["curve"]) for run in runs]
        for seed, curve in enumerate(curves):
            axes.plot(*curve.T, color=f"C{colour}", label=None if seed else pool)
        reached = [next((f"{seconds:.0f}" for seconds, mean in curve if mean >= _GOAL), "never") for curve in curves]
        last = [", ".join(f"{curve[-1, column]:.0f}" for curve in curves) for column in (0, 1)]
        print(f"| {pool} | {', '.join(reached)} | {last[0]} | {last[1]} |")
    for pool, reason in result.missing.items():
        print(f"| {pool} | {reason} | | |")
    axes.set(xlabel="Seconds", ylabel="Mean return", title="PPO in JAX on 64 HalfCheetahs")
    axes.legend()
    axes.figure.savefig(os.path.join(arguments.plots, "jit.png"))  # type: ignore[union-attr]
