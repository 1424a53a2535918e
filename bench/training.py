"""Whole trainings, with the learner's time included."""

import argparse
import contextlib
import subprocess
import sys
import time
from typing import Any

from envring._bench.rounds import Spread

# The mean and the deviation over episodes, from the zoo's benchmark.md.
_PUBLISHED = {"CartPole-v1": "500.0 +/- 0.0", "Pendulum-v1": "-172.2 +/- 104.2", "Acrobot-v1": "-73.5 +/- 18.2"}


def _train(envs: Any) -> tuple[float, Any]:
    """The seconds that one rollout and its update take with PPO's defaults, and the weights."""
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", envs, seed=0, device="cpu")
    start = time.perf_counter()
    model.learn(model.n_steps * envs.num_envs)
    return time.perf_counter() - start, model.policy.parameters_to_vector()


def ppo(arguments: argparse.Namespace) -> None:
    """SB3's PPO on 16 HalfCheetahs, to the same weights as on SubprocVecEnv"""
    import envring.sb3
    from stable_baselines3.common import env_util, vec_env

    theirs = env_util.make_vec_env(
        "HalfCheetah-v5", 16, vec_env_cls=vec_env.SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
    )
    pairs = []
    with contextlib.closing(theirs), contextlib.closing(envring.sb3.make_vec_env("HalfCheetah-v5", 16)) as ours:
        for turn in range(max(1, arguments.rounds // 5)):
            order = -1 if turn % 2 else 1
            (our_time, our_weights), (their_time, their_weights) = [*map(_train, (ours, theirs)[::order])][::order]
            if our_weights.tobytes() != their_weights.tobytes():
                raise SystemExit("the weights differ")
            pairs.append((our_time, their_time))
    our_times, their_times = zip(*pairs, strict=True)
    print(f"\nSeconds: envring {Spread.of(our_times)}, SubprocVecEnv {Spread.of(their_times)}.")
    print(f"envring is {Spread.of([b / a for a, b in pairs])} times as fast, and the weights are equal.")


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
