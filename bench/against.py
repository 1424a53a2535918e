"""This build beside another build of envring, to see what a change has cost."""

import argparse
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import costs
from envring._bench.rounds import Contender, Runner, Spread, compare
from training import PPO_WORK

WORKLOADS: list[tuple[str, int, dict[str, Any]]] = [
    *((env, n, {"backend": "native"}) for env in ("HalfCheetah-v5", "Ant-v5") for n in (16, 256)),
    *(("CartPole-v1", n, {"backend": "native"}) for n in (16, 1024)),
    ("workloads:lunar_lander", 16, {"backend": "python"}),
    ("CartPole-v1", 16, {"backend": "python"}),
    ("workloads:recorded_cheetah", 16, {}),
    ("workloads:normalized_cheetah", 16, {}),
    ("workloads:shaped_cheetah", 16, {"workers": 2}),
]
FACES = ("envring_gymnasium", "envring_sb3")
# A process keeps its luck in where its memory and threads land, so each comparison starts afresh a few times.
# The first and the last contender have two turns in a row, so the builds also change places.
STARTS = 4


def _builds(arguments: argparse.Namespace) -> dict[str, str]:
    if arguments.other is None:
        sys.exit("this suite needs --other")
    return {"this": sys.executable, "other": arguments.other}


def against(arguments: argparse.Namespace) -> None:
    """tight loops, beside the envring that the interpreter after --other has"""
    pythons = _builds(arguments)
    print("\n| Steps/s as a multiple of the other build's | envring | envring.sb3 |\n|---|--:|--:|")
    for env, count, settings in WORKLOADS:
        field = [
            Contender(f"{face} {build}", face, settings, python) for face in FACES for build, python in pythons.items()
        ]
        orders = ([field[place ^ (start % 2)] for place in range(len(field))] for start in range(STARTS))
        runs = [compare(env, count, order, arguments.rounds, arguments.seconds).rates for order in orders]
        ratios = (
            [a / b for rates in runs for a, b in zip(rates[f"{face} this"], rates[f"{face} other"], strict=True)]
            for face in FACES
        )
        print(f"| {count} {env}, {settings} | {' | '.join(str(Spread.of(each)) for each in ratios)} |", flush=True)
    costs.compare_starts(
        arguments, "4,096 HalfCheetahs", {build: (python, "many") for build, python in pythons.items()}
    )


def _at_once(arguments: argparse.Namespace, env: str, n: int, copies: int, kind: str, **fields: Any) -> Spread:
    """The ratio of the builds' steps/s, each summed over so many copies of a contender that run at the same time."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(copies) as threads:

        def turn(runners: list[Runner], seconds: float | None) -> list[Any]:
            return list(threads.map(lambda runner: runner.ask(seconds), runners))

        def rate(runners: list[Runner]) -> float:
            return sum(one["rate"] if isinstance(one, dict) else one for one in turn(runners, arguments.seconds))

        sides = []
        for build, python in _builds(arguments).items():
            sides.append(
                [Runner(Contender(build, kind, python=python, **fields), env, n, stack) for _ in range(copies)]
            )
            turn(sides[-1], None)
            rate(sides[-1])
        orders = ((-1) ** number for number in range(arguments.rounds))
        pairs = ([*map(rate, sides[::order])][::order] for order in orders)
        return Spread.of([this / other for this, other in pairs])


def crowded(arguments: argparse.Namespace) -> None:
    """one allowed core, and two programs at once, beside the envring after --other"""
    core, ppo = [min(os.sched_getaffinity(0))], {"trainer": "ppo", "cls": "envring"}
    cases: dict[str, tuple[int, str, dict[str, Any]]] = {
        "A tight loop on one core": (1, "envring_sb3", {"cores": core}),
        "PPO on one core": (1, "trainers:sb3", {"cores": core, "settings": ppo}),
        "Two tight loops": (2, "envring_sb3", {}),
        "Two PPOs of one thread each": (2, "trainers:sb3", {"settings": {**ppo, "threads": 1}}),
        # Their OpenMP threads spin against each other, which makes an update many times slower.
        "Two PPOs with default threads": (2, "trainers:sb3", {"settings": {**ppo, "rollout": 16}}),
    }
    headings = " | ".join(f"{n} {env}" for env, n in PPO_WORK)
    print(f"\n| Steps/s as a multiple of the other build's | {headings} |\n|---|{'--:|' * len(PPO_WORK)}")
    for title, (copies, kind, fields) in cases.items():
        ratios = (_at_once(arguments, env, n, copies, kind, **fields) for env, n in PPO_WORK)
        print(f"| {title} | {' | '.join(map(str, ratios))} |", flush=True)
