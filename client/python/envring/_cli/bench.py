"""envring bench: compares envring with its peers on one env, and recommends settings."""

import argparse
import dataclasses
import json
import os
import shutil
import sys
from typing import Any

from envring._bench import report, training
from envring._bench.advice import advise
from envring._bench.contenders import ABROAD
from envring._bench.lineup import OURS, OURS_TUNED, Lineup, Subject
from envring._shared.errors import Error

_SPREADS = "\nIn brackets are the quartiles. A ratio is the median of the rounds' own ratios."
_FEW_CORES = (
    "With {} cores, a peer that needs one for its own waiting or for each env (EnvPool's and PufferLib's "
    "asynchronous modes, SubprocVecEnv, AsyncVectorEnv) is held back, and gains more from further cores."
)


def _examine(arguments: argparse.Namespace) -> Subject:
    for python in arguments.python:
        if shutil.which(python) is None:
            raise ValueError(f"--python: {python} is not a program")
    folder = os.path.dirname(arguments.output) or "."
    if not os.access(folder, os.W_OK):
        raise ValueError(f"--output: cannot write in {folder}")
    sys.path.append(os.getcwd())
    try:
        return Subject.examine(arguments.env, arguments.backend)
    except Exception as error:
        raise Error(f"cannot make {arguments.env}: {type(error).__name__}: {error}") from None


def _write(arguments: argparse.Namespace, data: dict[str, Any]) -> str:
    """Writes `data` as JSON, and returns the file's name without its extension."""
    stem = arguments.output.removesuffix(".json").removesuffix(".png")
    with open(f"{stem}.json", "w") as file:
        json.dump({"version": 1, **data}, file, indent=1)
    return stem


def _in_a_trainer(arguments: argparse.Namespace, subject: Subject, machine: dict[str, Any]) -> None:
    env, trainer = arguments.env, arguments.trainer
    print("Training on each vector env in turn. Run nothing else meanwhile.\n", flush=True)
    result = training.race(env, arguments.num_envs, trainer, arguments.rounds, subject.asked, not subject.is_plugin)
    if OURS in result.missing:
        raise Error(f"cannot train {trainer} on {env}: {result.missing[OURS]}")
    print(f"{training.table(result, trainer)}\n{_SPREADS}")
    print(f"Wrote {_write(arguments, {'machine': machine, 'trainer': trainer, **report.as_data(result)})}.json.")


def bench(arguments: argparse.Namespace) -> None:
    if arguments.env_python:
        arguments.env += ABROAD + arguments.env_python
    subject, machine = _examine(arguments), report.machine()
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    if arguments.trainer is not None:
        return _in_a_trainer(arguments, subject, machine)
    print("Finding each contender's best settings, then racing them. Run nothing else meanwhile.\n", flush=True)
    result = Lineup(subject, arguments.num_envs, arguments.python).race(arguments.rounds, arguments.seconds)
    for label in {OURS, OURS_TUNED} & result.missing.keys():
        raise Error(f"cannot step {arguments.env}: {result.missing[label]}")
    print(report.table(result))
    print(_SPREADS)
    if machine["cores"] <= 4:
        print(_FEW_CORES.format(machine["cores"]))
    advice = advise(subject, result, arguments.seconds)
    print(f"\n{advice}")

    stem = _write(arguments, {"machine": machine, **report.as_data(result), "recommended": dataclasses.asdict(advice)})
    try:
        report.draw(result, f"{stem}.png")
    except ImportError:
        print(f"Wrote {stem}.json. For a chart, install matplotlib.")
    else:
        print(f"Wrote {stem}.json and {stem}.png.")
