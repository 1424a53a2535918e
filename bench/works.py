"""One table of stepping alone: each work once, with default settings, beside every peer that can do it."""

import argparse
import dataclasses
import os
import sys

from envring._bench.lineup import LIMIT, OURS, Lineup, Subject
from envring._bench.rounds import Contender, Result

_PACKED, _COLLECT = "`workers=2`", "Through `collect`"
_COLUMNS = ("SyncVectorEnv", "AsyncVectorEnv", "PufferLib", "EnvPool", LIMIT)
_SPECIALISTS = ("mujoco.batch", "AtariVectorEnv", "Gymnasium's NumPy version")


@dataclasses.dataclass
class Work:
    title: str
    env: str
    envpool: str | None = None  # the id of EnvPool's nearest env, if it is not the same
    count: int = 16
    further: tuple[str, ...] = ()  # other ways to run it on envring
    longer: float = 1  # for enough resets in a turn


WORKS = [
    Work("8 Rovers", "workloads:Rover", count=8, further=(_PACKED,)),
    Work("Slow simulator", "workloads:Sleepy", further=(_COLLECT,), longer=3),
    Work("Images of 84x84x4", "workloads:small_images", further=(_PACKED,)),
    Work("dm_control's walker", "workloads:walker", "WalkerWalk-v1", further=(_PACKED,)),
    Work("Meta-World's assembly", "workloads:meta_world", "MetaWorld/Assembly-v3", further=(_PACKED,)),
    Work("MiniGrid DoorKey-8x8", "minigrid:MiniGrid-DoorKey-8x8-v0"),
    Work("HalfCheetah", "HalfCheetah-v5"),
    Work("Under `RecordEpisodeStatistics`", "workloads:recorded_cheetah", "HalfCheetah-v5", further=(_COLLECT,)),
    Work("Under CleanRL's seven wrappers", "workloads:normalized_cheetah", "HalfCheetah-v5", further=(_COLLECT,)),
    Work("Under a user's wrapper", "workloads:shaped_cheetah", "HalfCheetah-v5", further=(_PACKED,)),
    Work("Humanoid", "Humanoid-v5"),
    Work("CartPole", "CartPole-v1"),
    Work("Breakout under SB3's wrappers", "workloads:breakout", further=(_COLLECT,), longer=3),
    Work("LunarLander", "LunarLander-v3"),
    Work("BipedalWalker", "BipedalWalker-v3", further=(_COLLECT,)),
]


def _race(work: Work, arguments: argparse.Namespace) -> Result:
    # Meta-World needs an older MuJoCo, and so an interpreter of its own.
    python = next((one for one in arguments.python if "metaworld" in one and "meta_world" in work.env), None)
    subject = Subject(work.env, None, "python", False, False, False, None, False)
    if "meta_world" not in work.env:
        subject = Subject.examine(work.env, None)
    lineup = Lineup(dataclasses.replace(subject, env_id=work.envpool or subject.env_id), work.count, arguments.python)
    lineup.options[_PACKED] = [Contender(_PACKED, "envring_gymnasium", {"workers": len(os.sched_getaffinity(0))})]
    lineup.options[_COLLECT] = [Contender(_COLLECT, "rollouts:collecting")]
    for contender in (one for options in lineup.options.values() for one in options if one.python == sys.executable):
        contender.python = python or sys.executable
    # The limit keeps the cores busy, which says nothing of an env that waits.
    peers = [label for label in (*_COLUMNS, *_SPECIALISTS) if not (label == LIMIT and "Sleepy" in work.env)]
    return lineup.race(arguments.rounds, work.longer * arguments.seconds, [OURS, *peers, *work.further])


def stepping(arguments: argparse.Namespace) -> None:
    """users' envs and the libraries' in a tight loop, beside every peer; --only picks some"""
    print(f"\n| Envs | steps/s | {' | '.join(_COLUMNS)} | Others |\n|---|{'--:|' * (1 + len(_COLUMNS))}---|")
    for work in (one for one in WORKS if any(word in one.title for word in arguments.only or [""])):
        result = _race(work, arguments)
        if OURS in result.missing:
            sys.exit(f"{work.title}: {result.missing[OURS]}")
        ratios = {label: f"{result.ratio(OURS, label).median:.2f}" for label in result.rates}
        others = "; ".join(f"{label}: {ratios[label]}" for label in (*_SPECIALISTS, *work.further) if label in ratios)
        cells = " | ".join(ratios.get(label, "") for label in _COLUMNS)
        print(f"| {work.title} | {result.rate(OURS).median:,.0f} | {cells} | {others} |", flush=True)
        details = {label: str(result.ratio(OURS, label)) for label in result.rates if label != OURS} | result.missing
        print(f"{work.title}: {details}", file=sys.stderr)
