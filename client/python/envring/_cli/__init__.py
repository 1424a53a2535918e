"""The envring command."""

import argparse
import contextlib
import os
import sys

import envring
from envring._bench.trainers import TRAINERS
from envring._cli import bench, doctor, record, run, servers, tables
from envring._shared.programs import CHECK, SERVER


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError("must be above zero")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above zero")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="envring", description=envring.__doc__)
    parser.add_argument("--version", action="version", version=f"envring {envring.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run an unedited script or module on envring's classes")
    commands.add_parser("serve", help="run the daemon, whose named pools outlive their trainers")
    commands.add_parser("check", help="check that a plug-in keeps the rules of a native env")

    ps = commands.add_parser("ps", help="list your pools, with their speed and memory")
    form = ps.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print all statistics as JSON")
    form.add_argument("--prometheus", metavar="FILE", help="write the statistics to a Prometheus text file")
    ps.add_argument("pool", nargs="?", help="show only this pool")
    ps.add_argument("--every", type=_seconds, metavar="SECONDS", help="repeat until interrupted")
    ps.set_defaults(action=tables.ps)

    top = commands.add_parser("top", help="watch your pools live")
    top.add_argument("pool", nargs="?", help="show only this pool")
    top.add_argument("--every", type=_seconds, default=1, metavar="SECONDS", help="time between updates; default: 1")
    top.set_defaults(action=tables.top)

    clip = commands.add_parser("record", help="take a clip of a run in progress")
    clip.add_argument("pool", help="the pool's id, as `envring ps` shows it")
    clip.add_argument("--seconds", type=_seconds, default=10, help="length of the clip; default: 10")
    clip.add_argument("--env", type=int, default=0, help="index of the env to record; default: 0")
    clip.add_argument("-o", "--output", default="clip.mp4", help="the MP4 file to write; default: clip.mp4")
    clip.set_defaults(action=record.record)

    race = commands.add_parser("bench", help="compare envring with other vector envs, and recommend settings")
    race.add_argument("env", help="an id, MODULE:ID, MODULE:FUNCTION or the path of a plug-in")
    race.add_argument("-n", "--num-envs", type=_count, default=16, help="number of envs; default: 16")
    race.add_argument(
        "--backend", choices=("auto", "native", "python"), help="envring's backend; default: as make_vec chooses"
    )
    race.add_argument("--trainer", choices=TRAINERS, help="measure inside a trainer: SB3's PPO or SAC, or SBX's PPO")
    race.add_argument("--rounds", type=_count, default=11, help="timed turns for each vector env; default: 11")
    race.add_argument(
        "--seconds", type=_seconds, default=0.2, help="length of each turn, without --trainer; default: 0.2"
    )
    race.add_argument(
        "--python",
        action="append",
        default=[],
        help="another Python that has a library to compare with; may be repeated",
    )
    race.add_argument(
        "-o", "--output", default="envring-bench", help="write OUTPUT.json, and without --trainer a chart in OUTPUT.png"
    )
    race.add_argument("--env-python", metavar="PYTHON", help="the interpreter that the env runs in")
    race.set_defaults(action=bench.bench)

    examine = commands.add_parser("doctor", help="report what works on this machine, with remedies")
    examine.add_argument(
        "ids",
        nargs="*",
        metavar="ENV",
        help="envs to try and explain, as for bench; default: all that can run natively",
    )
    examine.add_argument("--resume", metavar="ENV", help="only check that a run on this env could be resumed exactly")
    examine.add_argument("--python", "--env-python", help="the interpreter that the envs run in")
    examine.set_defaults(action=doctor.doctor)

    stop = commands.add_parser("stop", help="end a pool, or the daemon")
    stop.add_argument("pool", nargs="?", help="the pool's id in `envring ps`; without one, stop the daemon")
    stop.set_defaults(action=servers.stop)
    return parser


def main() -> None:
    # These commands hand the rest of the command line to another program, so argparse must not look at it.
    if sys.argv[1:2] == ["run"]:
        return run.main(sys.argv[2:])
    if sys.argv[1:2] == ["serve"]:
        os.execv(SERVER, [SERVER, "--python", sys.executable, *sys.argv[2:]])
    if sys.argv[1:2] == ["check"]:
        os.execv(CHECK, [CHECK, *sys.argv[2:]])
    arguments = _parser().parse_args()
    try:
        with contextlib.suppress(KeyboardInterrupt):
            arguments.action(arguments)
    except (envring.Error, ValueError, OSError) as error:
        sys.exit(f"envring: {error}")
