"""Long runs: steps/s, memory and descriptors over time, beside SubprocVecEnv.

Short turns of a reference loop, the same env stepped in one process, are spread through the run.
Dividing by its rate cancels the changes in the machine's own speed.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import os
import statistics
import time
from collections.abc import Sequence

import psutil
from envring._bench.rounds import Contender, Runner

_TURN, _REFERENCE_TURN, _PEER_TURN = 1.0, 0.1, 0.04  # seconds
_WARM_UP = 0.02  # of the run

Usage = dict[int, tuple[int, int]]  # for each pid, its own resident bytes and its descriptors


@dataclasses.dataclass
class Sample:
    minutes: float
    rates: list[float]  # envring's, the reference's and SubprocVecEnv's
    usage: list[Usage]  # envring's and SubprocVecEnv's


def _usage(pid: int) -> Usage:
    root = psutil.Process(pid)
    # Without files' pages, which the kernel drops and reads again as it likes, and the segment, whose size is sealed.
    uses = {process: process.memory_info() for process in (root, *root.children(recursive=True))}
    return {process.pid: (use.rss - use.shared, process.num_fds()) for process, use in uses.items()}


def _run(env: str, steps: float, seconds: float, cores: Sequence[int] | None) -> list[Sample]:
    """Until envring has made `steps` and the run has lasted `seconds`."""
    contenders = [
        Contender("envring", "envring_gymnasium", {"workers": 2}, cores=cores),
        Contender("reference", "plain_loop", cores=cores),
        Contender("SubprocVecEnv", "sb3", {"cls": "SubprocVecEnv"}, cores=cores),
    ]
    samples: list[Sample] = []
    with contextlib.ExitStack() as stack:
        runners = [Runner(contender, env, 16, stack) for contender in contenders]
        for runner in runners:
            runner.ask(None)
        start = time.monotonic()
        while steps > 0 or time.monotonic() - start < seconds:
            rates = list(map(Runner.ask, runners, (_TURN, _REFERENCE_TURN, _PEER_TURN)))
            steps -= rates[0] * _TURN
            samples.append(Sample((time.monotonic() - start) / 60, rates, [_usage(runners[i].pid) for i in (0, 2)]))
    return samples


def _summarise(env: str, samples: list[Sample]) -> None:
    warm = samples[int(len(samples) * _WARM_UP) + 1 :]
    tenth = max(1, len(warm) // 10)
    first, last = (statistics.median(s.rates[0] / s.rates[1] for s in part) for part in (warm[:tenth], warm[-tenth:]))
    start, end = warm[0].usage[0], warm[-1].usage[0]
    memory, fds = (max(end[pid][i] - start[pid][i] for pid in start) for i in (0, 1))
    steps = sum(sample.rates[0] for sample in samples) * _TURN
    print(
        f"| {env} | {steps:,.0f} | {samples[-1].minutes:.1f} |",
        f"{memory / 1024:,.0f} KiB | {fds} | {last / first - 1:+.1%} |",
        flush=True,
    )


def _plot(runs: dict[str, list[Sample]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    grid = figure.subplots(3, len(runs), sharex="col", squeeze=False)
    for axes, (env, samples) in zip(grid.T, runs.items(), strict=True):
        minutes = [sample.minutes for sample in samples]
        for side, (label, rate) in enumerate((("envring", 0), ("SubprocVecEnv", 2))):
            totals = [[sum(use[i] for use in sample.usage[side].values()) for sample in samples] for i in (0, 1)]
            axes[0].semilogy(minutes, [sample.rates[rate] for sample in samples], label=label, linewidth=0.6)
            axes[1].plot(minutes, [(total - totals[0][0]) / 2**20 for total in totals[0]])
            axes[2].plot(minutes, totals[1])
        axes[0].set_title(f"16 x {env}")
        axes[2].set(xlabel="minutes", ylim=0)
    for axes, label in zip(
        grid[:, 0], ("steps/s", "memory gained, all processes (MiB)", "descriptors, all processes"), strict=True
    ):
        axes.set_ylabel(label)
    grid[0, 0].legend()
    figure.savefig(path, dpi=90)


def soak(arguments: argparse.Namespace) -> None:
    """a billion CartPole steps, then 20 minutes of HalfCheetah and of LunarLander, with a plot"""
    print("\n| 16 envs | steps | minutes | most memory gained | descriptors gained | last tenth against first |")
    print("|---|--:|--:|--:|--:|--:|")
    runs = {"CartPole-v1": _run("CartPole-v1", arguments.steps, 3, None)}
    _summarise("CartPole-v1", runs["CartPole-v1"])
    # The two long runs go at once, each on its own half of the cores.
    cores = sorted(os.sched_getaffinity(0))
    halves = {"HalfCheetah-v5": cores[: len(cores) // 2] or cores, "LunarLander-v3": cores[len(cores) // 2 :]}
    with concurrent.futures.ThreadPoolExecutor() as threads:
        runs.update(
            zip(
                halves,
                threads.map(lambda env: _run(env, 0, max(3, 60 * arguments.minutes), halves[env]), halves),
                strict=True,
            )
        )
    for env in halves:
        _summarise(env, runs[env])
    _plot(runs, os.path.join(arguments.plots, "soak.png"))
