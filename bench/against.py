"""This build beside another build of envring, to see what a change has cost."""

import argparse
import sys

from envring._bench.rounds import Contender, Spread, compare

WORKLOADS = [
    ("HalfCheetah-v5", 16, "native"),
    ("CartPole-v1", 16, "native"),
    ("envs:lunar_lander", 16, "python"),
    ("CartPole-v1", 1024, "native"),
    ("CartPole-v1", 16, "python"),
]
FACES = ("envring_gymnasium", "envring_sb3")
# A process keeps its luck in where its memory and threads land, so each comparison starts afresh a few times.
STARTS = 3


def against(arguments: argparse.Namespace) -> None:
    """the headline workloads, beside the envring that the interpreter after --other has"""
    if arguments.other is None:
        sys.exit("the suite `against` needs --other")
    pythons = {"this": sys.executable, "other": arguments.other}
    print("\n| Steps/s as a multiple of the other build's | Gymnasium's face | SB3's face |\n|---|--:|--:|")
    for env, count, backend in WORKLOADS:
        field = [
            Contender(f"{face} {build}", face, {"backend": backend}, python)
            for face in FACES
            for build, python in pythons.items()
        ]
        runs = [compare(env, count, field, arguments.rounds, arguments.seconds).rates for _ in range(STARTS)]
        ratios = (
            [a / b for rates in runs for a, b in zip(rates[f"{face} this"], rates[f"{face} other"], strict=True)]
            for face in FACES
        )
        print(f"| {count} {env}, {backend} | {' | '.join(str(Spread.of(each)) for each in ratios)} |", flush=True)
