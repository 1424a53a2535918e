"""Rollouts in which each env goes at its own pace."""

import argparse
import contextlib
import functools
import time
from typing import Any

import envring
import numpy as np
from envring._bench import contenders
from envring._bench.lineup import OURS
from envring._bench.rounds import Contender, Result, Spread, compare

_SLEEPY = "workloads:Sleepy"
_FILLING = {
    "8 Meta-World envs": "workloads:meta_world",
    "8 HalfCheetahs": "HalfCheetah-v5",
    "8 CartPoles": "CartPole-v1",
}


def _checked(result: Result) -> Result:
    if result.missing:
        raise SystemExit(f"{result.env}: {result.missing}")
    return result


def share_of_the_limit(env: str, n: int) -> contenders.Contender:
    """A turn is one of PPO's rollouts. Its rate is the slowest env's own total, over the rollout's time."""
    from envring.sb3 import PPO, SubprocVecEnv, make_vec_env

    with contextlib.closing(make_vec_env(contenders.target(env), n, 0, vec_env_cls=SubprocVecEnv)) as envs:
        model = PPO("MlpPolicy", envs, n_steps=256, seed=0)
        _, callback = model._setup_learn(10**9)

        def turn(_: float) -> float:
            envs.env_method("lap")
            start = time.perf_counter()
            model.collect_rollouts(envs, callback, model.rollout_buffer, 256)
            seconds = time.perf_counter() - start
            return max(envs.env_method("lap")) / seconds

        yield turn, ""


def sleepy(arguments: argparse.Namespace) -> None:
    """PPO on 16 envs with slow resets, beside the limit"""
    alone = _checked(compare(_SLEEPY, 16, [Contender(OURS, "rollouts:share_of_the_limit")], arguments.rounds, 0))
    print(f"\nA rollout of 256 steps reaches {alone.rate(OURS)} of the limit.", flush=True)


def over_lockstep(env: str, n: int) -> contenders.Contender:
    """A turn's rate is a ratio of PPO's rollouts. One process runs both, since two differ by more than these do."""
    from envring.sb3 import PPO, SubprocVecEnv, make_vec_env

    with contextlib.closing(make_vec_env(contenders.target(env), n, 0, vec_env_cls=SubprocVecEnv)) as envs:
        model = PPO("MlpPolicy", envs, n_steps=256, seed=0)
        _, callback = model._setup_learn(10**9)

        def turn(_: float) -> float:
            seconds = {"auto": 0.0, False: 0.0}
            for model.run_ahead in ("auto", False, False, "auto") * 2:
                start = time.perf_counter()
                model.collect_rollouts(envs, callback, model.rollout_buffer, 256)
                seconds[model.run_ahead] += time.perf_counter() - start
            return seconds[False] / seconds["auto"]

        yield turn, ""


def filling(arguments: argparse.Namespace) -> None:
    """PPO's rollouts on work that fills the cores, with run_ahead="auto" over lockstep"""
    print("\n| Rollouts of 256 steps | Over lockstep |\n|---|--:|")
    for title, env in _FILLING.items():
        ours = Contender(OURS, "rollouts:over_lockstep")
        if "meta_world" in env:
            ours.python = next((python for python in arguments.python if "metaworld" in python), ours.python)
        result = compare(env, 8, [ours], arguments.rounds, 0)
        print(f"| {title} | {result.missing.get(OURS) or result.rate(OURS)} |", flush=True)


def random_rollout(envs: Any, steps: int) -> Any:
    """Returns a function that collects the next rollout, with actions that were drawn beforehand."""
    envs.action_space.seed(0)
    actions, rows = np.array([envs.action_space.sample() for _ in range(steps)]), np.arange(envs.num_envs)
    last = [envs.reset(seed=0)[0]]

    def collect() -> None:
        last[0] = envring.collect(envs, lambda _, at: actions[at, rows], last[0], steps).last_observations

    return collect


def collecting(env: str, n: int) -> contenders.Contender:
    with contextlib.closing(envring.make_vec(contenders.target(env), n)) as envs:
        collect = random_rollout(envs, 128)
        yield contenders.timed(lambda _: collect(), [None], 128 * n), envs.backend


def on_a_cluster(rounds: int) -> None:
    """Ray must be running."""
    import envring.ray
    from workloads import Sleepy

    make = functools.partial(Sleepy, 0)
    with contextlib.closing(envring.ray.make_vec(make, 64, autoreset_mode="SameStep")) as envs:
        collect, actions, shares = random_rollout(envs, 256), envs.action_space.sample(), []

        def share_of(run: Any) -> float:
            envs.call("lap")
            start = time.perf_counter()
            run()
            seconds = time.perf_counter() - start
            return max(envs.call("lap")) / seconds

        for _ in range(rounds + 1):
            shares.append((share_of(collect), share_of(lambda: [envs.step(actions) for _ in range(64)])))
    ahead, lockstep = map(Spread.of, zip(*shares[1:], strict=True))
    print(f"\n64 envs that sleep 2 to 6 ms reach {ahead} of the limit through collect, and {lockstep} in lockstep.")
