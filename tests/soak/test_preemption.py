"""A run that is killed at random moments ends as one that never stopped. `./dev soak` makes 126 kills."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import time

import psutil
import pytest
from helpers import ROOT, SEED, descendants, finish, start, wait_until_gone
from runs import curves_in, monitor_rows_in

IS_FULL = os.environ.get("ENVRING_SOAK") == "full"
ALL = list(itertools.product(["PPO", "A2C", "SAC", "DQN"], ["hopper", "lander", "breakout", "own"]))
FURTHER = [("PPO", "pixels"), ("SAC", "goals")]  # a model that each reset randomises, and HER. PPO's hopper has gSDE.
IN_CI = [("PPO", "hopper"), ("A2C", "breakout"), ("SAC", "own"), ("DQN", "lander")]


def launch(folder, *arguments):
    folder.mkdir(exist_ok=True)
    process = start([ROOT / "tests/resumable_run.py", *arguments], folder)
    assert process.stdout.readline().startswith("ready"), finish(process)
    return process


def outcome(folder, out):
    (board,) = [run for run in (folder / "board").iterdir() if curves_in(run)]
    return out.split()[-1], monitor_rows_in(folder / "monitors"), curves_in(board)


def stop_in_a_write(process, folder):
    """Unless it ends first."""
    while process.poll() is None:
        if any(folder.glob("checkpoints/step-*.partial")):
            process.send_signal(signal.SIGSTOP)
            with contextlib.suppress(psutil.NoSuchProcess):
                while psutil.Process(process.pid).status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    time.sleep(0.001)
            if any(folder.glob("checkpoints/step-*.partial")):
                return
            process.send_signal(signal.SIGCONT)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("algorithm", "task"), (ALL if IS_FULL else IN_CI) + FURTHER)
def test_the_weights_and_the_logs_are_the_same(tmp_path, algorithm, task):
    process = launch(tmp_path / "plain", algorithm, task, "plain")
    began = time.monotonic()
    digest = process.stdout.readline()
    seconds = time.monotonic() - began
    finish(process)
    expected, folder = outcome(tmp_path / "plain", digest), tmp_path / "killed"
    assert sum(map(len, expected[1].values())) > 0 or task == "breakout"

    chance, ways = random.Random(f"{algorithm}{task}{SEED}"), ["term", "write", "kill"]
    ways += ["kill", "term", "kill", "write"] * IS_FULL
    while True:
        process = launch(folder, algorithm, task)
        if ways:
            time.sleep(chance.uniform(0.1, 0.5) * seconds)
            job = descendants(process.pid)
            if ways[0] == "write":
                stop_in_a_write(process, folder)
            for each in [process, *job] if ways[0] == "term" or chance.random() < 0.5 else [process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.send_signal(signal.SIGTERM if ways[0] == "term" else signal.SIGKILL)
        out, err = finish(process, status=None)
        if not out.strip():
            # Until learn() begins, SIGTERM has its usual effect.
            assert process.returncode in ((75, -signal.SIGTERM) if ways.pop(0) == "term" else (-signal.SIGKILL,)), err
            wait_until_gone(job)
            continue
        assert outcome(folder, out) == expected
        assert "Warning" not in err
        if not ways:
            break
        shutil.rmtree(folder)  # it was too quick for that kill
    assert len(list(folder.glob("checkpoints/step-*"))) == 2
