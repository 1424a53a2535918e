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
from envring._envs.graphics import contexts
from envring._server import fork_server, forking, main_module, template
from envring._server.child import Child
from envring._server.inheritance import Inheritance
from envring._server.parcels import Packer
from envring._shared import errors, threads
from envring._shared.pickling import Courier
from envring._shared.process_ids import ProcessId
from envring._shared.source import Source
from envring._shared.start import Start

# Templates that have outlived their handles, such as those of named pools. They are reaped when the next pool starts.
_lingering: list["TemplateProcess"] = []


class TemplateProcess:
    def __init__(self, pid: int | None, server: fork_server.ForkServer | None = None, kept: Any = None) -> None:
        """`kept` holds the shared objects that workers use, which end with the trainer's last reference."""
        self._process = ProcessId(pid) if pid else None
        self._server, self._parent, self._kept = server, os.getpid(), kept

    @property
    def pid(self) -> int:
        """That of the fork server's interpreter, until that has forked."""
        if self._process is None and self._server and (pid := self._server.first_template()):
            self._process = ProcessId(pid)
        return (self._process or self._server.process).pid  # type: ignore[union-attr]

    def _has_ended(self) -> bool:
        if self._server is not None:
            if self.pid == self._server.process.pid:
                return self._server.process.poll() is not None
            return not (self._process and self._process.is_alive())
        try:
            return os.waitpid(self.pid, os.WNOHANG)[0] != 0
        except ChildProcessError:
            return True

    def _lingers(self) -> bool:
        """Whether it only waits for programs that closed envs have left running."""
        return _core.LINGERING_NAME in threads.names(self.pid)

    def reap(self, patience: float) -> None:
        """Waits `patience` seconds for the template to end, as it does when its socket closes, and then kills it."""
        deadline = time.monotonic() + patience
        try:
            while os.getpid() == self._parent and not self._has_ended():
                if self._lingers():
                    return self.leave()
                if time.monotonic() > deadline:
                    os.kill(self.pid, signal.SIGKILL)
                time.sleep(0.001)
        except KeyboardInterrupt:
            self.reap(0)
            raise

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


def _with_a_method_that_works(start: Start, script: main_module.Script | None, outlives_trainer: bool) -> Start:
    """Workers get the trainer's state from an import of its script or from a fork. Nothing else would be exact."""
    if script is None and start.method != "fork":
        if contexts.spoil_forks():
            raise errors.Error(
                f'the start method "{start.method}" has workers import this script, so it must make its envs under '
                '`if __name__ == "__main__":`. With no such guard envring would fork this process, but a fork cannot '
                "use its CUDA or OpenGL context."
            )
        return dataclasses.replace(start, method="fork", forks_unasked=True)
    if start.method == "fork" and outlives_trainer and contexts.spoil_forks():
        raise errors.Error(
            "a named pool outlives this process, and as a fork it would hold on to its CUDA or OpenGL context. Make "
            'the pool before that, or under `if __name__ == "__main__":` with the start method "forkserver".'
        )
    return start


def _fork(
    ours: socket.socket, theirs: socket.socket, source: Source, child: Child, thread_limit: int
) -> tuple[TemplateProcess, Courier]:
    courier = Courier(list(vars(sys.modules["__main__"])))
    child.lacks_context = contexts.spoil_forks()
    threads.end_openmp()
    with _holding_signals():
        if (pid := forking.fork()) == 0:
            ours.close()
            template.run_forked(theirs.detach(), source, child, thread_limit)
    return TemplateProcess(pid), courier


def _spawn(
    theirs: socket.socket, source: Source, child: Child, script: main_module.Script, thread_limit: int
) -> tuple[TemplateProcess, Courier]:
    with open(_core.open_memfd("envring-inheritance"), "wb") as file:
        packer = Packer(file)
        with packer.spawning():
            inheritance = Inheritance(source, child, script, packer)
            span = packer.write(pickle.dumps(inheritance))
        arguments, fds = (theirs.fileno(), file.fileno(), span), (theirs.fileno(), file.fileno(), *inheritance.fds)
        variables = {**threads.environment(thread_limit), **os.environ}

        def interpreter(control: int) -> subprocess.Popen:
            with _holding_signals():
                command = template.command(inheritance, "template", *arguments, control)
                return subprocess.Popen(command, pass_fds=(*fds, control), env=variables)

        if child.outlives_trainer or child.start.method == "spawn":
            server, pid = fork_server.ForkServer(interpreter), None
        else:
            settings = template.command(inheritance, ""), inheritance.shared_modules, variables, child.start.drops_mpi
            server, pid = fork_server.start(settings, fds, arguments, interpreter)
    return TemplateProcess(pid, server, packer.kept), Courier(script.names)


def start_template(
    source: Source, start: Start, workers: int, outlives_trainer: bool
) -> tuple[socket.socket, TemplateProcess, Courier]:
    """Returns the template's socket for the server, its process, and the courier that pickles for its workers."""
    _lingering[:] = [process for process in _lingering if not process._has_ended()]
    script = main_module.find() if start.imports_main and start.method != "fork" else main_module.Script()
    child = Child(_with_a_method_that_works(start, script, outlives_trainer), len(source), outlives_trainer)
    thread_limit = max(1, _core.usable_cores() // workers)
    ours, theirs = socket.socketpair()
    try:
        with theirs:
            if script is None or child.start.method == "fork":
                return ours, *_fork(ours, theirs, source, child, thread_limit)
            return ours, *_spawn(theirs, source, child, script, thread_limit)
    except BaseException:
        ours.close()
        raise
