"""Steps per second, beside the peers and the limit."""

import argparse
import os

from envring._bench.rounds import Contender, Result, compare

SUBPROC = Contender("SubprocVecEnv", "sb3", {"cls": "SubprocVecEnv"})
DUMMY = Contender("DummyVecEnv", "sb3", {"cls": "DummyVecEnv"})
ASYNC = Contender("AsyncVectorEnv", "gymnasium", {"cls": "AsyncVectorEnv"})


def show(result: Result, baselines: list[str]) -> None:
    """A Markdown table. A ratio is the median of the rounds' ratios, with their quartiles."""
    baselines = [label for label in baselines if label in result.rates]
    print(f"\n| {result.num_envs} x {result.env} | steps/s |", *(f"x {label} |" for label in baselines))
    print("|---|--:|" + "--:|" * len(baselines))
    for label in result.rates:
        ratios = (result.ratio(label, other) for other in baselines)
        cells = (
            f"{r.median:.3g} ({r.low:,.3g} to {r.high:,.3g}) |"
            if r.median < 100
            else f"{r.median:,.0f} ({r.low:,.0f} to {r.high:,.0f}) |"
            for r in ratios
        )
        print(f"| {label} | {result.rate(label).median:,.0f} |", *cells, flush=True)
    for label, why in result.missing.items():
        print(f"Not run: {label}: {why}")


def native(arguments: argparse.Namespace) -> None:
    """native envs beside SB3's and Gymnasium's classes, mujoco.batch and the limit"""
    ours = [
        Contender("envring, SB3's face", "envring_sb3"),
        Contender("envring, Gymnasium's face", "envring_gymnasium"),
    ]
    physics = [Contender("mujoco.batch", "mujoco_batch"), Contender("limit", "limit", {"kind": "bare_mj_step"})]
    timing = arguments.rounds, arguments.seconds
    show(
        compare("HalfCheetah-v5", 16, [SUBPROC, *ours, *physics, DUMMY, ASYNC], *timing),
        [SUBPROC.label, "mujoco.batch"],
    )
    limit = Contender("limit", "limit", {"kind": "bare_native"})
    show(compare("CartPole-v1", 16, [SUBPROC, *ours, limit, DUMMY, ASYNC], *timing), [SUBPROC.label])
    core = [min(os.sched_getaffinity(0))]
    pinned = [
        Contender("envring on one core, SB3's face", "envring_sb3", cores=core),
        Contender("in-process loop", "plain_loop", cores=core),
    ]
    show(compare("CartPole-v1", 16, pinned, *timing), ["in-process loop"])


def python(arguments: argparse.Namespace) -> None:
    """Python envs, packed and with a worker each, beside the classes that they replace"""
    for env in (
        "CartPole-v1",
        "envs:lunar_lander",
        "LunarLander-v3",
        "HalfCheetah-v5",
        "envs:normalized_cheetah",
        "envs:small_images",
        "envs:large_images",
    ):
        contenders = [
            Contender("envring, SB3's face", "envring_sb3", {"backend": "python"}),
            SUBPROC,
            Contender("envring, Gymnasium's face", "envring_gymnasium", {"backend": "python"}),
            ASYNC,
        ]
        if "images" not in env and "normalized" not in env:
            contenders.insert(
                2, Contender("envring, SB3's face, workers=16", "envring_sb3", {"backend": "python", "workers": 16})
            )
            contenders.append(Contender("limit", "limit", {"kind": "plain_loop"}))
        show(compare(env, 16, contenders, arguments.rounds, arguments.seconds), [SUBPROC.label, ASYNC.label])
