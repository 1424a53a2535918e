"""What a step costs on Ray. Run as a script, it needs scripts/isolated around it."""

import argparse
import contextlib
import logging
import os
import subprocess
import sys
from typing import Any

from envring._bench.contenders import timed
from envring._bench.rounds import Spread

_ISOLATED = os.path.join(os.path.dirname(os.path.abspath(__file__)), "../scripts/isolated")


def on_ray(arguments: argparse.Namespace) -> None:
    """a step on two Ray nodes of this machine, beside a local pool's"""
    subprocess.run([_ISOLATED, sys.executable, __file__, str(arguments.rounds), str(arguments.seconds)], check=True)


def _measure(rounds: int, seconds: float) -> None:
    import envring.ray
    import ray
    import rollouts
    import workloads as toys
    from ray.cluster_utils import Cluster

    cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    cluster.add_node(num_cpus=1)
    ray.init(cluster.address, logging_level=logging.ERROR)
    print("\n| 16 envs | local, ms a step | on Ray, ms a step | Ray adds, ms |\n|---|--:|--:|--:|")
    cases: dict[str, Any] = {env: env for env in ("CartPole-v1", "HalfCheetah-v5", "Humanoid-v5")}
    cases["Images of 84x84x4"] = toys.small_images
    for label, env in cases.items():
        with contextlib.ExitStack() as stack:
            runs = []
            for make, workers in ((envring.make_vec, 2), (envring.ray.make_vec, 1)):
                envs = stack.enter_context(contextlib.closing(make(env, 16, workers=workers)))
                envs.reset(seed=0)
                runs.append(timed(envs.step, [envs.action_space.sample() for _ in range(50)], 1))
            times = [[1e3 / run(seconds) for run in runs] for _ in range(rounds + 1)][1:]
        local, spread = (Spread.of(column).median for column in zip(*times, strict=True))
        print(f"| {label} | {local:.3f} | {spread:.2f} | {Spread.of([b - a for a, b in times])} |", flush=True)
    rollouts.on_a_cluster(rounds)
    ray.shutdown()
    cluster.shutdown()


if __name__ == "__main__":
    _measure(int(sys.argv[1]), float(sys.argv[2]))
