"""Starts a pool's template, from the trainer. It is all that the client's code uses of the server's."""

import contextlib
import dataclasses
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from envring import _core
from envring._envs import contexts
from envring._server import forking, template
from envring._server.child import Child
from envring._server.inheritance import Inheritance
from envring._server.parcels import Packer
from envring._shared import errors, threads
from envring._shared.pickling import Courier
from envring._shared.source import Source
from envring._shared.start import Start

# The templates of named pools outlive their handles. They are reaped when the next pool starts.
_lingering: list["TemplateProcess"] = []


class TemplateProcess:
    def __init__(self, pid: int, popen: subprocess.Popen | None = None, kept: Any = None) -> None:
        """`kept` holds the shared objects that workers use, which end with the trainer's last reference."""
        self.pid, self._popen, self._parent, self._kept = pid, popen, os.getpid(), kept

    def _has_ended(self) -> bool:
        if self._popen is not None:
            return self._popen.poll() is not None
        try:
            return os.waitpid(self.pid, os.WNOHANG)[0] != 0
        except ChildProcessError:
            return True

    def reap(self, patience: float) -> None:
        """Waits `patience` seconds for the template to end, as it does when its socket closes, and then kills it."""
        deadline = time.monotonic() + patience
        while os.getpid() == self._parent and not self._has_ended():
            if time.monotonic() > deadline:
                os.kill(self.pid, signal.SIGKILL)
            time.sleep(0.001)

    def leave(self) -> None:
        _lingering.append(self)


@contextlib.contextmanager
def _holding_signals() -> Iterator[None]:
    """Blocks the job's signals, so that a process which starts meanwhile is safe until it shields itself."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _core.JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Launcher:
    """Starts a pool's template.

    The workers of each of its templates stand for the same multiprocessing children, so a pool may start again.
    """

    def __init__(self, source: Source, start: Start, workers: int, outlives_trainer: bool) -> None:
        self._source = source
        self._child = Child(start, len(source), outlives_trainer)
        self._thread_limit = max(1, _core.usable_cores() // workers)
        _lingering[:] = [process for process in _lingering if not process._has_ended()]

    def start(self, rehearses: bool) -> tuple[socket.socket, TemplateProcess, Courier]:
        """Returns the template's socket for the server, its process, and the courier that pickles for its workers."""
        self._child.start = dataclasses.replace(self._child.start, rehearses=rehearses)
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                return ours, *self._start(ours, theirs)
        except BaseException:
            ours.close()
            raise

    def _start(self, ours: socket.socket, theirs: socket.socket) -> tuple[TemplateProcess, Courier]:
        # A fork that outlived the trainer would keep all of its memory and files.
        if self._child.start.method != "fork" or self._child.outlives_trainer:
            return self._spawn(theirs)
        if contexts.any_live():
            # Env functions that cannot be pickled leave no choice but a fork.
            with contextlib.suppress(Exception):
                started = self._spawn(theirs)
                errors.warn(
                    "envring starts these workers afresh, since a fork could not use this process's CUDA or OpenGL "
                    'context. They do not see changes made to imported modules. Ask for the start method "forkserver" '
                    "to silence this, or make the envs before the context."
                )
                return started
        return self._fork(ours, theirs)

    def _fork(self, ours: socket.socket, theirs: socket.socket) -> tuple[TemplateProcess, Courier]:
        courier = Courier(list(vars(sys.modules["__main__"])))
        threads.end_openmp()
        with _holding_signals():
            if (pid := forking.fork()) == 0:
                ours.close()
                template.run_forked(theirs.detach(), self._source, self._child, self._thread_limit)
        return TemplateProcess(pid), courier

    def _spawn(self, theirs: socket.socket) -> tuple[TemplateProcess, Courier]:
        with open(_core.open_memfd("envring-inheritance"), "wb") as file:
            packer = Packer(file)
            with packer.spawning():
                inheritance = Inheritance(self._source, self._child, packer)
                span = packer.write(pickle.dumps(inheritance))
            with _holding_signals():
                popen = subprocess.Popen(
                    template.command(inheritance, "template", theirs.fileno(), file.fileno(), span),
                    pass_fds=(theirs.fileno(), file.fileno(), *inheritance.fds),
                    env={**threads.environment(self._thread_limit), **os.environ},
                )
        courier = Courier(inheritance.script.names if inheritance.script.imported else ())
        return TemplateProcess(popen.pid, popen, packer.kept), courier
