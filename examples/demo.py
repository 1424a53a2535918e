"""Trains SB3's PPO on HalfCheetah-v5 through envring, and compares stepping with SubprocVecEnv."""

import argparse
import time

import numpy as np
from envring._bench.rounds import Contender, compare
from envring.sb3 import SubprocVecEnv, VecNormalize, make_vec_env
from rich.progress import Progress, TaskID
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

ENV, NUM_ENVS = "HalfCheetah-v5", 16


class ForSeconds(BaseCallback):
    def __init__(self, seconds: float, bar: Progress, task: TaskID) -> None:
        super().__init__()
        self.seconds, self.bar, self.task, self.start = seconds, bar, task, time.monotonic()
        self.returns: list[float] = []

    def _on_step(self) -> bool:
        self.returns += [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        return time.monotonic() - self.start < self.seconds

    def _on_rollout_end(self) -> None:
        latest = f", return {np.mean(self.returns[-NUM_ENVS:]):.0f}" if self.returns else ""
        self.bar.update(
            self.task, completed=time.monotonic() - self.start, description=f"PPO: {self.num_timesteps:,} steps{latest}"
        )


def train(seconds: float) -> None:
    envs = VecNormalize(make_vec_env(ENV, NUM_ENVS, seed=0, vec_env_cls=SubprocVecEnv))
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=128,
        batch_size=256,
        learning_rate=1e-3,
        policy_kwargs={"log_std_init": -1},
        seed=0,
        device="cpu",
    )
    with Progress() as bar:
        progress = ForSeconds(seconds, bar, bar.add_task("PPO", total=seconds))
        model.learn(10**9, callback=progress)
        bar.update(progress.task, completed=seconds)
    envs.close()
    if progress.returns:
        first, last = np.mean(progress.returns[:NUM_ENVS]), np.mean(progress.returns[-NUM_ENVS:])
        print(f"The mean return went from {first:.0f} to {last:.0f} in {model.num_timesteps:,} steps.")


def compare_stepping() -> None:
    print(f"Stepping {NUM_ENVS} x {ENV} with random actions, in interleaved rounds:")
    ours, theirs = Contender("envring", "envring_sb3"), Contender("SubprocVecEnv", "sb3", {"cls": "SubprocVecEnv"})
    result = compare(ENV, NUM_ENVS, [ours, theirs], rounds=5, seconds=0.5)
    if result.missing:
        raise SystemExit(f"could not run: {result.missing}")
    for label in result.rates:
        print(f"  {label:14} {result.rate(label).median:9,.0f} env steps/s")
    print(f"  envring is {result.ratio(ours.label, theirs.label).median:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long to train")
    train(parser.parse_args().seconds)
    compare_stepping()
