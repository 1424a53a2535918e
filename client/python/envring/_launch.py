"""Starts a pool's template, and asks a server for the pool."""

import contextlib
import dataclasses
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from typing import Any

import cloudpickle

from envring import _client, _errors, _pickling, _surroundings
from envring._options import Options
from envring._programs import SERVER
from envring._source import Source
from envring._start import Start
from envring._worker import contexts, forking, rehearsal, template, threads
from envring._worker.child import Child
from envring._worker.inheritance import Inheritance
from envring._worker.parcels import Packer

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
        """Waits for it to end by itself, which it does when its socket closes, and then kills it."""
        deadline = time.monotonic() + patience
        while os.getpid() == self._parent and not self._has_ended():
            if time.monotonic() > deadline:
                os.kill(self.pid, signal.SIGKILL)
            time.sleep(0.001)

    def leave(self) -> None:
        _lingering.append(self)


Opened = tuple[_client.Handle, _pickling.Courier, TemplateProcess | None]
Started = tuple[TemplateProcess, _pickling.Courier]


def _fork(source: Source, child: Child, theirs: socket.socket, ours: socket.socket, limit: int) -> Started:
    courier = _pickling.Courier(list(vars(sys.modules["__main__"])))
    threads.end_openmp()
    with _surroundings.holding_signals():
        if (pid := forking.fork()) == 0:
            ours.close()
            template.run_forked(theirs.detach(), source, child, limit)
    return TemplateProcess(pid), courier


def _spawn(source: Source, child: Child, theirs: socket.socket, limit: int, may_restart: bool) -> Started:
    with open(os.memfd_create("envring-inheritance"), "wb") as file:
        packer = Packer(file)
        with packer.spawning():
            inheritance = Inheritance(source, child, packer, may_restart)
            span = packer.write(pickle.dumps(inheritance))
        with _surroundings.holding_signals():
            popen = subprocess.Popen(
                template.command(inheritance, "template", theirs.fileno(), file.fileno(), span),
                pass_fds=(theirs.fileno(), file.fileno(), *inheritance.fds),
                env={**threads.environment(limit), **os.environ},
            )
    courier = _pickling.Courier(inheritance.script.names if inheritance.script.imported else ())
    return TemplateProcess(popen.pid, popen, packer.kept), courier


def _start_template(
    source: Source, options: Options, child: Child, ours: socket.socket, theirs: socket.socket
) -> Started:
    limit = max(1, _client.usable_cores() // min(len(source), options.workers or len(source)))
    is_named = options.name is not None
    may_restart = is_named or options.on_failure == "restart" or options.max_worker_memory is not None
    # A named pool outlives the trainer, and a fork would keep all of its memory and files.
    if child.start.method != "fork" or is_named:
        return _spawn(source, child, theirs, limit, may_restart)
    if contexts.any_live():
        # Env functions that cannot be pickled leave no choice but a fork.
        with contextlib.suppress(Exception):
            started = _spawn(source, child, theirs, limit, may_restart)
            _errors.warn(
                "envring starts these workers afresh, since a fork could not use this process's CUDA or OpenGL "
                'context. They do not see changes made to imported modules. Ask for the start method "forkserver" '
                "to silence this, or make the envs before the context."
            )
            return started
    return _fork(source, child, theirs, ours, limit)


def _create(request: _client.Request, source: Source, options: Options, child: Child) -> Opened:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process, courier = _start_template(source, options, child, ours, theirs)
        try:
            handle = _client.create(request, ours.detach(), SERVER, options, courier)
        except BaseException:
            process.reap(patience=0.5 if options.name is None else 9)
            raise
    if source.recipe is None and (facts := handle.describe())["built_twice"]:
        workers = "" if options.workers else f" and workers={len(source)}"
        _errors.warn(
            "envring has run some env functions a second time, in new workers: "
            f"{facts['reason'].lstrip('!') or 'a later env cannot share a process as env 0 can'}. "
            f'To run each once, pass backend="python"{workers}.'
        )
    return handle, courier, process


@_surroundings.starting()
def open_pool(source: Source, options: Options, start: Start) -> Opened:
    start, courier = start.resolved(), _pickling.Courier()
    is_plugin = source.recipe is not None and _client.is_plugin_path(source.recipe[0])
    if is_plugin and options.backend == "python":
        raise ValueError('a plug-in is a native env, so it cannot run with backend="python"')
    request = _client.Request(options, len(source), not is_plugin)
    if source.recipe is not None and (is_plugin or options.name is not None):
        request.set_recipe(*source.recipe, cloudpickle.dumps)
    elif options.name is not None:
        request.set_settings(source.fingerprint())
    if options.name is not None:
        with contextlib.suppress(_errors.NoSuchPool):
            return _client.attach(options.name, request.settings, options, courier), courier, None
    if is_plugin:
        return _client.create(request, -1, SERVER, options, courier), courier, None

    request.forget_recipe()  # the template has the envs, at any size
    shares = source.shares_objects()
    request.together = shares and options.backend != "native" and options.workers is None
    _lingering[:] = [process for process in _lingering if not process._has_ended()]
    child = Child(start, len(source), options.name is not None)
    if start.rehearses and not shares and options.name is None:
        with contextlib.suppress(rehearsal.Needed):
            return _create(request, source, options, child)
        rehearsal.perform(source[0])
        _errors.warn(
            "envring has run env 0's function once more than Gymnasium would. The function uses a global random "
            "generator or sets a signal's handler, so it had to run in the trainer too, as it does there. The results "
            "are Gymnasium's. To avoid the extra run, do that in reset() and not while the env is built."
        )
    child.start = dataclasses.replace(start, rehearses=False)
    return _create(request, source, options, child)
