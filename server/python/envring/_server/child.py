"""Makes a worker the multiprocessing child that the replaced class would have started.

The trainer makes a real Process and never starts it. A worker runs that object's own `_bootstrap`,
which sets the current and the parent process, runs the after-fork hooks of locks, queues and proxies,
and at the end runs the finalizers, flushes queues and joins threads and children.
"""

import atexit
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable
from multiprocessing import popen_fork, process, resource_tracker, util
from typing import Any

from envring._shared import patches
from envring._shared.start import Start


def _stand_under(trainer: int) -> None:
    """Has os.getppid() name the trainer, which envs signal or watch, in place of the template."""
    worker = os.getpid()

    def naming_the_trainer(getppid: Callable[[], int]) -> Callable[[], int]:
        return lambda: trainer if os.getpid() == worker else getppid()

    patches.keep(patches.replace(patches.Patch.PARENT_PID, os, "getppid", naming_the_trainer))


class Child:
    def __init__(self, start: Start, num_envs: int, outlives_trainer: bool) -> None:
        self.start, self.num_envs, self.outlives_trainer = start, num_envs, outlives_trainer
        self.trainer_group = os.getpgrp()
        self.lacks_context = False  # whether it is a fork of a trainer whose CUDA or GL context it cannot use
        context: Any = multiprocessing.get_context(start.method)
        self._process = context.Process(daemon=False)
        *self.ancestors, self.first_number = self._process._identity
        process._process_counter = itertools.count(self.first_number + num_envs)  # type: ignore[attr-defined]

    def stand_for(self, env: int) -> str:
        """Takes the identity and the name of that env's process, and returns the name."""
        self._process._identity = identity = (*self.ancestors, self.first_number + env)
        kind, number = type(self._process).__name__, ":".join(map(str, identity))
        self._process.name = f"{self.start.name}-{env}" if self.start.name else f"{kind}-{number}"
        return self._process.name

    def begin(self) -> None:
        """Sets the process up as a child. Call it in the worker, before the user's imports."""
        if self.start.method != "forkserver" and not self.outlives_trainer:
            _stand_under(self._process._parent_pid)
        # Newer Pythons run the atexit handlers that a fork has registered itself.
        self._runs_atexit = hasattr(popen_fork, "atexit") and self.start.method != "spawn"
        if self._runs_atexit:
            atexit._clear()
            atexit.register(util._exit_function)  # type: ignore[attr-defined]

    def run(self, work: Callable[[], None], sentinel: int) -> int:
        """Runs `work` as the child's target, and returns the exit status.

        `sentinel` becomes readable when the parent is gone.
        """
        # The process reports itself as a daemon, which libraries look at. But an env may still start processes, which
        # multiprocessing forbids only because it could not end them.
        kind = type(self._process)
        self._process.__class__ = type(kind.__name__, (kind,), {"daemon": self.start.daemon})
        self._process._target = work
        # Replace stdin, which _bootstrap closes: a thread of the trainer's may have held its lock at the fork.
        self._old_stdin, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115
        status = self._process._bootstrap(sentinel)
        if self._runs_atexit:
            atexit._run_exitfuncs()
        return status


def tracker() -> Any:
    """multiprocessing's process that removes leaked semaphores and shared memory."""
    return resource_tracker._resource_tracker
