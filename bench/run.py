"""envring's benchmarks. They print Markdown tables, which docs/performance.md holds. Run nothing else meanwhile."""

import argparse
import os
import tempfile

import against
import agents
import cluster
import compiled
import costs
import evaluation
import rollouts
import runs
import scaling
import serial_classes
import snapshots
import soak
import stepping
import training
import video
import works

SUITES = {
    "runs": runs.runs,
    "stepping": works.stepping,
    "trainers": training.trainers,
    "brake": training.brake,
    "zoo": training.zoo,
    "jit-step": compiled.jit_step,
    "jit-returns": compiled.jit_returns,
    "sleepy": rollouts.sleepy,
    "filling": rollouts.filling,
    "episodes": evaluation.episodes,
    "chunks": evaluation.chunks,
    "serial": serial_classes.serial,
    "agents": agents.agents,
    "tianshou": agents.tianshou,
    "few": stepping.few,
    "own-python": stepping.own_python,
    "first-ready": stepping.first_ready,
    "wrappers": stepping.wrappers,
    "envs": scaling.many_envs,
    "workers": scaling.many_workers,
    "start-up": costs.start_up,
    "sweep": costs.sweep,
    "calls": costs.calls,
    "idle": costs.idle,
    "snapshots": snapshots.snapshots,
    "video": video.video,
    "ray": cluster.on_ray,
    "returns": training.returns,
    "soak": soak.soak,
    "against": against.against,
    "crowded": against.crowded,
}
ON_REQUEST = ("returns", "soak", "against", "crowded")


def main() -> None:
    listing = "\n".join(f"  {name:13}{suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog=f"suites:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all but {', '.join(ON_REQUEST)}")
    parser.add_argument("--rounds", type=int, default=15, help="default: 15")
    parser.add_argument("--seconds", type=float, default=0.25, help="of each contender in a round; default: 0.25")
    parser.add_argument("--only", action="append", help="of `stepping`, the rows whose titles have this word")
    parser.add_argument("--steps", type=float, default=1e9, help="of the soak's first run; default: a billion")
    parser.add_argument("--minutes", type=float, default=20, help="of its other two; default: 20")
    parser.add_argument("--plots", type=os.path.abspath, default="build", help="the folder for charts; default: build")
    parser.add_argument(
        "--python", type=os.path.abspath, action="append", default=[], help="an interpreter with a peer"
    )
    parser.add_argument("--other", type=os.path.abspath, help="an interpreter with another build of envring")
    arguments = parser.parse_args()
    for name in set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {name!r}")
    # Contenders import workloads.py, and Gymnasium's MuJoCo envs write a log where they run.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.path.dirname(os.path.abspath(__file__)), os.getenv("PYTHONPATH")])
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in arguments.suites or [name for name in SUITES if name not in ON_REQUEST]:
            SUITES[name](arguments)


if __name__ == "__main__":
    main()
