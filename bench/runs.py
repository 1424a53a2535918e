"""Whole training runs, with the learner's time included, as one table and one chart."""

import argparse
import os
from collections.abc import Iterator

import compiled
from envring._bench.lineup import OURS
from envring._bench.rounds import Contender, Result, Spread, compare
from training import checked

_SERIAL, _WORKERS = "DummyVecEnv", "SubprocVecEnv"
_UNDER_SB3 = {
    "8 cheap envs of your own": ("workloads:Rover", 8),
    "8 HalfCheetahs": ("HalfCheetah-v5", 8),
    "16 LunarLanders": ("LunarLander-v3", 16),
}
_UNDER_JAX = {
    "8 cheap envs of your own": ("workloads:Rover", 8),
    "16 HalfCheetahs": ("HalfCheetah-v5", 16),
    "64 Ants": ("Ant-v5", 64),
    "64 Pendulums": ("Pendulum-v1", 64),
}
_COLOURS = {_WORKERS: "#1f6feb", _SERIAL: "#8c959f", "EnvPool": "#bf8700", "SyncVectorEnv": "#57606a"}


def _ppo(cls: str, **settings: object) -> Contender:
    return Contender(cls, "trainers:sb3", {"cls": cls, "trainer": "ppo", **settings})


def _results(arguments: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    rounds = arguments.rounds
    field = [_ppo(OURS, ahead=True, batch_size=512), _ppo(_WORKERS, batch_size=512)]
    yield "SB3's PPO, 16 slow envs of your own", checked(compare("workloads:Sleepy", 16, field, max(3, rounds // 3), 0))
    for title, (env, n) in _UNDER_SB3.items():
        yield f"SB3's PPO, {title}", checked(compare(env, n, list(map(_ppo, (OURS, _WORKERS, _SERIAL))), rounds, 0))
    for title, (env, n) in _UNDER_JAX.items():
        field = compiled.pools(arguments, "iterations")
        yield f"PPO in JAX, {title}", compare(env, n, field, rounds, 2 * arguments.seconds)


def _draw(rows: dict[str, dict[str, Spread]], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure((9, 4.6), layout="constrained").subplots()
    for peer, colour in _COLOURS.items():
        bars = [(place, row) for place, row in enumerate(rows.values()) if peer in row]
        places = [place + 0.38 * (list(row).index(peer) - (len(row) - 1) / 2) for place, row in bars]
        drawn = axes.barh(places, [row[peer].median for _, row in bars], 0.36, color=colour, label=f"over {peer}")
        axes.bar_label(drawn, fmt="%.2fx", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="Speed-up of the whole run with envring, on two cores", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    axes.margins(x=0.1)
    axes.figure.savefig(path, dpi=100)  # type: ignore[union-attr]


def runs(arguments: argparse.Namespace) -> None:
    """whole runs of SB3's PPO and of examples/ppo_jax.py, beside the peers, with a chart"""
    rows = {}
    print(f"\n| Run | steps/s | {' | '.join(_COLOURS)} |\n|---|{'--:|' * (1 + len(_COLOURS))}")
    for title, result in _results(arguments):
        rows[title] = {peer: result.ratio(OURS, peer) for peer in _COLOURS if peer in result.rates}
        cells = " | ".join(str(rows[title].get(peer, "")) for peer in _COLOURS)
        print(f"| {title} | {result.rate(OURS).median:,.0f} | {cells} |", flush=True)
    _draw(rows, os.path.join(arguments.plots, "runs.png"))
