"""Runs contenders in turn, each in a process of its own, and pairs their rates round by round.

One rate varies a lot from minute to minute on a shared machine. The ratio of two rates that were
taken a moment apart varies far less, so every comparison is a median of such ratios.
"""

import contextlib
import dataclasses
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

_RUNNER = os.path.join(os.path.dirname(__file__), "runner.py")


@dataclasses.dataclass
class Contender:
    label: str
    kind: str  # a function in contenders.py, or "module:function"
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    python: str = sys.executable
    cores: Sequence[int] | None = None
    num_envs: int | None = None  # overrides the comparison's number of envs


@dataclasses.dataclass
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        """The median, with the first and third quartiles."""
        low, median, high = statistics.quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3
        return Spread(median, low, high)

    def __str__(self) -> str:
        places = 0 if self.median >= 100 else 1 if self.median >= 10 else 2
        return f"{self.median:,.{places}f} ({self.low:,.{places}f} to {self.high:,.{places}f})"


@dataclasses.dataclass
class Result:
    env: str
    num_envs: int
    rates: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # steps/s in each round
    details: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)  # a trainer's, in each round
    notes: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    missing: dict[str, str] = dataclasses.field(default_factory=dict)  # why each missing contender did not run

    def rate(self, label: str) -> Spread:
        return Spread.of(self.rates[label])

    def ratio(self, label: str, other: str) -> Spread:
        return Spread.of([a / b for a, b in zip(self.rates[label], self.rates[other], strict=True)])


class Runner:
    """One contender's process, which ends with `stack`. Call ask(None) first, to get its note."""

    def __init__(self, contender: Contender, env: str, num_envs: int, stack: contextlib.ExitStack) -> None:
        job = {**dataclasses.asdict(contender), "env": env, "num_envs": contender.num_envs or num_envs}
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        # A process group in our own session: if we die while the contender is stopped, Linux sends it SIGHUP.
        self._process = subprocess.Popen(
            [contender.python, _RUNNER, json.dumps(job)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors,
            text=True, preexec_fn=os.setpgrp,
        )  # fmt: skip
        self.pid = self._process.pid
        stack.callback(self._end)

    def ask(self, seconds: float | None) -> Any:
        """Runs one turn and returns the contender's answer.

        Between turns it is stopped with its workers, since some peers spin while they wait.
        """
        assert self._process.stdin is not None and self._process.stdout is not None
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            if seconds is not None:
                print(seconds, file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            self._signal(signal.SIGSTOP)
            return json.loads(line)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(30)  # the reason is the last thing that it prints
        self._errors.seek(0)
        raise ChildProcessError((self._errors.read().strip() or "it ended").splitlines()[-1])

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _end(self) -> None:
        self._signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
            self._process.communicate(timeout=10)
        if self._process.returncode is None:
            self._signal(signal.SIGKILL)
            self._process.wait()


def compare(env: str, num_envs: int, contenders: Sequence[Contender], rounds: int, seconds: float) -> Result:
    result = Result(env, num_envs)
    with contextlib.ExitStack() as stack:
        runners = {}
        for contender in contenders:
            try:
                runner = Runner(contender, env, num_envs, stack)
                result.notes[contender.label] = runner.ask(None)
                runner.ask(seconds / 2)  # a warm-up
                runners[contender.label] = runner
                result.settings[contender.label] = contender.settings
            except OSError as error:
                result.missing[contender.label] = str(error)
        result.rates = {label: [] for label in runners}
        for turn in range(rounds):
            # The order alternates, so that a drift in the machine's speed favours nobody.
            for label in list(runners)[:: -1 if turn % 2 else 1]:
                answer = runners[label].ask(seconds)
                if isinstance(answer, dict):
                    result.details.setdefault(label, []).append(answer)
                    answer = answer["rate"]
                result.rates[label].append(answer)
    return result
