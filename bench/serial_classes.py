"""Our serial classes beside the originals."""

import argparse

from envring._bench.rounds import Contender, compare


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
