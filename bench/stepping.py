"""Steps per second of single features, each beside what it replaces."""

import argparse
import os

import envring
from envring._bench import contenders, report
from envring._bench.lineup import LIMIT, OURS
from envring._bench.rounds import Contender, compare


def show(arguments: argparse.Namespace, env: str, field: list[Contender]) -> None:
    ours = [contender.label for contender in field if contender.label.startswith(OURS)]
    print(f"\n{report.table(compare(env, 16, field, arguments.rounds, arguments.seconds), ours)}", flush=True)


def few(arguments: argparse.Namespace) -> None:
    """1, 2 and 4 envs through envring.sb3, beside DummyVecEnv"""
    print("\n| Env | Envs | DummyVecEnv, steps/s | native is x | Python is x |\n|---|--:|--:|--:|--:|")
    field = [Contender(backend, "envring_sb3", {"backend": backend}) for backend in ("native", "python")]
    field.append(Contender("dummy", "sb3", {"cls": "DummyVecEnv"}))
    for env in ("CartPole-v1", "HalfCheetah-v5"):
        for n in (1, 2, 4):
            result = compare(env, n, field, arguments.rounds, arguments.seconds)
            ratios = " | ".join(str(result.ratio(backend, "dummy")) for backend in ("native", "python"))
            print(f"| {env} | {n} | {result.rate('dummy').median:,.0f} | {ratios} |", flush=True)


def wrappers(arguments: argparse.Namespace) -> None:
    """our VecNormalize and VecFrameStack beside SB3's, over the same pool"""
    for wrapper, env in [
        ("VecNormalize", "CartPole-v1"),
        ("VecNormalize", "HalfCheetah-v5"),
        ("VecFrameStack", "CartPole-v1"),
        ("VecFrameStack", "workloads:grey_images"),
    ]:
        owners = {f"{OURS}'s {wrapper}": True, f"SB3's {wrapper}": False}
        field = [Contender(who, "programs:wrapped", {"wrapper": wrapper, "ours": ours}) for who, ours in owners.items()]
        show(arguments, env, field)


def first_ready(arguments: argparse.Namespace) -> None:
    """envs whose step time varies tenfold"""
    packed = {"workers": len(os.sched_getaffinity(0))}
    field = [
        Contender("envring, first-ready", "envring_first_ready", {**packed, "min_envs": 4}),
        Contender("envring, lockstep", "envring_gymnasium", packed),
        Contender(LIMIT, "limit", {"kind": "plain_loop"}),
    ]
    show(arguments, "workloads:Uneven", field)


def own_python(arguments: argparse.Namespace) -> None:
    """A 1 ms env with two images in Python 3.8, over the same env in the trainer's Python. Run `./dev test` first."""
    folder = os.path.dirname(os.path.abspath(__file__))
    there = {"python": f"{folder}/../build/gym-0.26"}
    print("\n| Envs | In the trainer's Python, steps/s | In its own, over that |\n|---|--:|--:|")
    each = [Contender("here", "envring_gymnasium"), Contender("there", "stepping:abroad", there)]
    for count in (1, 2, 8):
        result = compare("cameras:Cameras", count, each, arguments.rounds, 2 * arguments.seconds)
        print(f"| {count} | {result.rate('here')} | {result.missing.get('there') or result.ratio('there', 'here')} |")


def abroad(env: str, n: int, python: str) -> contenders.Contender:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), env.replace(":", ".py:"))
    yield from contenders.gymnasium_face(envring.make_vec(path, n, python=python))
