"""Recording, beside SB3's recorder."""

import argparse
import contextlib
import io
import statistics
import time
from typing import Any

import numpy as np

_STEPS = 402  # two clips of the default length


def _record(envs: Any) -> tuple[float, float]:
    """Steps/s, and the longest step in seconds."""
    times = []
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for action in np.random.default_rng(0).integers(4, size=(_STEPS, 1)):
            start = time.perf_counter()
            envs.step(action)
            times.append(time.perf_counter() - start)
    return _STEPS / sum(times), max(times)


def video(arguments: argparse.Namespace) -> None:
    """recording LunarLander with a trigger that is always true"""
    import envring.sb3
    from stable_baselines3.common import env_util, vec_env

    def theirs(cls: Any, **keywords: Any) -> Any:
        envs = env_util.make_vec_env("LunarLander-v3", seed=0, vec_env_cls=cls, vec_env_kwargs=keywords)
        return vec_env.VecVideoRecorder(envs, cls.__name__, lambda step: True)

    recorders = {
        "envring": envring.sb3.VecVideoRecorder(
            envring.sb3.make_vec_env("LunarLander-v3", seed=0, vec_env_cls=envring.sb3.SubprocVecEnv),
            "envring",
            lambda step: True,
        ),
        "SB3's over SubprocVecEnv": theirs(vec_env.SubprocVecEnv, start_method="fork"),
        "SB3's over DummyVecEnv": theirs(vec_env.DummyVecEnv),
    }
    rounds: dict[str, list[tuple[float, float]]] = {label: [] for label in recorders}
    for envs in recorders.values():
        envs.reset()
    for turn in range(max(1, arguments.rounds // 3)):
        for label in list(recorders)[:: -1 if turn % 2 else 1]:
            rounds[label].append(_record(recorders[label]))
    print(
        "\n| Recorder | steps/s | envring is faster by | longest step, ms | envring's is shorter by |\n"
        "|---|--:|--:|--:|--:|"
    )
    for label, results in rounds.items():
        pairs = list(zip(rounds["envring"], results, strict=True))
        rate, longest = (statistics.median(result[i] for result in results) for i in (0, 1))
        faster = statistics.median(ours[0] / other[0] for ours, other in pairs)
        shorter = statistics.median(other[1] / ours[1] for ours, other in pairs)
        print(f"| {label} | {rate:.0f} | {faster:.2f} | {1e3 * longest:,.0f} | {shorter:.1f} |")
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            recorders[label].close()
