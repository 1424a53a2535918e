"""Envs under wrappers: pools beside EnvPool's bare env, and our serial classes beside the originals."""

import argparse
import os

from envring._bench.lineup import Lineup, Subject
from envring._bench.rounds import Contender, compare

_STACKS = {
    "None": "HalfCheetah-v5",
    "`RecordEpisodeStatistics`": "workloads:recorded_cheetah",
    "`Monitor` and `TimeFeatureWrapper`": "workloads:timed_cheetah",
    "A single-file PPO's seven": "workloads:normalized_cheetah",
    "A user's reward wrapper": "workloads:shaped_cheetah",
}


def stacks(arguments: argparse.Namespace) -> None:
    """16 HalfCheetahs under wrappers, beside EnvPool's bare env"""
    lineup = Lineup(Subject.examine("HalfCheetah-v5", "native"), 16, arguments.python)
    best = lineup.race(3, arguments.seconds, ["EnvPool"]).settings["EnvPool"]
    envpool = next(option for option in lineup.options["EnvPool"] if option.settings == best)
    packed = {"workers": len(os.sched_getaffinity(0))}  # the default, but for a user's wrapper
    field = [
        Contender("ours", "envring_gymnasium", packed),
        Contender("async", "gymnasium", {"cls": "AsyncVectorEnv"}),
        envpool,
        Contender("python", "envring_gymnasium", {"backend": "python", **packed}),
    ]
    print('\n| Wrappers | steps/s | EnvPool, with none | `backend="python"` | AsyncVectorEnv |\n|---|--:|--:|--:|--:|')
    for name, env in _STACKS.items():
        result = compare(env, 16, field, arguments.rounds, arguments.seconds)
        ratios = " | ".join(str(result.ratio("ours", other)) for other in (envpool.label, "python", "async"))
        print(f"| {name} | {result.rate('ours').median:,.0f} | {ratios} |", flush=True)


def serial(arguments: argparse.Namespace) -> None:
    """our SyncVectorEnv and DummyVecEnv beside the originals"""
    classes = ("SyncVectorEnv", "DummyVecEnv")
    field = [
        Contender(f"{cls} {ours}", "programs:serial", {"cls": cls, "ours": ours})
        for cls in classes
        for ours in (True, False)
    ]
    print("\n| Env | Envs | x SyncVectorEnv | x DummyVecEnv |\n|---|--:|--:|--:|")
    for env in (
        "workloads:normalized_cheetah",
        "HalfCheetah-v5",
        "CartPole-v1",
        "FrozenLake-v1",
        "workloads:grey_images",
    ):
        for n in (1, 16):
            result = compare(env, n, field, arguments.rounds, arguments.seconds)
            ratios = " | ".join(str(result.ratio(f"{cls} True", f"{cls} False")) for cls in classes)
            print(f"| {env} | {n} | {ratios} |", flush=True)
