"""Atari, Box2D and toy text, beside the peers that have their own versions of them."""

import argparse

from envring._bench.lineup import LIMIT, OURS, Lineup, Subject

_ATARI = {"Breakout under SB3's wrappers": "workloads:breakout", "Pong under Gymnasium's": "workloads:pong"}
_OTHERS = ("LunarLander-v3", "BipedalWalker-v3", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1")


def _table(arguments: argparse.Namespace, envs: dict[str, str], peers: dict[str, str], longer: float = 1) -> None:
    """Both map a title to what it stands for."""
    print(f"\n| Env | Envs | steps/s | {' | '.join(peers)} |\n|---|--:|--:|{'--:|' * len(peers)}")
    for title, env in envs.items():
        for n in (16, 64):
            lineup = Lineup(Subject.examine(env, "native"), n, arguments.python)
            result = lineup.race(arguments.rounds, longer * arguments.seconds, [OURS, *peers.values()])
            cells = (result.missing.get(peer) or str(result.ratio(OURS, peer)) for peer in peers.values())
            print(f"| {title} | {n} | {result.rate(OURS).median:,.0f} | {' | '.join(cells)} |", flush=True)


def atari(arguments: argparse.Namespace) -> None:
    """Breakout and Pong beside EnvPool, AtariVectorEnv and the bare emulator"""
    peers = {"EnvPool": "EnvPool", "`AtariVectorEnv`": "AtariVectorEnv", "The bare emulator": LIMIT}
    _table(arguments, _ATARI, peers, longer=3)  # for enough resets in a turn


def games(arguments: argparse.Namespace) -> None:
    """Box2D and toy text beside EnvPool"""
    _table(arguments, {env: env for env in _OTHERS}, {"EnvPool": "EnvPool"})
