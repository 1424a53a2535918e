"""Starts a pool's template, and asks a server for the pool."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import time
import warnings
from typing import Any

from envring import _client, _errors, _pickling
from envring._options import Options
from envring._programs import SERVER
from envring._source import Source
from envring._worker import contexts, inheritance, template, threads

# The templates of named pools outlive their handles. They are reaped when the next pool starts.
_lingering: list["TemplateProcess"] = []


class TemplateProcess:
    def __init__(self, pid: int, popen: subprocess.Popen | None = None) -> None:
        self.pid, self._popen, self._parent = pid, popen, os.getpid()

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


def _fork(source: Source, theirs: socket.socket, ours: socket.socket, limit: int) -> TemplateProcess:
    template.flush_output()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with BLAS threads running
        pid = os.fork()
    if pid == 0:
        ours.close()
        template.run_forked(theirs.detach(), source, limit)
    return TemplateProcess(pid)


def _spawn(source: Source, theirs: socket.socket, limit: int, each_fresh: bool) -> TemplateProcess:
    with open(os.memfd_create("envring-inheritance"), "wb") as file:
        pickle.dump(inheritance.Inheritance(source, each_fresh), file)
        file.flush()
        popen = subprocess.Popen(
            template.command("template", theirs.fileno(), file.fileno()),
            stdin=subprocess.DEVNULL,
            pass_fds=(theirs.fileno(), file.fileno()),
            env={**threads.environment(limit), **os.environ},
            start_new_session=True,
        )
    return TemplateProcess(popen.pid, popen)


def open_pool(
    source: Source, options: Options, start_method: str | None
) -> tuple[_client.Handle, TemplateProcess | None]:
    """`start_method` is multiprocessing's, and None is its default."""
    if start_method is not None:
        multiprocessing.get_context(start_method)  # its error for an unknown one
    method = (
        start_method or multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    )
    # A named pool outlives the trainer, and a fork would keep all of its memory and files.
    forks = method == "fork" and options.name is None and not contexts.any_live()
    dumps: Any = _pickling.dumps_by_name if forks else _pickling.dumps

    is_plugin = source.recipe is not None and _client.is_plugin_path(source.recipe[0])
    if is_plugin and options.backend == "python":
        raise ValueError('a plug-in is a native env, so it cannot run with backend="python"')
    request = _client.Request(options, len(source), not is_plugin)
    if source.recipe is not None and (is_plugin or options.name is not None):
        request.set_recipe(*source.recipe, _pickling.dumps)
    elif options.name is not None:
        request.set_settings(source.fingerprint())
    if options.name is not None:
        with contextlib.suppress(_errors.NoSuchPool):
            return _client.attach(options.name, request.settings, options, dumps), None
    if is_plugin:
        return _client.create(request, -1, SERVER, options, dumps), None

    _lingering[:] = [process for process in _lingering if not process._has_ended()]
    limit = max(1, _client.usable_cores() // min(len(source), options.workers or len(source)))
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if forks:
                process = _fork(source, theirs, ours, limit)
            else:
                process = _spawn(source, theirs, limit, each_fresh=method == "spawn")
        try:
            return _client.create(request, ours.detach(), SERVER, options, dumps), process
        except BaseException:
            process.reap(patience=0.5 if options.name is None else 9)
            raise
