"""Whole trainings, with the learner's time included and PyTorch's threads as they come."""

import argparse
import os
import subprocess
import sys
from unittest import mock

from envring._bench import training
from envring._bench.lineup import OURS
from envring._bench.rounds import Contender, Result, Spread, compare
from envring._bench.trainers import Turn, sb3
from programs import NORMALIZED

PPO_WORK = [("CartPole-v1", 8), ("HalfCheetah-v5", 8), ("LunarLander-v3", 16)]
_ZOO_WORK = [
    *(("ppo", env, n) for env in ("CartPole-v1", "LunarLander-v3", "HalfCheetah-v4") for n in (1, 4, 16)),
    ("a2c", "CartPole-v1", 8),
    ("a2c", "LunarLander-v3", 8),
    ("dqn", "CartPole-v1", 1),
    ("dqn", "LunarLander-v3", 1),
    ("sac", "HalfCheetah-v4", 1),
]
# The mean and the deviation over episodes, from the zoo's benchmark.md.
_PUBLISHED = {"CartPole-v1": "500.0 +/- 0.0", "Pendulum-v1": "-172.2 +/- 104.2", "Acrobot-v1": "-73.5 +/- 18.2"}


def checked(result: Result) -> Result:
    # DummyVecEnv rounds rewards to float32, which VecNormalize carries into other actions than on SubprocVecEnv.
    explained = NORMALIZED in result.notes.values() or training.only_dummy_differs(result)
    if result.missing or (training.differing(result) and not explained):
        sys.exit(training.table(result, "This race does not count"))
    return result


def _show(result: Result, title: str) -> None:
    print(f"\n{training.table(checked(result), title)}", flush=True)


def brake(arguments: argparse.Namespace) -> None:
    """SB3's PPO with the brake on OpenMP's idle threads, and without"""
    print("\n| SB3's PPO | With the brake, the whole run is x |\n|---|--:|")
    for env, n in PPO_WORK:
        # One process takes both turns, since two differ by more than the brake gains.
        for turn, _ in sb3(env, n, "ppo", "envring"):
            turn(0)
            orders = ((-1) ** number for number in range(arguments.rounds))
            pairs = ([_rate(turn, is_on) for is_on in (True, False)[::order]][::order] for order in orders)
            print(f"| {n} {env} | {Spread.of([on / off for on, off in pairs])} |", flush=True)


def _rate(turn: Turn, is_braked: bool) -> float:
    # That is OpenMP's default. Any value that a user sets turns the brake off.
    with mock.patch.dict(os.environ, {} if is_braked else {"GOMP_SPINCOUNT": "300000"}):
        return turn(0)["rate"]


def trainers(arguments: argparse.Namespace) -> None:
    """the same for SB3's SAC, SBX's PPO and the single-file PPO"""
    _show(training.race("HalfCheetah-v5", 8, "sac", arguments.rounds), "SB3's SAC")
    for env, n in PPO_WORK:
        _show(training.race(env, n, "sbx", arguments.rounds), "SBX's PPO")
    field = [Contender(cls, "programs:single_file", {"cls": cls}) for cls in (OURS, "SyncVectorEnv", "AsyncVectorEnv")]
    field.append(Contender(training.FREE, "programs:single_file", {"cls": OURS, "free": True}))
    for env in ("CartPole-v1", "LunarLander-v3"):
        _show(compare(env, 16, field, arguments.rounds, 0), "examples/ppo.py")


def zoo(arguments: argparse.Namespace) -> None:
    """rl-zoo's own settings with 1 to 16 envs, beside its default of DummyVecEnv"""
    print("\n| Trainer | Env | Envs | µs in envs.step() | in DummyVecEnv | The whole run is x |")
    print("|---|---|--:|--:|--:|--:|")
    for algo, env, n in _ZOO_WORK:
        field = [Contender(label, "programs:zoo", {"algo": algo, "ours": label == OURS}) for label in (OURS, "dummy")]
        result = checked(compare(env, n, field, arguments.rounds, 0))
        ours, theirs = (Spread.of(training.figures(result, label, "env_us")).median for label in result.rates)
        cells = f"{algo.upper()} | {env} | {n} | {ours:,.0f} | {theirs:,.0f} | {result.ratio(OURS, 'dummy')}"
        print(f"| {cells} |", flush=True)


def returns(_: argparse.Namespace) -> None:
    """rl-zoo's PPO with its own settings through envring run, beside its published returns"""
    print("\n| Env | Through envring | Published by rl-zoo |\n|---|--:|--:|")
    for env, published in _PUBLISHED.items():
        zoo = ["--algo", "ppo", "--env", env, "--seed", "0", "-f", "logs", "--num-threads", "1"]
        train = ["-m", "envring", "run", "-m", "rl_zoo3.train", *zoo, "--vec-env", "subproc", "--eval-freq", "-1"]
        subprocess.run([sys.executable, *train], check=True, stdout=subprocess.DEVNULL)
        # On Gymnasium's own env, with no envring.
        enjoy = [sys.executable, "-m", "rl_zoo3.enjoy", *zoo, "--no-render", "-n", "30000"]
        report = subprocess.run(enjoy, check=True, capture_output=True, text=True).stdout
        print(f"| {env} | {report.partition('Mean reward: ')[2].splitlines()[0]} | {published} |", flush=True)
