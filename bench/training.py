"""Whole trainings, with the learner's time included."""

import argparse
import contextlib
import time
from typing import Any

from envring._bench.rounds import Spread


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
